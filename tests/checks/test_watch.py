import warnings
from contextlib import closing

import numpy as np
import pytest
from gymnasium.spaces import Box

from relive.checks.statistics import Scaling, StepStatistics
from relive.checks.watch import EnvWatch
from relive.core.steps import Steps
from relive.envs import VectorSource, create_env
from tests.checks import faulty


def watch(env, streams=4, steps=200):
    """Return the watch and its warnings, after random play."""
    rng = np.random.default_rng(0)
    with closing(VectorSource(create_env({"id": env, "isolate": False}, streams, mode="sync", seed=0))) as source:
        watcher = EnvWatch(source.observation_space, streams, Scaling())
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(steps):
                taken = source.collect(lambda obs, ids: rng.integers(source.action_space.n, size=len(ids)))
                watcher.see(taken, source.cut_env_ids)
            watcher.judge()
    return watcher, [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (faulty.TimeLimitTerminates, "time limit reported as termination"),
        (faulty.HugeRewards, "agent.reward_scale: 1e-05"),
        (faulty.HugeObservations, "agent.normalize_observations"),
    ],
)
def test_a_fault_is_warned_of_once(env, words):
    (warning,) = watch(f"{env.__module__}:{env.__name__}")[1]
    assert words in warning


def test_a_value_outside_the_space_is_warned_of_at_the_first_step():
    (warning,) = watch("tests.checks.faulty:OutsideSpace", steps=1)[1]
    assert "observation[1] reached 240" in warning


@pytest.mark.parametrize("env", ["CartPole-v1", "tests.checks.faulty:Countdown", "tests.checks.faulty:FillsABoard"])
def test_true_endings_are_not_accused(env):
    assert watch(env, streams=16, steps=100)[1] == []


def test_the_watch_switches_off(monkeypatch):
    monkeypatch.setattr("relive.checks.watch._STEPS_PER_STREAM", 50)
    assert watch("CartPole-v1", steps=49)[0].is_on
    assert not watch("CartPole-v1", steps=50)[0].is_on


def test_endings_that_come_only_every_so_many_steps_are_no_time_limit():
    lengths = [6] * 40 + [17] * 15 + [28] * 5
    terminated = np.isin(np.arange(sum(lengths)) + 1, np.cumsum(lengths))
    obs = np.random.default_rng(0).integers(2, size=(len(terminated), 8)).astype(np.float32)
    statistics = StepStatistics(Box(0, 1, (8,)), Scaling())
    zeros = np.zeros(len(obs), int)
    statistics.add(
        Steps(obs=obs, action=None, reward=zeros, next_obs=obs, terminated=terminated, truncated=zeros, env_ids=zeros)
    )
    assert list(statistics.findings()) == []
