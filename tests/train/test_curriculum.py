"""Stages that change the env's arguments, from the config and from Python."""

import itertools
import shutil
import time
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

from relive import InputError, load_config
from relive.core.jit import compiling
from relive.runs.policies import read_policy
from relive.train.evaluation.stored_run import evaluate_run
from tests.league.search.games import Nim
from tests.league.search.helpers import self_play
from tests.train.helpers import rows_of, trainer
from tests.train.levels import LENGTH, Levels

LEVELS = "tests.train.levels:Levels-v0"
GAME = "tests.train.levels:LevelGame"
TWO_STAGES = [{"kwargs": {"level": 1, "pay": 10}, "until_steps": 50}, {"kwargs": {"level": 2}, "until_steps": 110}]


def plan(curriculum, env=LEVELS):
    return {
        "env": {"id": env, "kwargs": {"level": 3}, "mode": "sync"},
        "curriculum": curriculum,
        "system": {"num_envs": 2},
        "agent": {"name": "dqn", "hidden": [4], "batch_size": 4, "learning_starts": 20},
        "replay": {"capacity": 2_000, "n_step": 3},
        "train": {
            "total_timesteps": 160,
            "update_frequency": 20,
            "log_interval": 20,
            "eval_interval": 40,
            "eval_episodes": 1,
            "tensorboard": False,
        },
    }


def staged(run_dir, curriculum=TWO_STAGES, env_id=LEVELS, **options):
    return trainer(run_dir, plan(curriculum, env_id), **options)


def levels_in(run):
    """Return the level of each stored step, having checked that no n-step window joins two episodes."""
    batch = run.agent.buffer.get(run.agent.buffer.ids())
    assert (batch.obs[:, 0] == batch.next_obs[:, 0]).all()
    assert (batch.obs[:, 1] < batch.next_obs[:, 1]).all()
    assert ((batch.discount == 0) == (batch.next_obs[:, 1] == LENGTH)).all()
    return batch.obs[:, 0].tolist()


def stage_starts(run_dir):
    """Return the step of the last report before each change of stage."""
    rows = rows_of(run_dir)
    stages = [row.get("curriculum/stage", 1) for row in rows]
    return [row["env_steps"] for row, now, then in zip(rows, stages, stages[1:], strict=False) if now != then]


@pytest.mark.parametrize("where", [{}, {"env__mode": "native"}])
def test_stages_reach_training_and_evaluation_and_cut_episodes(tmp_path, where):
    run, lines = staged(tmp_path, **where), []
    run.show_stage = lines.append
    run.train()
    assert levels_in(run) == [1] * 50 + [2] * 60 + [3] * 50
    assert stage_starts(tmp_path) == [50, 110]
    scores = [(row["curriculum/stage"], row["eval/mean_return"]) for row in rows_of(tmp_path) if "eval/episodes" in row]
    assert scores == [(1, 10), (2, 1), (3, 1), (3, 1)]
    assert {row["mean_return"] for row in rows_of(tmp_path) if "mean_return" in row and row["env_steps"] > 50} == {1}
    assert lines == [
        "Training in stage 1 of 3 (level=1, pay=10), until step 50.",
        "From step 50, training in stage 2 of 3 (level=2), until step 110.",
        "From step 110, training in stage 3 of 3 (env.kwargs unchanged).",
    ]


def test_an_isolated_env_has_the_stages_kwargs_also_after_a_crash(tmp_path):
    fuse = tmp_path / "fuse"
    options = {"env__mode": "auto", "env__isolate": True, "system__num_envs": 1, "train__eval_episodes": 0}
    run = staged(tmp_path / "run", [], **options)
    run.set_env_kwargs(level=5, fuse=str(fuse))
    fuse.touch()
    with pytest.warns(RuntimeWarning, match="Restart 1"):
        run.train()
    assert not fuse.exists()
    assert set(levels_in(run)) == {5}


def test_a_compiled_env_changes_and_keeps_its_compiled_rollout(tmp_path):
    stages = [{"kwargs": {"sutton_barto_reward": True}, "until_share": 0.5}]
    options = {"env__id": "relive/CartPole-v1", "train__update_frequency": 64}
    run = trainer(tmp_path, curriculum=stages, train__log_interval=100, **options)
    run.train()
    returns = {row["env_steps"]: (row["mean_return"], row["mean_length"]) for row in rows_of(tmp_path)}
    assert returns[500][0] == -1
    assert returns[600][0] == returns[600][1]
    assert "compiled rollout" in run.source_info.summary


def test_a_return_counts_only_in_its_own_stage(tmp_path):
    stages = [{"kwargs": {"pay": 10}, "until_return": 5}, {"kwargs": {"pay": 2}, "until_return": 5}]
    run = staged(tmp_path, stages, train__eval_episodes=0, train__total_timesteps=600)
    with pytest.warns(UserWarning, match=r"ended in stage 2 of 3 \(pay=2\)"):
        run.train()
    assert stage_starts(tmp_path) == [20 * LENGTH]


def test_the_first_short_episodes_of_many_envs_do_not_end_a_stage(tmp_path):
    class SomeEndAtOnce(Levels):
        def __init__(self, level, rank):
            super().__init__(level)
            self.is_lucky = rank == 0

        def step(self, action):
            return self.observe(), float(self.is_lucky), self.is_lucky, False, {}

    stages = [{"kwargs": {"level": 1}, "until_return": 1}]
    with pytest.warns(UserWarning, match="ended in stage 1 of 2"):
        assert staged(tmp_path, stages, env=SomeEndAtOnce, train__eval_episodes=0).train().mean_return == 1


@pytest.mark.parametrize(("eval_kwargs", "step"), [({"level": 4}, 40), ({"pay": 20}, 20 * LENGTH)])
def test_an_evaluation_ends_a_stage_if_it_plays_that_stage(tmp_path, eval_kwargs, step):
    staged(tmp_path, [{"kwargs": {"pay": 10}, "until_return": 5}], train__eval_kwargs=eval_kwargs).train()
    assert stage_starts(tmp_path) == [step]
    assert (tmp_path / "checkpoints" / "best-of-stage-1.safetensors").exists() == ("pay" not in eval_kwargs)


def test_a_stage_whose_step_has_passed_is_left_out(tmp_path):
    stages = [{"kwargs": {"level": 1}, "until_return": 1}, {"kwargs": {"level": 2}, "until_steps": 30}]
    run = staged(tmp_path, stages)
    run.train()
    assert levels_in(run) == [1] * 40 + [3] * 120


def test_a_share_of_a_budget_in_time_ends_a_stage(tmp_path, monkeypatch):
    ticks = itertools.count()
    clock = SimpleNamespace(perf_counter=lambda: next(ticks) / 100 + compiling.seconds, thread_time=time.thread_time)
    monkeypatch.setattr("relive.core.jit.time", clock)
    options = {"train__max_seconds": 30, "train__step_limit": False, "train__choose_settings": False}
    run, shares = staged(tmp_path, [{"kwargs": {"level": 1}, "until_share": 0.5}], **options), []
    run.show_stage = lambda line: shares.append(run.budget.share)
    run.train()
    assert run.stage == 2
    assert 0.5 <= shares[1] < 0.52


def test_the_best_policy_and_stop_return_belong_to_the_last_stage(tmp_path):
    run = staged(tmp_path, train__stop_return=1)
    assert run.train().env_steps == 120
    best = read_policy(tmp_path)
    assert (best["score"], best["stage"]["number"], best["config"]["env"]["kwargs"]) == (1, 3, {"level": 3})
    assert read_policy(tmp_path / "checkpoints" / "best-of-stage-1.safetensors")["score"] == 10


def test_a_stored_run_is_scored_in_the_last_stage_however_far_it_got(tmp_path, relive):
    with pytest.warns(UserWarning, match="ended in stage 1 of 3"):
        staged(tmp_path / "run", train__total_timesteps=40).train()
    with pytest.warns(UserWarning, match=r"only up to stage 1 of 3 \(level=1, pay=10\)"):
        assert evaluate_run(tmp_path / "run", episodes=1, trust=True).mean_return == 1
    assert "Mean return 10.00" in relive("eval", "run", "--trust", "--set", "env.kwargs.pay=10")
    output = relive("train", "--resume", "--run-dir", "run", "--set", "train.total_timesteps=160")
    assert "From step 110, training in stage 3 of 3" in output
    assert "Played in stage 3 of 3" in relive("eval", "run", "--trust")


def test_a_run_that_is_killed_just_after_a_change_resumes_in_the_new_stage(tmp_path):
    run = staged(tmp_path / "run")
    for report in run.steps():
        if report.env_steps == 80:
            shutil.copytree(tmp_path / "run", tmp_path / "killed")
            break
    resumed = staged(tmp_path / "killed", resume=True)
    assert (resumed.env_steps, resumed.stage, resumed.env_kwargs) == (50, 2, {"level": 2})
    resumed.train()
    assert levels_in(resumed) == [1] * 50 + [2] * 60 + [3] * 50
    assert stage_starts(tmp_path / "killed") == [50, 110]


def test_a_return_that_was_reached_at_the_last_report_is_kept(tmp_path):
    stages = [{"kwargs": {"level": 1}, "until_return": 1}]
    with pytest.warns(UserWarning, match="ended in stage 1 of 2"):
        staged(tmp_path, stages, train__total_timesteps=40).train()
    run = staged(tmp_path, stages, resume=True)
    run.train()
    assert levels_in(run) == [1] * 40 + [3] * 120


@pytest.mark.parametrize("edited", [[], [{"kwargs": {"pay": 1}, "until_return": 5}]])
def test_stages_that_are_edited_before_a_resume_start_afresh(tmp_path, edited):
    with warnings.catch_warnings(action="ignore"):
        staged(tmp_path, [{"kwargs": {"pay": 10}, "until_return": 50}]).train()
        report = staged(tmp_path, edited, resume=True, train__total_timesteps=200).train()
    assert (report.mean_return, report.metrics.get("curriculum/stage", 1), read_policy(tmp_path)["score"]) == (1, 1, 1)


def test_random_play_and_the_warnings_follow_the_stage(tmp_path):
    stages = [{"kwargs": {"pay": 10}, "until_steps": 1_000}]
    options = {"train__total_timesteps": 6_000, "train__update_frequency": 2_000, "train__log_interval": 1_000}
    options |= {"train__max_seconds": 10_000, "train__choose_settings": False, "system__num_envs": 10}
    run = staged(tmp_path, stages, train__eval_interval=0, agent__learning_starts=100, **options)
    with pytest.warns(UserWarning, match="no better than random") as caught:
        run.train()
    assert {(row["curriculum/stage"], row["random_return"]) for row in rows_of(tmp_path)} == {(1, 10), (2, 1)}
    assert any(
        str(each.message).startswith("In stage 2 of 2 (env.kwargs unchanged): The return, 1,") for each in caught
    )
    assert not any("fallen" in str(each.message) for each in caught)


def test_settings_are_chosen_for_the_last_stage_and_its_bounds(tmp_path):
    stages = [{"kwargs": {"level": 1, "pay": 10, "highest": 7}, "until_steps": 1}]
    config = {"env": {"id": LEVELS, "kwargs": {"level": 9, "dtype": "uint8"}, "mode": "sync"}, "curriculum": stages}
    with trainer(tmp_path, config, train__total_timesteps=2_000) as run:
        assert run.choices
        assert (run.agent.observation_space.high.max(), run.random_return, run.env_kwargs["level"]) == (9, None, 1)
        reports = run.steps()
        next(reports)
        assert next(reports).metrics["random_return"] == 1


@pytest.mark.parametrize(
    ("kwargs", "cause"),
    [
        ({"levle": 1}, "levle"),
        ({"level": -1}, "ValueError: there is no such level"),
        ({"pay": None}, "TypeError"),
        ({"width": 3}, "the observation is"),
        ({"actions": 3}, "the action is"),
        ({"dtype": "float32"}, "does not fit"),
        ({"highest": 20}, "does not fit"),
    ],
)
def test_a_stage_that_cannot_work_is_refused_before_training(tmp_path, kwargs, cause):
    stages = [TWO_STAGES[0], {"kwargs": kwargs, "until_return": 1}]
    with pytest.raises(InputError, match=f"(?s)curriculum: cannot use stage 2 of 3.*{cause}"):
        staged(tmp_path / "run", stages, env__kwargs={"dtype": "int64"})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([{"kwargs": {}}], "curriculum.0: expected until_return.*last stage has no entry"),
        ([{"kwargs": {}, "until_step": 5}], "Unknown key curriculum.0.until_step. Did you mean 'until_steps'"),
        ([{"kwargs": {}, "until_steps": 5}] * 2, "until_steps to grow"),
        ({"0": {"until_return": 5}}, "the whole list of stages"),
        ([{"kwargs": {}, "until_share": 50}], "curriculum.0.until_share"),
    ],
)
def test_a_malformed_curriculum_is_refused(stages, message):
    with pytest.raises(InputError, match=message):
        load_config(plan(stages))


def test_set_env_kwargs_begins_a_stage_that_survives_a_kill(tmp_path):
    run = staged(tmp_path / "run", [])
    for report in run.steps():
        if report.env_steps == 20:
            run.set_env_kwargs(level=4, pay=7)
        if report.env_steps >= 60:
            run.set_env_kwargs(level=np.int64(5))
        if report.env_steps == 100:
            shutil.copytree(tmp_path / "run", tmp_path / "killed")
    assert stage_starts(tmp_path / "run") == [20, 60]
    resumed = staged(tmp_path / "killed", [], resume=True)
    assert (resumed.env_steps, resumed.stage, resumed.env_kwargs) == (60, 3, {"level": 5, "pay": 7})
    resumed.train()
    assert levels_in(resumed) == levels_in(run) == [3] * 20 + [4] * 40 + [5] * 100
    assert evaluate_run(tmp_path / "killed", episodes=1, trust=True).mean_return == 7


def test_set_env_kwargs_before_the_first_step_and_after_the_last(tmp_path):
    with staged(tmp_path, []) as run:
        run.set_env_kwargs(level=1)
    run = staged(tmp_path, [], resume=True)
    with pytest.warns(UserWarning, match="the run has ended"):
        [run.set_env_kwargs(level=2) for _ in run.steps() if run.is_finished]
    assert (run.stage, set(levels_in(run))) == (1, {1})


@pytest.mark.parametrize(("kwargs", "cause"), [({"width": 3}, "same spaces"), ({"pay": print}, "cannot hold")])
def test_the_old_stage_goes_on_after_set_env_kwargs_is_refused(tmp_path, kwargs, cause):
    run = staged(tmp_path, [])
    for report in run.steps():
        if report.env_steps == 20:
            with pytest.raises(InputError, match=f"set_env_kwargs: .*{cause}"):
                run.set_env_kwargs(**kwargs)
    assert (run.stage, levels_in(run)) == (1, [3] * 160)


def test_a_run_has_stages_from_one_place(tmp_path):
    with staged(tmp_path) as run, pytest.raises(InputError, match="follows the `curriculum`"):
        run.set_env_kwargs(level=1)


def test_a_godot_game_is_refused_without_waiting_for_it(tmp_path):
    with pytest.raises(InputError, match=r"curriculum: .*`godot`"):
        staged(tmp_path, env_id="godot")


def test_a_league_changes_its_games_and_keeps_its_pool(tmp_path):
    stages = [{"kwargs": {"level": 1, "pay": 10}, "until_return": 5}]
    run = staged(tmp_path, stages, GAME, league={"alternation_steps": 30}, train__eval_episodes=2)
    run.train()
    assert levels_in(run) == [1] * 40 + [3] * 120
    assert [row["env_steps"] for row in run.source.records.history] == [0, 30, 60, 90, 120, 150, 160]
    assert evaluate_run(tmp_path, episodes=2, trust=True).mean_return == 1


def test_a_central_critic_goes_on_learning_in_the_next_stage(tmp_path):
    config = plan(TWO_STAGES, GAME) | {"agent": {"name": "ppo", "hidden": [4]}, "replay": {}}
    run = trainer(tmp_path, config, league={"central_critic": True})
    critic = run.agent.central_critic
    run.train()
    assert (run.stage, run.agent.central_critic) == (3, critic)


@pytest.mark.parametrize(
    ("stage", "episodes", "message"),
    [({"players": 3}, 2, "the list of sides"), ({"level": 1}, 0, "need train.eval_episodes")],
)
def test_a_league_that_cannot_follow_its_stages_is_refused(tmp_path, stage, episodes, message):
    with pytest.raises(InputError, match=message):
        staged(tmp_path, [{"kwargs": stage, "until_return": 1}], GAME, league={}, train__eval_episodes=episodes)


def test_a_search_changes_its_game_and_keeps_the_scale_of_its_values(tmp_path):
    class ShortNim(Nim):
        def __init__(self, stones=10):
            super().__init__()
            self.first_stones = stones

        def reset(self, seed=None, options=None):
            super().reset(seed)
            self.stones = self.first_stones

    stages = [{"kwargs": {"stones": 2}, "until_steps": 320}]
    run = self_play(tmp_path, env=ShortNim, curriculum=stages, agent__simulations=2)
    scale = float(run.agent.policy.return_scale.mul_(3))
    early, late = (report.metrics["mean_length"] for report in run.steps())
    assert early <= 2 < late
    assert float(run.agent.policy.return_scale) == scale
