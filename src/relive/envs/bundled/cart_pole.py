"""Gymnasium's CartPole-v1, compiled."""

import math

from gymnasium.envs.classic_control import CartPoleEnv

from relive.core.nested import Nested
from relive.envs.bundled.classic import ClassicTwin
from relive.envs.compiled import vector_entry_point

_GRAVITY, _PUSH, _SECONDS = 9.8, 10.0, 0.02
_POLE_MASS, _TOTAL_MASS, _HALF_LENGTH = 0.1, 1.1, 0.5
_MAX_POSITION, _MAX_ANGLE = 2.4, math.radians(12)


class CartPole(ClassicTwin):
    """The state is the cart's position and velocity, and the pole's angle and angular velocity."""

    metadata = {"render_fps": 50}  # noqa: RUF012

    def __init__(self, sutton_barto_reward: bool = False, render_mode: str | None = None) -> None:
        super().__init__(CartPoleEnv(render_mode="rgb_array"), render_mode)
        self.sutton_barto_reward = bool(sutton_barto_reward)
        self.state = (0.0, 0.0, 0.0, 0.0)

    def start(self) -> None:
        self.state = (self._near_zero(), self._near_zero(), self._near_zero(), self._near_zero())

    def advance(self, action: int) -> tuple[float, bool]:
        position, velocity, angle, spin = self.state
        sin, cos = math.sin(angle), math.cos(angle)
        lever = _POLE_MASS * _HALF_LENGTH
        drive = ((_PUSH if action == 1 else -_PUSH) + lever * spin**2 * sin) / _TOTAL_MASS
        inertia = _HALF_LENGTH * (4 / 3 - _POLE_MASS * cos**2 / _TOTAL_MASS)
        angular_acceleration = (_GRAVITY * sin - cos * drive) / inertia
        acceleration = drive - lever * angular_acceleration * cos / _TOTAL_MASS
        position += _SECONDS * velocity
        angle += _SECONDS * spin
        self.state = (position, velocity + _SECONDS * acceleration, angle, spin + _SECONDS * angular_acceleration)
        has_failed = abs(position) > _MAX_POSITION or abs(angle) > _MAX_ANGLE
        if self.sutton_barto_reward:
            return -1.0 if has_failed else 0.0, has_failed
        return 1.0, has_failed

    def observe(self) -> Nested:
        return self.state

    def _near_zero(self) -> float:
        return self.np_random.uniform(-0.05, 0.05)


CartPoleVector = vector_entry_point(CartPole)
