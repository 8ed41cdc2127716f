"""What workers put up with, the global generators, and the cost of a step."""

# ruff: noqa: NPY002
import os
import random
import signal
import subprocess
import sys
import threading
from contextlib import closing
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import psutil
import pytest

from relive.envs import EnvConfig, create_env
from relive.envs.create import make_factory
from relive.envs.workers import cost
from tests.toys import NUMBER, Counter


class Dice(gym.Env):
    """Draws from both global generators as it is built, reset and stepped."""

    observation_space = NUMBER
    action_space = gym.spaces.Discrete(2)

    def __init__(self):
        self.level = random.random() + np.random.rand()

    def reset(self, *, seed=None, options=None):
        return np.array([self.level + np.random.normal()], np.float32), {}

    def step(self, action):
        return np.random.rand(1).astype(np.float32), random.random() + action, random.random() < 0.1, False, {}


class OnlyUnpickles(Exception):
    def __init__(self, first, second):
        super().__init__(first)


class Cluttered(Counter):
    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"lock": threading.Lock(), "error": OnlyUnpickles(1, 2), "more": {"n": 3, "g": (x for x in "")}}

    def pid(self):
        return os.getpid()


def rolls(mode, seed, between=lambda: None):
    with closing(create_env(Dice, 3, mode=mode, seed=seed)) as envs:
        seen = [envs.reset()[0][:, 0]]
        for _ in range(140):
            between()
            obs, reward, *_ = envs.step([0, 0, 0])
            seen += [obs[:, 0], reward]
    return np.array(seen)


def test_the_seed_decides_what_envs_draw_from_the_global_generators_wherever_they_run():
    here = rolls("sync", 5)
    assert len(np.unique(here)) == here.size
    assert np.array_equal(here, rolls("sync", 5, lambda: random.random() + np.random.rand()))
    assert np.array_equal(here, rolls("async", 5))
    assert not np.isin(rolls("sync", 6), here).any()


def test_seeded_envs_leave_the_callers_generators_alone():
    def draws(between):
        random.seed(1)
        np.random.seed(1)
        np.random.normal()
        between()
        return random.random(), np.random.normal(), np.random.rand()

    assert draws(lambda: create_env(Dice, 2, seed=0).reset()) == draws(lambda: None)


def test_unseeded_envs_follow_the_callers_generators():
    def first_observation():
        random.seed(1)
        np.random.seed(1)
        with closing(create_env(Dice)) as envs:
            return envs.reset()[0].item()

    assert first_observation() == first_observation()


def test_a_worker_drops_what_cannot_be_pickled_and_outlasts_stop_signals():
    with closing(create_env(Cluttered, config=EnvConfig(isolate=True, max_restarts=0))) as envs:
        envs.reset()
        (pid,) = envs.call("pid")
        if os.name == "posix":
            for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
                os.kill(pid, number)
        info = envs.step([0])[-1]
        assert (set(info), set(info["more"])) == ({"more", "_more"}, {"n", "_n"})
        assert envs.step([0])[-1]["final_info"]["more"]["n"] == 3
    assert not psutil.pid_exists(pid)


def test_a_program_that_never_closes_its_workers_still_ends():
    program = "import relive; envs = relive.create_env('CartPole-v1', mode='async'); envs.reset()"
    assert subprocess.run([sys.executable, "-c", program], timeout=100, check=False).returncode == 0


@pytest.mark.parametrize(("busy", "waiting", "pays"), [(2e-3, 0, True), (0, 2e-3, True), (1e-5, 0, False)])
def test_the_cost_of_a_step_shows_on_the_coarse_clock_of_windows(busy, waiting, pays, monkeypatch):
    steps = []

    class Timed(Counter):
        def step(self, action):
            steps.append(action)
            return super().step(action)

    clocks = SimpleNamespace(
        perf_counter=lambda: len(steps) * (busy + waiting), thread_time=lambda: len(steps) * busy // 0.0156 * 0.0156
    )
    monkeypatch.setattr(cost, "time", clocks)
    monkeypatch.setattr(cost, "_sleeps", lambda: len(steps) if waiting else 0)
    measured = cost.measure_step(make_factory(Timed, EnvConfig()), 0)
    assert measured[:2] == pytest.approx((busy, waiting))
    assert cost.workers_pay(measured, num_envs=8, cores=4) == pays
