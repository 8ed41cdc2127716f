import json
import warnings
from functools import partial
from pathlib import PureWindowsPath

import numpy as np
import pytest
from PIL import Image

from relive import evaluate, load_policy
from relive.cli.progress import Pace
from relive.runs.policies import read_policy
from relive.runs.report.runs import read_runs, short_names
from relive.runs.report.scores import headline_score
from relive.train.evaluation import episodes as evaluation
from relive.train.evaluation.stored_run import evaluate_run
from tests.toys import UNIT, Counter
from tests.train.helpers import rows_of, trainer, untimed

NEVER = 10**9
SMALL = {"env": {"mode": "sync"}, "train": {"total_timesteps": 200, "eval_episodes": 4, "tensorboard": False}}
PPO = SMALL | {"agent": {"name": "ppo", "hidden": [4]}}
IDLE_DQN = SMALL | {"agent": {"name": "dqn", "hidden": [4], "learning_starts": NEVER}}


class PaysForChange(Counter):
    """Always looks the same, and pays `sign` for each action that differs from the last."""

    observation_space = UNIT

    def __init__(self, sign=1):
        super().__init__(length=20)
        self.sign, self.last = sign, None

    def reset(self, **options):
        super().reset(**options)
        self.last = None
        return np.zeros(1, np.float32), {}

    def step(self, action):
        _, _, *rest = super().step(action)
        has_changed, self.last = self.last not in (None, action), action
        return np.zeros(1, np.float32), float(self.sign * has_changed), *rest


class Pays(Counter):
    def __init__(self, amount=1.0):
        super().__init__(length=2)
        self.amount = amount

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.amount, *rest


class Pale(Counter):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def render(self):
        return np.full((10, 10, 3), (1.0, 0.4, 0.0))


def in_env(name, **kwargs):
    return {"env__id": name if ":" in name else f"{__name__}:{name}", "env__kwargs": kwargs}


def test_a_policy_that_needs_sampling_is_scored_and_replayed_with_it(tmp_path, relive):
    with pytest.warns(UserWarning, match="with sampled actions, but 0 with greedy"):
        metrics = trainer(tmp_path / "run", PPO, **in_env("PaysForChange")).train().metrics
    assert (metrics["eval/sampled"], metrics["eval/greedy_return"]) == (1, 0)
    assert read_policy(tmp_path / "run")["score"] == metrics["eval/mean_return"] > 5

    def score(*flags):
        return json.loads(relive("eval", "run", "--trust", "--json", *flags))["mean_return"]

    assert score() == score("--sample") == score("--checkpoint", "last") > 5
    assert score("--greedy") == score("--set", "train.eval_actions=greedy") == 0


def test_sampling_costs_nothing_where_greedy_is_ahead(tmp_path):
    metrics = trainer(tmp_path, PPO, **in_env("PaysForChange", sign=-1)).train().metrics
    assert metrics["eval/mean_return"] == 0
    assert not {"eval/sampled", "eval/sampled_return"} & metrics.keys()


def test_greedy_evaluation_points_out_the_gap(tmp_path):
    with pytest.warns(UserWarning, match="set train.eval_actions"):
        report = trainer(tmp_path, PPO, train__eval_actions="greedy", **in_env("PaysForChange")).train()
    assert report.metrics["eval/mean_return"] == evaluate_run(tmp_path, trust=True).mean_return == 0


@pytest.mark.parametrize("change", [{"train__eval_kwargs": {"amount": 0.5}}, {"train__eval_max_steps": 1}])
def test_scores_of_other_settings_stop_counting(change, tmp_path):
    settings = in_env("Pays") | {"train__stop_return": 2, "train__eval_interval": 100}
    assert trainer(tmp_path, IDLE_DQN, **settings).train().env_steps == 100
    with pytest.warns(UserWarning, match="no longer counts"):
        trainer(tmp_path, IDLE_DQN, resume=True, **settings, **change).train()
    best = read_policy(tmp_path)
    assert (best["env_steps"], best["score"]) == (200, 1)
    assert read_policy(tmp_path / "checkpoints/former-best-100.safetensors")["score"] == 2


def test_an_endless_env_gets_one_warning_and_short_marked_evaluations(tmp_path):
    config = SMALL | {"agent": {"name": "reinforce", "hidden": [4]}}
    with pytest.warns(UserWarning, match="REINFORCE.*0 updates.*TimeLimit") as caught:
        report = trainer(tmp_path, config, **in_env("tests.toys:Counter", length=NEVER)).train()
    assert len(caught) == 1
    assert (report.metrics["eval/mean_length"], report.metrics["eval/cut_episodes"]) == (100, 4)
    again = evaluate_run(tmp_path, episodes=2, trust=True)
    assert (again.lengths, again.cut_episodes) == ([100, 100], 2)
    assert "cut before their end" in headline_score(read_runs([tmp_path])).meaning


def test_an_evaluation_of_a_stuck_policy_stops_after_two_episodes(tmp_path):
    settings = in_env("tests.toys:Counter", length=10) | {"train__eval_kwargs": {"length": NEVER}}
    with pytest.warns(UserWarning, match="cut after 1,600 steps"):
        metrics = trainer(tmp_path, IDLE_DQN, **settings).train().metrics
    assert (metrics["eval/episodes"], metrics["eval/cut_episodes"]) == (2, 2)


def test_training_says_so_before_any_evaluation(tmp_path):
    run = trainer(tmp_path, PPO, env=partial(Counter, NEVER), train__total_timesteps=NEVER, train__log_interval=1_001)
    with run, pytest.warns(UserWarning, match="No episode has ended in 1,001 steps"):
        next(run.steps())


@pytest.mark.parametrize(
    "settings",
    [
        in_env("tests.toys:Counter", length=1_500),
        in_env("tests.toys:Counter", length=10) | {"train__eval_kwargs": {"length": 1_500}},
        in_env("tests.toys:Counter", length=NEVER)
        | {"env__wrappers": [{"name": "TimeLimit", "kwargs": {"max_episode_steps": 1_500}}]},
    ],
)
def test_long_episodes_are_played_to_their_end(settings, tmp_path):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "No episode has ended|Evaluation episodes do not end")
        trainer(tmp_path, IDLE_DQN, train__eval_episodes=1, **settings).train()
    [row] = untimed(rows_of(tmp_path))
    assert (row["eval/mean_return"], "eval/cut_episodes" in row) == (1_500, False)


def test_an_evaluation_shows_progress_and_counts_cut_episodes(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluation, "_SECONDS_BETWEEN_LINES", 0)
    run, lines = trainer(tmp_path, IDLE_DQN, env=Counter), []
    run.show_progress = lines.append
    run.train()
    assert lines[-1] == "evaluating: 3 of 4 episodes done after 8 steps"
    assert evaluate(load_policy(tmp_path), partial(Counter, [9, NEVER]), 4, num_envs=2, max_steps=9).cut_episodes == 2


def test_seeds_and_the_report_give_one_score(tmp_path, relive):
    out = relive("train", "debug", "--seeds", 0, 1, "--run-dir", "all", "--set", "train.total_timesteps=20")
    score = headline_score(read_runs([tmp_path / "all"]))
    page = (tmp_path / "all/report.html").read_text("utf-8")
    assert "best policy over 2 fresh episodes" in score.meaning
    assert all(text in shown for text in (str(score), score.meaning) for shown in (out, page))
    relive("train", "--resume", "--run-dir", "all/seed-0", "--set", "train.total_timesteps=40")
    assert headline_score(read_runs([tmp_path / "all"])).meaning == "evaluation return at 20 steps"


def test_seeds_are_compared_at_equal_steps(tmp_path):
    for seed, scores in enumerate([{5_000: 1, 7_500: 10}, {5_000: 2, 7_500: 20, 10_000: 900}]):
        (tmp_path / str(seed)).mkdir()
        (tmp_path / f"{seed}/config.yaml").write_text(f"train: {{seed: {seed}}}")
        rows = [json.dumps({"env_steps": steps, "eval/mean_return": score}) for steps, score in scores.items()]
        (tmp_path / f"{seed}/metrics.jsonl").write_text("\n".join(rows))
    score = headline_score(read_runs([tmp_path]))
    assert (score.values.tolist(), score.meaning) == ([10, 20], "evaluation return at 7,500 steps")


def test_runs_on_two_drives_keep_their_whole_paths():
    assert short_names([PureWindowsPath("C:/runs/a"), PureWindowsPath("D:/runs/a")]) == ["C:/runs/a", "D:/runs/a"]
    assert short_names([PureWindowsPath("C:/runs/a"), PureWindowsPath("C:/runs/b/c")]) == ["a", "b/c"]


def test_a_video_of_tiny_float_frames_is_large_and_bright(tmp_path):
    trainer(tmp_path / "run", IDLE_DQN, **in_env("Pale")).train()
    evaluate_run(tmp_path / "run", episodes=1, trust=True, video=tmp_path / "film.gif")
    with Image.open(tmp_path / "film.gif") as film:
        assert (film.size, film.convert("RGB").getpixel((0, 0))) == ((240, 240), (255, 102, 0))


def test_native_atari_is_filmed_by_its_observations(tmp_path):
    pytest.importorskip("ale_py")
    short = {"train__total_timesteps": 1, "train__eval_episodes": 0, "train__eval_max_steps": 5}
    trainer(tmp_path / "run", "pong-dqn", system__num_envs=1, replay__capacity=100, **short).train()
    with pytest.warns(UserWarning, match="pictures that the policy sees"):
        evaluate_run(tmp_path / "run", episodes=1, video=tmp_path / "film.gif")
    with Image.open(tmp_path / "film.gif") as film:
        assert film.size == (252, 252)
        assert np.ptp(np.asarray(film.convert("L"))) > 50


@pytest.mark.parametrize("key", ["train.gradient_steps", "train.eval_episodes", "train.eval_envs", "system.num_envs"])
def test_counts_that_would_never_finish_are_refused(key, relive):
    assert f"{key}: Input should be less than" in relive("train", "debug", "--set", f"{key}=1e12", status=2)


def test_a_run_with_no_end_in_sight_has_an_eta(tmp_path):
    with trainer(tmp_path, IDLE_DQN, env=Counter, train__total_timesteps=2**62, train__log_interval=1) as run:
        assert Pace(run).describe(next(run.steps())).endswith("ETA over a year")
