"""Gymnasium's Acrobot-v1, compiled: two links of unit length, mass and moment of inertia, driven at the joint."""

import math
from typing import TypeAlias

import numpy as np
from gymnasium.envs.classic_control import AcrobotEnv

from relive.core.nested import Nested
from relive.envs.bundled.classic import ClassicTwin, clip
from relive.envs.compiled import vector_entry_point

State: TypeAlias = tuple[float, float, float, float]
"""The angle of the upper link from straight down, that of the lower from the upper, and their angular velocities."""

_GRAVITY, _SECONDS = 9.8, 0.2
_MAX_UPPER_SPIN, _MAX_LOWER_SPIN = 4 * math.pi, 9 * math.pi


class Acrobot(ClassicTwin):
    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(AcrobotEnv(render_mode="rgb_array"), render_mode)
        self.state = (0.0, 0.0, 0.0, 0.0)

    def start(self) -> None:
        self.state = (self._near_zero(), self._near_zero(), self._near_zero(), self._near_zero())

    def advance(self, action: int) -> tuple[float, bool]:
        upper, lower, upper_spin, lower_spin = _runge_kutta_step(self.state, action - 1.0)
        self.state = (
            _wrapped(upper),
            _wrapped(lower),
            clip(upper_spin, -_MAX_UPPER_SPIN, _MAX_UPPER_SPIN),
            clip(lower_spin, -_MAX_LOWER_SPIN, _MAX_LOWER_SPIN),
        )
        is_high_enough = -math.cos(upper) - math.cos(upper + lower) > 1
        return 0.0 if is_high_enough else -1.0, is_high_enough

    def observe(self) -> Nested:
        upper, lower, upper_spin, lower_spin = self.state
        return math.cos(upper), math.sin(upper), math.cos(lower), math.sin(lower), upper_spin, lower_spin

    def _near_zero(self) -> float:
        # Gymnasium rounds the first state.
        return float(np.float64(np.float32(self.np_random.uniform(-0.1, 0.1))))


def _runge_kutta_step(state: State, torque: float) -> State:
    first = _derivative(state, torque)
    second = _derivative(_moved(state, first, _SECONDS / 2), torque)
    third = _derivative(_moved(state, second, _SECONDS / 2), torque)
    fourth = _derivative(_moved(state, third, _SECONDS), torque)
    total = _moved(_moved(_moved(first, second, 2.0), third, 2.0), fourth, 1.0)
    return _moved(state, total, _SECONDS / 6)


def _derivative(state: State, torque: float) -> State:
    upper, lower, upper_spin, lower_spin = state
    sin, cos = math.sin(lower), math.cos(lower)
    # The entries of the mass matrix.
    upper_inertia = 3.5 + cos
    coupling = 1.25 + 0.5 * cos
    lower_inertia = 1.25
    lower_weight = 0.5 * _GRAVITY * math.sin(upper + lower)
    upper_load = 1.5 * _GRAVITY * math.sin(upper) + lower_weight - sin * lower_spin * (0.5 * lower_spin + upper_spin)
    lower_load = lower_weight + 0.5 * sin * upper_spin**2
    lower_torque = torque + coupling / upper_inertia * upper_load - lower_load
    lower_acceleration = lower_torque / (lower_inertia - coupling**2 / upper_inertia)
    upper_acceleration = -(coupling * lower_acceleration + upper_load) / upper_inertia
    return upper_spin, lower_spin, upper_acceleration, lower_acceleration


def _moved(state: State, rate: State, time: float) -> State:
    return state[0] + time * rate[0], state[1] + time * rate[1], state[2] + time * rate[2], state[3] + time * rate[3]


def _wrapped(angle: float) -> float:
    return angle - 2 * math.pi * round(angle / (2 * math.pi))


AcrobotVector = vector_entry_point(Acrobot)
