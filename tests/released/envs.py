"""The envs of the stored runs. Changing one would change what those runs mean."""

from copy import deepcopy

import gymnasium as gym
import numpy as np
from gymnasium import spaces

HUGE = np.finfo(np.float32).max
SPACES = {
    "board": (spaces.Box(0, 1, (9, 9, 17), np.float32), spaces.Discrete(5)),
    "square-board": (spaces.Box(0, 1, (5, 5, 5), np.int8), spaces.Discrete(5)),
    "pixels": (spaces.Box(0, 255, (36, 36, 3), np.uint8), spaces.Discrete(4)),
    "huge-actions": (spaces.Box(-1, 1, (3,)), spaces.Box(-HUGE, HUGE, (2,))),
    "half-open-actions": (spaces.Box(-1, 1, (3,)), spaces.Box(np.float32([100, 0]), np.inf)),
    "nested": (
        spaces.Dict(
            [("z", spaces.Box(-1, 1, (2,))), ("a", spaces.Discrete(3)), ("action_mask", spaces.MultiBinary(5))]
        ),
        spaces.Dict([("turn", spaces.Box(-2, 2, (1,))), ("pick", spaces.MultiDiscrete([2, 3]))]),
    ),
}


class Noise(gym.Env):
    """Random observations and rewards, for five steps."""

    def __init__(self, kind):
        self.observation_space, self.action_space = deepcopy(SPACES[kind])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        self.time += 1
        return self._observe(), self.np_random.random(), self.time == 5, False, {}

    def _observe(self):
        obs = self.observation_space.sample()
        return obs | {"action_mask": np.array([1, 1, 0, 1, 1], np.int8)} if isinstance(obs, dict) else obs
