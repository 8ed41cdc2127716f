"""An env's own vector implementation, seen as one env."""

from typing import Any

import gymnasium as gym

from relive.core import nested
from relive.core.nested import Nested
from relive.envs.config import EnvConfig
from relive.envs.create import create_env


class SingleNativeEnv(gym.Env[Nested, Nested]):
    """A native vector env with one row. Its `info` is left out."""

    def __init__(self, config: EnvConfig, rank: int) -> None:
        self._envs = create_env(config, 1, first_rank=rank)
        self.observation_space = self._envs.single_observation_space
        self.action_space = self._envs.single_action_space
        self.spec = self._envs.spec
        self._next_start: Nested = None
        """The first observation of the episode that the vector env began by itself."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Nested, dict[str, Any]]:
        super().reset(seed=seed)
        obs = self._next_start
        self._next_start = None
        if obs is None or seed is not None:
            obs = _row(self._envs.reset(seed=seed)[0])
        return obs, {}

    def step(self, action: Nested) -> tuple[Nested, float, bool, bool, dict[str, Any]]:
        batch, rewards, terminated, truncated, info = self._envs.step(nested.stack([action]))
        obs = _row(batch)
        if terminated[0] or truncated[0]:
            self._next_start = obs
            obs = nested.copy(info["final_obs"][0])
        return obs, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), {}

    def close(self) -> None:
        self._envs.close()


def _row(batch: Nested) -> Nested:
    return nested.take(nested.copy(batch), 0)
