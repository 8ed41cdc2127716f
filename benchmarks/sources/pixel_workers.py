"""A step of 4 workers with an env each, whose only work is to hand over 84 × 84 × 4 bytes."""

from contextlib import closing

import gymnasium as gym
import numpy as np

from benchmarks.report import Result, speedup
from benchmarks.timing import median_microseconds
from relive.envs import EnvConfig, create_env

WORKERS = 4
SHAPE = (84, 84, 4)
EPISODE_LENGTH = 200


class Frames(gym.Env):
    observation_space = gym.spaces.Box(0, 255, SHAPE, np.uint8)
    action_space = gym.spaces.Discrete(4)

    def __init__(self) -> None:
        self._frames = np.random.default_rng(0).integers(256, size=(8, *SHAPE), dtype=np.uint8)

    def reset(self, *, seed=None, options=None):
        self._steps = 0
        return self._frames[0], {}

    def step(self, action):
        self._steps += 1
        return self._frames[self._steps % len(self._frames)], 1.0, self._steps == EPISODE_LENGTH, False, {}


def run() -> list[Result]:
    actions = np.zeros(WORKERS, np.int64)
    with (
        closing(gym.vector.AsyncVectorEnv([Frames] * WORKERS, shared_memory=True)) as theirs,
        closing(create_env(Frames, WORKERS, config=EnvConfig(isolate=True))) as ours,
    ):
        theirs.reset()
        ours.reset()
        for _ in range(3):
            np.testing.assert_array_equal(ours.step(actions)[0], theirs.step(actions)[0])
        times = median_microseconds({"relive": lambda: ours.step(actions), "Gymnasium": lambda: theirs.step(actions)})
    return [speedup("pixel-workers", times.pop("relive"), times, unit="µs", bar=1)]
