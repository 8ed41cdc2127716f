"""Envs whose copies clash or share state are noticed, and get a process each."""

import os
import socket
import threading
import time
from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from relive.core import InputError
from relive.envs import EnvConfig, create_env
from relive.envs.create import make_factory
from relive.envs.workers.probe import find_sharing
from tests.toys import NUMBER, Counter

WORLD = {"position": 0.0, "time": 0}
UNSEEDED = np.random.default_rng()


class Walk(gym.Env):
    """Walks 10 steps to the right, in a world that may be shared."""

    observation_space = NUMBER
    action_space = gym.spaces.Discrete(2)

    def __init__(self, world=None, noise=0.0, start=0.0):
        self.world = {} if world is None else world
        self.noise = noise
        self.start = start

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.world.update(position=self.start * UNSEEDED.normal(), time=0)
        return self.observe(), {}

    def step(self, action):
        self.world["position"] += 1
        self.world["time"] += 1
        return self.observe(), 1.0, self.world["time"] >= 10, False, {}

    def observe(self):
        return np.array([self.world["position"] + self.noise * UNSEEDED.normal()], np.float32)


class InModule(Walk):
    def __init__(self, **kwargs):
        super().__init__(WORLD, **kwargs)


class LevelInClass(Walk):
    def __init__(self, rank):
        super().__init__()
        LevelInClass.level = rank

    def observe(self):
        return super().observe() + self.level


class OnlyTheEndShows(InModule):
    def observe(self):
        return np.zeros(1, np.float32)


class ReseedsNumpy(Walk):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)  # noqa: NPY002
        return super().reset(seed=seed)

    def observe(self):
        return np.random.rand(1).astype(np.float32)  # noqa: NPY002


class RealTime(Walk):
    def reset(self, *, seed=None, options=None):
        self.began = time.perf_counter()
        return super().reset(seed=seed)

    def observe(self):
        return np.array([time.perf_counter() - self.began], np.float32)


class Singleton(Walk):
    is_open = False

    def __init__(self):
        if Singleton.is_open:
            raise RuntimeError("one emulator a process")
        super().__init__()
        Singleton.is_open = True

    def close(self):
        Singleton.is_open = False


class Crashes(Singleton):
    def __init__(self):
        if Singleton.is_open:
            os._exit(1)
        super().__init__()


class Listens(Walk):
    def __init__(self, port):
        super().__init__()
        self.server = socket.create_server(("127.0.0.1", port))

    def close(self):
        self.server.close()


def verdict(env):
    sharing = find_sharing(make_factory(env, EnvConfig()))
    return sharing and sharing.kind


@pytest.mark.parametrize(
    ("env", "kind"),
    [
        (InModule, "state"),
        (partial(Walk, world={}), "state"),
        (LevelInClass, "state"),
        (OnlyTheEndShows, "state"),
        (partial(InModule, noise=0.5), "state"),
        (partial(InModule, start=100.0), "state"),
        (Singleton, "exclusive"),
        (Crashes, "exclusive"),
        (Walk, None),
        (partial(Walk, noise=0.5, start=100.0), None),
        (Counter, None),
        (ReseedsNumpy, None),
        (RealTime, None),
    ],
)
def test_the_probe_tells_sharing_from_mere_randomness(env, kind, monkeypatch):
    # On a busy machine, the probe would run out of time before it has enough rounds to judge a noisy env.
    monkeypatch.setattr("relive.envs.workers.sharing._SECONDS_FOR_ROUNDS", 60)
    monkeypatch.setattr("relive.envs.workers.probe._STAGE_SECONDS", 120)
    before = dict(WORLD)
    assert verdict(env) == kind
    assert before == WORLD


def test_the_probe_works_where_there_is_no_fork(monkeypatch):
    monkeypatch.setattr("relive.envs.workers.probe._CAN_FORK", False)
    assert verdict(InModule) == "state"


def test_envs_that_share_a_world_get_one_each():
    with pytest.warns(UserWarning, match="share state.*env.isolate"):
        envs = create_env(InModule, 3)
    with closing(envs):
        envs.reset()
        assert envs.step([0, 0, 0])[0].tolist() == [[1], [1], [1]]


@pytest.mark.parametrize("env", [InModule, Singleton])
def test_a_later_copy_keeps_out_of_the_first_ones_process(env):
    first = create_env(env)
    with pytest.warns(UserWarning, match="process of its own"):
        second = create_env(env)
    with closing(first), closing(second):
        first.reset()
        first.step([0])
        second.reset()
        assert first.step([0])[0].tolist() == [[2]]


def test_envs_that_must_stay_in_this_process_get_a_warning():
    with pytest.warns(UserWarning, match="mode is sync. Set env.isolate"):
        create_env(InModule, 2, mode="sync").close()
    with pytest.warns(UserWarning, match="cannot be sent to a worker"):
        create_env(partial(Walk, world={"lock": threading.Lock()}), 2).close()


def test_without_isolation_a_clash_names_the_key():
    with pytest.raises(InputError, match=r"one emulator a process.*Set env\.isolate to true"):
        create_env(Singleton, 2, config=EnvConfig(isolate=False))
    assert not Singleton.is_open


def test_a_clash_that_processes_do_not_mend_says_how_to_give_each_copy_a_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with pytest.raises(InputError, match=r"OSError.*5000 \+ rank"):
        create_env(partial(Listens, port), 2)
