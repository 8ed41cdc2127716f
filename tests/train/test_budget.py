"""A budget in time. The clock is a fake one, which only the envs and the tests move."""

import time
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from relive import Trainer, load_config, load_policy
from relive.core import InputError
from relive.core.jit import compiling
from relive.runs.policies import read_policy
from relive.runs.state_files import read_state, write_state
from tests.league.helpers import league
from tests.train.helpers import rows_of, trainer

PLAN = {
    "agent": {"name": "dqn", "hidden": [4], "batch_size": 4, "learning_starts": 10},
    "replay": {"capacity": 1_000},
    "train": {"update_frequency": 50, "eval_episodes": 2, "tensorboard": False, "choose_settings": False},
}


@pytest.fixture
def clock(monkeypatch):
    """Each reading adds `tick`, which stands for work that no env does."""
    clock = SimpleNamespace(now=0.0, tick=1e-6)

    def read():
        clock.now += clock.tick
        return clock.now + compiling.seconds

    def read_unless_compiling():
        return clock.now + compiling.seconds if compiling._depth else read()

    monkeypatch.setattr(
        "relive.core.jit.time", SimpleNamespace(perf_counter=read_unless_compiling, thread_time=time.thread_time)
    )
    return clock


class Slow(gym.Env):
    """Pays 1 a step, and each step takes `seconds` of the fake clock."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def __init__(self, clock, seconds, length):
        self.clock, self.seconds, self.length = clock, seconds, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.clock.now += self.seconds
        self.time += 1
        return np.float32([self.time / self.length]), 1.0, self.time == self.length, False, {}


@pytest.fixture
def timed(tmp_path, clock):
    def build(seconds=100, step=0.1, length=2, **overrides):
        limit = {} if seconds is None else {"train__max_seconds": seconds}
        options = {"env__mode": "sync", "env__isolate": False} | limit | overrides
        return trainer(tmp_path, PLAN, env=lambda: Slow(clock, step, length), **options)

    return build


def evaluations(run):
    return [row for row in rows_of(run.run_dir) if "eval/mean_return" in row]


@pytest.mark.parametrize(
    ("overrides", "step_limit"),
    [
        ({}, True),
        ({"train.max_seconds": 60}, False),
        ({"train.max_seconds": 60, "train.total_timesteps": 5}, True),
        ({"train.max_seconds": 60, "train.step_limit": True}, True),
        ({"train.max_seconds": 60, "train.total_timesteps": 5, "train.step_limit": False}, False),
        ({"train.max_seconds": 60, "offline.path": "a.npz"}, False),
        ({"train.max_seconds": 60, "offline.path": "a.npz", "offline.updates": 5}, True),
    ],
)
def test_only_the_users_own_total_limits_a_timed_run(overrides, step_limit):
    assert load_config("debug", overrides).train.step_limit is step_limit
    assert load_config(load_config("debug"), overrides).train.step_limit is step_limit


def test_a_run_needs_some_limit(relive):
    with pytest.raises(InputError, match=r"train\.step_limit: .*nothing else ends the run"):
        load_config("debug", {"train.step_limit": False})
    for minutes in ("0", "-1", "nan", "inf"):
        assert "--minutes: expected a number above 0" in relive("train", "debug", "--minutes", minutes, status=2)


def test_the_clock_ends_the_run_and_paces_schedules_and_evaluations(timed, clock):
    run = timed(train__total_timesteps=100, train__step_limit=False)
    times = [clock.now]
    for _ in run.steps():
        assert run.agent.schedule_step == pytest.approx(clock.now, abs=1.0)
        times.append(clock.now)
    assert run.is_finished
    assert run.env_steps > 900
    assert clock.now == pytest.approx(100, abs=1)
    assert np.diff(times).max() < 3
    scored = evaluations(run)
    assert np.diff([row["time/total"] for row in scored]) == pytest.approx([10] * 9, abs=0.6)
    assert scored[-1] == rows_of(run.run_dir)[-1]
    assert read_policy(run.run_dir, "last")["env_steps"] == run.env_steps


def test_with_both_limits_the_nearer_one_counts(timed, clock):
    run = timed(1_000, train__total_timesteps=200)
    assert run.train().env_steps == run.agent.schedule_step == 200
    assert [row["env_steps"] for row in evaluations(run)] == list(range(20, 201, 20))


@pytest.mark.parametrize(("interval", "count"), [(0, 1), (400, 3), (5, 12)])
def test_the_users_own_interval_holds_where_it_is_affordable(timed, interval, count):
    run = timed(train__eval_interval=interval)
    assert run.train().metrics["time/eval"] <= 10
    assert len(evaluations(run)) == pytest.approx(count, rel=0.2)


@pytest.mark.parametrize(("episodes", "count", "last"), [(4, 3, 4), (12, 1, 12), (100, 1, 19)])
def test_dear_evaluations_become_fewer_and_only_then_smaller(timed, clock, episodes, count, last):
    run = timed(length=5, train__eval_episodes=episodes)
    metrics = run.train().metrics
    assert [row["eval/episodes"] for row in evaluations(run)] == [episodes] * (count - 1) + [last]
    assert "eval/cut_episodes" not in metrics
    assert metrics["time/eval"] <= 10
    assert clock.now == pytest.approx(100, abs=2)


def test_a_cut_last_evaluation_makes_the_last_policy_the_best(timed, clock):
    timed(None, length=150, train__total_timesteps=20).train()
    spent = clock.now
    run = timed(spent + 20, length=150, resume=True, train__stop_return=1)
    with pytest.warns(UserWarning, match="last policy is kept as the best"):
        metrics = run.train().metrics
    assert clock.now == pytest.approx(spent + 20, abs=1)
    assert metrics["eval/out_of_time"] == metrics["eval/cut_episodes"] == 1
    best = read_policy(run.run_dir)
    assert (best["env_steps"], best["config"]["train"]["eval_max_steps"]) == (run.env_steps, 100_000)
    assert (run.run_dir / "checkpoints" / "former-best-20.safetensors").exists()
    assert not timed(1_000, length=150, resume=True).is_finished


@pytest.mark.parametrize("agent", ["dqn", "ppo"])
@pytest.mark.filterwarnings("ignore:This policy scores")
def test_a_slow_update_is_cut_short(tmp_path, clock, agent):
    repeats = {"train__gradient_steps": 10**6} if agent == "dqn" else {"agent__epochs": 1_000}
    run = trainer(tmp_path, agent__name=agent, train__update_frequency=128, train__max_seconds=10, **repeats)
    check = run.agent.interrupt_check

    def slow_check():
        clock.now += 0.5
        return check()

    run.agent.interrupt_check = slow_check
    assert "eval/mean_return" in run.train().metrics
    assert clock.now == pytest.approx(10, abs=0.5)


def test_resuming_goes_on_with_what_is_left(timed, clock):
    run = timed(20)
    for _ in run.steps():
        if clock.now > 8:
            break
    run.close()
    spent = clock.now
    clock.now += 1_000
    run = timed(None, resume=True)
    assert run.agent.schedule_step == pytest.approx(spent / 20 * 100_000, rel=0.01)
    run.train()
    assert clock.now == pytest.approx(1_020, abs=1)
    assert timed(20, resume=True).train() is None
    assert timed(None, resume=True, train__total_timesteps=10**6).train() is None
    timed(30, resume=True).train()
    assert clock.now == pytest.approx(1_030, abs=1.5)
    assert timed(None, resume=True, train__max_seconds=None, train__total_timesteps=400).train().env_steps == 400


def test_an_older_checkpoint_counts_its_seconds_of_training(timed, clock, tmp_path):
    timed(None, train__total_timesteps=100).train()
    (file,) = tmp_path.glob("checkpoints/*/state.safetensors")
    state = read_state(file)
    del state["progress"]["budget"]
    write_state(file, state)
    assert timed(5, resume=True).train() is None
    timed(20, resume=True).train()
    assert clock.now == pytest.approx(20, abs=1)


def test_a_last_evaluation_that_a_signal_cut_is_made_up(timed):
    run = timed(20, train__eval_interval=0)
    evaluate = run._evaluator.evaluate

    def interrupted(*arguments):
        run._interrupts.requested = True
        return evaluate(*arguments)

    run._evaluator.evaluate = interrupted
    with pytest.raises(KeyboardInterrupt):
        run.train()
    report = timed(None, resume=True).train()
    assert (report.env_steps, report.metrics["eval/episodes"]) == (run.env_steps, 2)
    assert timed(None, resume=True).train() is None


def test_dear_checkpoints_wait(timed, clock, monkeypatch):
    from relive.train import saving as module

    save, saves = module.save_checkpoint, []

    def slow_save(*arguments):
        clock.now += 1
        saves.append(save(*arguments))

    monkeypatch.setattr(module, "save_checkpoint", slow_save)
    timed(train__checkpoint_interval=10).train()
    assert len(saves) == 3
    assert clock.now == pytest.approx(100, abs=1)


def test_a_league_paces_both_sides_and_takes_a_last_snapshot(tmp_path, clock):
    clock.tick = 0.005
    options = {"league__shared_policy": False, "train__eval_episodes": 2, "train__step_limit": False}
    run = league(tmp_path, train__max_seconds=5, **options)
    assert "eval/win_rate" in run.train().metrics
    assert run.source.records.history[-1]["env_steps"] == run.env_steps
    assert [agent.schedule_step for agent in run.agents.values()] == pytest.approx([400, 400], rel=0.12)


def test_a_server_without_clients_ends_and_saves(tmp_path, clock):
    clock.tick = 0.05
    box, choice = {"type": "box", "shape": [2]}, {"type": "discrete", "n": 3}
    config = PLAN | {"server": {"port": 0, "observation_space": box, "action_space": choice}}
    for seconds, resume in ((2, False), (4, True)):
        with pytest.warns(UserWarning, match="before the first step"):
            assert trainer(tmp_path, config, resume=resume, train__max_seconds=seconds).train().env_steps == 0
        assert Trainer(config, tmp_path, resume=True).train() is None
    assert load_policy(tmp_path).act([[0, 0]]).shape == (1,)


def test_the_command_shows_time_and_says_how_to_extend(relive, clock):
    clock.tick = 0.001
    out = relive("train", "debug", "--minutes", "0.05", "--set", "train.eval_episodes=0")
    assert "0:03/0:03" in out
    assert "ETA 0:00:00" in out
    assert "Extend it with --minutes M, which counts the 0.05" in relive("train", "--resume")
    assert "0:04/0:04" in relive("train", "debug", "--resume", "--minutes", 4 / 60)
