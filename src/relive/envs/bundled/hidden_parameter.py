"""Each episode hides which way pays. Only the rewards so far can tell, so an agent without memory scores 0."""

import numpy as np
from gymnasium import spaces

from relive.core.nested import Array, Nested
from relive.envs.bundled.drawing import AGENT, GOAL, dial
from relive.envs.compiled import CompiledEnv, vector_entry_point


class HiddenParameter(CompiledEnv):
    """The reward is the action times `info["hidden"]`, which is -1 or 1, plus noise. The observation is 0."""

    info_keys = ("hidden",)

    def __init__(self, noise: float = 0.3, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        self._noise = float(noise)
        self.hidden = 0.0
        self.push = 0.0
        self.observation_space = spaces.Box(-1, 1, (1,), np.float32)
        self.action_space = spaces.Box(-1, 1, (1,), np.float32)

    def start(self) -> None:
        self.hidden = 2.0 * self.np_random.integers(0, 2) - 1
        self.push = 0.0

    def advance(self, action: Array) -> tuple[float, bool]:
        self.push = min(max(action[0], -1.0), 1.0)
        return self.hidden * self.push + self.np_random.normal(0.0, self._noise), False

    def observe(self) -> Nested:
        return 0.0

    def draw(self) -> Array:
        return dial((self.hidden, GOAL), (self.push, AGENT))


HiddenParameterVector = vector_entry_point(HiddenParameter)
