"""Observations that come from workers through shared memory."""

import errno
import os
import signal
from contextlib import closing

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from relive.envs import EnvConfig, VectorSource, create_env
from relive.envs.workers.shared import SharedBlock

APART = EnvConfig(isolate=True)


class Camera(gym.Env):
    """Draws into one array, and scales its picture by an action whose dtype it reports."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (5, 7, 3), np.uint8),
        parts=spaces.Tuple((spaces.Discrete(9), spaces.Box(-9, 9, (3,), np.float64))),
    )
    action_space = spaces.Box(0, 1, (3,))

    def __init__(self, rank=0):
        self.image, self.length = np.zeros((5, 7, 3), np.uint8), 2 + rank

    def observe(self, action):
        self.image[:] = self.np_random.integers(256, size=self.image.shape)
        return {"image": self.image, "parts": (self.time, action)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(np.zeros(3)), {}

    def step(self, action):
        self.time += 1
        action *= 2  # Some envs clip in place.
        return self.observe(action), np.float32(0.5), self.time == self.length, False, {"bytes": action.itemsize}

    def pid(self):
        return os.getpid()


def play(envs):
    """All results are compared at the end, so one that a later step overwrote would show."""
    actions = np.random.default_rng(0).random((7, 2, 3))
    return [envs.reset(), *map(envs.step, actions)]


@pytest.fixture(scope="module")
def in_process():
    with closing(create_env(Camera, 2, mode="sync", seed=0, config=EnvConfig(isolate=False))) as envs:
        return play(envs)


def assert_same(results, expected):
    assert data_equivalence(results, expected, exact=True)


def test_workers_give_the_same_steps_and_go_on_after_one_is_killed(in_process):
    with closing(create_env(Camera, 2, seed=0, config=APART)) as envs:
        assert_same(play(envs), in_process)
        pids = envs.call("pid")
        if psutil.LINUX:
            paths = [region.path for region in psutil.Process(pids[0]).memory_maps()]
            assert any(path.startswith("/memfd:relive") for path in paths)
            assert not any(path.startswith("/dev/shm") for path in paths)

        source = VectorSource(envs)
        source.collect(lambda *_: np.zeros((2, 3)))
        os.kill(pids[1], getattr(signal, "SIGKILL", signal.SIGTERM))
        with pytest.warns(RuntimeWarning, match="Restart 1"):
            steps = source.collect(lambda *_: np.zeros((2, 3)))
        assert (steps.env_ids.tolist(), source.cut_env_ids.tolist()) == ([0], [1])
        steps = source.collect(lambda *_: np.full((2, 3), 0.25))
        assert steps.obs["parts"][0].tolist() == [0, 0]
        assert steps.next_obs["parts"][1].tolist() == [[0.5] * 3] * 2


def test_without_shared_memory_they_come_through_pipes(in_process, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(SharedBlock, "_map", refuse)
    with pytest.warns(RuntimeWarning, match="No space left.* through pipes"):
        envs = create_env(Camera, 2, seed=0, config=APART)
    with closing(envs):
        assert_same(play(envs), in_process)


def test_a_system_without_memfd_uses_a_file_with_no_name(in_process, monkeypatch, tmp_path):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with closing(create_env(Camera, 2, seed=0, config=APART)) as envs:
        assert not list(tmp_path.iterdir())
        assert_same(play(envs), in_process)
