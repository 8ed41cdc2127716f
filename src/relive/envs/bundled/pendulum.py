"""Gymnasium's Pendulum-v1, compiled, and a version that shows only its velocity."""

import math

import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import PendulumEnv

from relive.core.nested import Array, Nested
from relive.envs.bundled.classic import ClassicTwin, clip
from relive.envs.bundled.drawing import AGENT, dial
from relive.envs.compiled import vector_entry_point

_MAX_SPEED, _MAX_TORQUE, _SECONDS = 8.0, 2.0, 0.05


class Pendulum(ClassicTwin):
    """The state is the angle from the top and the angular velocity. `g` is the acceleration of gravity."""

    metadata = {"render_fps": 30}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, g: float = 10.0) -> None:
        super().__init__(PendulumEnv(render_mode="rgb_array"), render_mode)
        self.g = float(g)
        self.state = (0.0, 0.0)
        self.torque = 0.0

    def start(self) -> None:
        self.state = (self.np_random.uniform(-math.pi, math.pi), self.np_random.uniform(-1.0, 1.0))
        self.torque = 0.0

    def advance(self, action: Array) -> tuple[float, bool]:
        angle, speed = self.state
        self.torque = clip(action[0], -_MAX_TORQUE, _MAX_TORQUE)
        from_top = (angle + math.pi) % (2 * math.pi) - math.pi
        cost = from_top**2 + 0.1 * speed**2 + 0.001 * self.torque**2
        speed = clip(speed + (1.5 * self.g * math.sin(angle) + 3 * self.torque) * _SECONDS, -_MAX_SPEED, _MAX_SPEED)
        self.state = (angle + speed * _SECONDS, speed)
        return -cost, False

    def observe(self) -> Nested:
        angle, speed = self.state
        return math.cos(angle), math.sin(angle), speed

    def draw(self) -> Array:
        self._original.last_u = self.torque or None
        return super().draw()


class PendulumV(Pendulum):
    """The angle is hidden, and has to be inferred."""

    metadata = {"render_fps": 15}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        self.observation_space = spaces.Box(-_MAX_SPEED, _MAX_SPEED, (1,), np.float32)

    def observe(self) -> Nested:
        return self.state[1]

    def draw(self) -> Array:
        return dial((self.state[0], AGENT))


PendulumVector = vector_entry_point(Pendulum)
PendulumVVector = vector_entry_point(PendulumV)
