"""Four envs that each wait a tenth of a second a step, as a game over a socket does, against one."""

import time
from contextlib import closing

import gymnasium as gym
import numpy as np

from benchmarks.report import Result, speedup
from benchmarks.timing import median_microseconds
from relive.envs import VectorSource, create_env


class Waiting(gym.Wrapper):
    def __init__(self, seconds: float = 0.1) -> None:
        super().__init__(gym.make("CartPole-v1"))
        self._seconds = seconds

    def step(self, action):
        time.sleep(self._seconds)
        return super().step(action)


def run() -> list[Result]:
    def push_left(obs, env_ids):
        return np.zeros(len(env_ids), np.int64)

    with closing(VectorSource(create_env(Waiting))) as one, closing(VectorSource(create_env(Waiting, 4))) as four:
        times = median_microseconds(
            {"one": lambda: one.collect(push_left), "four": lambda: four.collect(push_left)}, rounds=15
        )
    return [
        speedup("4 waiting envs", times["four"] / 4e3, {"one env": times["one"] / 1e3}, unit="ms a transition", bar=3.5)
    ]
