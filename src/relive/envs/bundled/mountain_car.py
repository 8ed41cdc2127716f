"""Gymnasium's MountainCar-v0, compiled."""

import math

from gymnasium.envs.classic_control import MountainCarEnv

from relive.core.nested import Nested
from relive.envs.bundled.classic import ClassicTwin, clip
from relive.envs.compiled import vector_entry_point

_LEFT_END, _RIGHT_END, _GOAL = -1.2, 0.6, 0.5
_PUSH, _GRAVITY, _MAX_SPEED = 0.001, 0.0025, 0.07


class MountainCar(ClassicTwin):
    """The state is the position and the velocity. The goal counts only at `goal_velocity` or faster."""

    metadata = {"render_fps": 30}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, goal_velocity: float = 0.0) -> None:
        super().__init__(MountainCarEnv(render_mode="rgb_array"), render_mode)
        self.goal_velocity = float(goal_velocity)
        self.state = (0.0, 0.0)

    def start(self) -> None:
        self.state = (self.np_random.uniform(-0.6, -0.4), 0.0)

    def advance(self, action: int) -> tuple[float, bool]:
        position, velocity = self.state
        acceleration = (action - 1) * _PUSH - _GRAVITY * math.cos(3 * position)
        velocity = clip(velocity + acceleration, -_MAX_SPEED, _MAX_SPEED)
        position = clip(position + velocity, _LEFT_END, _RIGHT_END)
        if position == _LEFT_END:
            velocity = max(velocity, 0.0)
        self.state = (position, velocity)
        return -1.0, position >= _GOAL and velocity >= self.goal_velocity

    def observe(self) -> Nested:
        return self.state


MountainCarVector = vector_entry_point(MountainCar)
