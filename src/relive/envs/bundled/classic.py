"""What the twins of Gymnasium's classic control envs share."""

from typing import Any

import gymnasium as gym

from relive.core.nested import Array
from relive.envs.compiled import CompiledEnv


class ClassicTwin(CompiledEnv):
    """Takes its spaces, and its pictures, from the Gymnasium env whose rules it repeats."""

    state: Any
    """A tuple of the numbers in the original's `state`."""

    def __init__(self, original: gym.Env[Any, Any], render_mode: str | None) -> None:
        super().__init__(render_mode)
        self.observation_space = original.observation_space
        self.action_space = original.action_space
        self._original: Any = original

    def draw(self) -> Array:
        self._original.state = self.state
        picture: Array = self._original.render()
        return picture

    def close(self) -> None:
        self._original.close()


def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
