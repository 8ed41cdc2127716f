"""Small envs whose right answers are known."""

import os
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces

NUMBER = spaces.Box(-np.inf, np.inf, (1,), np.float32)
UNIT = spaces.Box(-1, 1, (1,), np.float32)


class Counter(gym.Env):
    """Counts 0, 1, 2 and ends; the next episode starts at 50, the one after at 100. Reuses its array."""

    observation_space, action_space = NUMBER, spaces.Discrete(2)

    def __init__(self, length=2, truncates=False, rank=0, port=None, wait=0.0):
        self.length = length[rank % len(length)] if isinstance(length, list) else length
        self.truncates, self.rank, self.port, self.wait = truncates, rank, port, wait
        self.obs, self.episodes = np.zeros(1, np.float32), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs[0], self.time = 50 * self.episodes, 0
        self.episodes += 1
        return self.obs, {}

    def step(self, action):
        if self.wait:
            time.sleep(self.wait)
        self.obs += 1
        self.time += 1
        ended = self.time == self.length
        info = {"score": 0.7 if self.rank else 0, "time": self.time}
        return self.obs, 1.0, ended and not self.truncates, ended and self.truncates, info


class Faulty(Counter):
    """The env of rank 1 fails at its third step, in every life or only while `marker` is missing."""

    def __init__(self, fault, marker=None, rank=0):
        super().__init__(length=100, rank=rank)
        self.fault, self.marker = fault, marker

    def step(self, action):
        if self.rank == 1 and self.time == 2 and not (self.marker and os.path.exists(self.marker)):
            if self.marker:
                open(self.marker, "w").close()
            if self.fault == "nan":
                return self.obs, np.nan, False, False, {}
            if self.fault == "raise":
                raise RuntimeError("the game fell over")
            time.sleep(60) if self.fault == "hang" else os._exit(3)
        return super().step(action)


class AlwaysPays(gym.Env):
    """Pays 1 a step and is cut after 3, so the value of its one state is 1 / (1 - gamma)."""

    observation_space = UNIT

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        return np.ones(1, np.float32), 1.0, False, self.time == 3, {}


class Cue(gym.Env):
    """Shows one of two cues, and pays 1 for the matching action after `delay` blank steps."""

    def __init__(self, observation_space=UNIT, action_space=None, delay=0, masked=False):
        self.observation_space, self.action_space = observation_space, action_space or spaces.Discrete(2)
        self.delay, self.masked = delay, masked

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self._show(self.observation_space, self.cue), self._info()

    def step(self, action):
        assert self.action_space.contains(action)
        assert not (self.masked and action == 2)
        self.time += 1
        reward = self._score(self.action_space, action) if self.time > self.delay else 0.0
        blank = self._show(self.observation_space, 0.5 if self.delay else 0)
        return blank, reward, self.time > self.delay, False, self._info()

    def _info(self):
        return {"action_mask": np.array([1, 1, 0], np.int8)} if self.masked else {}

    def _show(self, space, cue):
        if isinstance(space, spaces.Dict):
            return {key: self._show(part, cue) for key, part in space.items()}
        if isinstance(space, spaces.Discrete):
            return np.int64(space.start + cue)
        return (space.low + cue * (space.high - space.low)).astype(space.dtype)

    def _score(self, space, action):
        if isinstance(space, spaces.Dict | spaces.Tuple):
            parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
            return float(np.mean([self._score(part, action[key]) for key, part in parts]))
        if isinstance(space, spaces.Box):
            wanted = space.low + (0.25 + 0.5 * self.cue) * (space.high - space.low)
            return float(1 - 2 * np.mean(np.abs(action - wanted) / (space.high - space.low)))
        return float(np.mean(action == getattr(space, "start", 0) + self.cue))
