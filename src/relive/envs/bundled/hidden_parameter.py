"""Each episode hides which way pays. Only the rewards so far can tell, so an agent without memory scores 0."""

import numpy as np
from gymnasium import spaces

from relive.core.jit import kernel
from relive.core.nested import Array, Nested
from relive.envs.bundled.drawing import AGENT, GOAL, dial
from relive.envs.bundled.task import Task, TaskVector, controls_of
from relive.envs.vector.infos import Info


@kernel
def _advance(state: Array, action: Array, noise: Array, reward: Array) -> None:
    for row in range(len(state)):
        state[row, 1] = min(max(action[row, 0], -1.0), 1.0)
        reward[row] = state[row, 0] * state[row, 1] + noise[row]


class HiddenParameter(Task):
    """The reward is the action times `info["hidden"]`, which is -1 or 1, plus noise. The observation is 0."""

    def __init__(self, noise: float = 0.3, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        self._noise = noise
        self.observation_space = spaces.Box(-1, 1, (1,), np.float32)
        self.action_space = spaces.Box(-1, 1, (1,), np.float32)

    def start(self, rng: np.random.Generator, count: int) -> Array:
        return np.stack([rng.choice([-1.0, 1.0], count), np.zeros(count)], axis=1)

    def advance(self, state: Array, action: Nested, rng: np.random.Generator, reward: Array, terminated: Array) -> None:
        _advance(state, controls_of(action, len(state), 1), rng.normal(0, self._noise, len(state)), reward)

    def observe(self, state: Array) -> Nested:
        return np.zeros((len(state), 1), np.float32)

    def describe(self, state: Array) -> Info:
        return {"hidden": state[:, 0].copy()}

    def draw(self, state: Array) -> Array:
        return dial((state[0], GOAL), (state[1], AGENT))


class HiddenParameterVector(TaskVector):
    task_class = HiddenParameter
