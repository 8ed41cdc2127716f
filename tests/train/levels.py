"""Envs that take a level only in their constructor, and show it in every observation."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

LENGTH = 7


class Levels(gym.Env):
    """Shows the level and the time, and pays `pay` for the last step. It kills its process if `fuse` is a file."""

    def __init__(self, level, pay=1.0, width=2, actions=2, highest=9, dtype="float32", fuse=None):
        if level < 0:
            raise ValueError("there is no such level")
        self.level, self.pay, self.fuse = level, pay, fuse
        self.observation_space = Box(0, highest, (width,), np.dtype(dtype))
        self.action_space = Discrete(actions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        if self.fuse and Path(self.fuse).exists():
            Path(self.fuse).unlink()
            os._exit(1)
        self.time += 1
        return self.observe(), self.pay * (self.time == LENGTH), self.time == LENGTH, False, {}

    def observe(self):
        return np.resize([self.level, self.time], self.observation_space.shape).astype(self.observation_space.dtype)


class LevelGame(ParallelEnv):
    """`Levels` for several players, who all see and earn the same."""

    metadata = {"name": "levels"}  # noqa: RUF012

    def __init__(self, level, pay=1.0, players=2):
        self.env = Levels(level, pay)
        self.possible_agents = [f"player_{number}" for number in range(players)]
        self.state_space = self.env.observation_space

    def observation_space(self, player):
        return self.env.observation_space

    def action_space(self, player):
        return self.env.action_space

    def state(self):
        return self.env.observe()

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return tuple(dict.fromkeys(self.agents, part) for part in self.env.reset(seed=seed))

    def step(self, actions):
        result = self.env.step(0)
        if result[2]:
            self.agents = []
        return tuple(dict.fromkeys(self.possible_agents, part) for part in result)


def native_levels(num_envs, **kwargs):
    return gym.vector.SyncVectorEnv(
        [lambda: Levels(**kwargs)] * num_envs, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP
    )


gym.register("Levels-v0", entry_point=Levels, vector_entry_point=native_levels)
