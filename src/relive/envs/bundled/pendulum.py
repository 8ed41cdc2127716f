"""Gymnasium's pendulum with only its velocity visible, so that the angle has to be inferred."""

import math

import numpy as np
from gymnasium import spaces

from relive.core.jit import kernel
from relive.core.nested import Array, Nested
from relive.envs.bundled.drawing import AGENT, dial
from relive.envs.bundled.task import Task, TaskVector, controls_of

_MAX_SPEED, _MAX_TORQUE, _SECONDS = 8.0, 2.0, 0.05


@kernel
def _advance(state: Array, action: Array, reward: Array) -> None:
    for row in range(len(state)):
        angle, speed = state[row, 0], state[row, 1]
        torque = min(max(action[row, 0], -_MAX_TORQUE), _MAX_TORQUE)
        from_top = (angle + math.pi) % (2 * math.pi) - math.pi
        reward[row] = -(from_top**2 + 0.1 * speed**2 + 0.001 * torque**2)
        speed = min(max(speed + (15 * math.sin(angle) + 3 * torque) * _SECONDS, -_MAX_SPEED), _MAX_SPEED)
        state[row, 0], state[row, 1] = angle + speed * _SECONDS, speed


class PendulumV(Task):
    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        self.observation_space = spaces.Box(-_MAX_SPEED, _MAX_SPEED, (1,), np.float32)
        self.action_space = spaces.Box(-_MAX_TORQUE, _MAX_TORQUE, (1,), np.float32)

    def start(self, rng: np.random.Generator, count: int) -> Array:
        return rng.uniform((-math.pi, -1), (math.pi, 1), (count, 2))

    def advance(self, state: Array, action: Nested, rng: np.random.Generator, reward: Array, terminated: Array) -> None:
        _advance(state, controls_of(action, len(state), 1), reward)

    def observe(self, state: Array) -> Nested:
        return state[:, 1:].astype(np.float32)

    def draw(self, state: Array) -> Array:
        return dial((state[0], AGENT))


class PendulumVVector(TaskVector):
    task_class = PendulumV
