"""A point that has to reach a goal in a maze. It pays -1 a step, and 0 within reach of the goal."""

from typing import Any

import numpy as np
from gymnasium import spaces

from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.envs.bundled.drawing import AGENT, GOAL, Canvas
from relive.envs.bundled.maps import read_map
from relive.envs.compiled import CompiledEnv, vector_entry_point

SPEED, REACH = 0.3, 0.3
"""In cells: the longest move along each axis, and how near counts as arrived."""


class PointMaze(CompiledEnv):
    """`goals` is "anywhere", or "behind_wall": from an `S` of the map to a `G`.

    `info["is_success"]` says whether the goal has been reached at any time in the episode.
    """

    info_keys = ("is_success",)

    def __init__(
        self, layout: str = "u", goals: str = "anywhere", stop_at_goal: bool = False, render_mode: str | None = None
    ) -> None:
        super().__init__(render_mode)
        if goals not in ("anywhere", "behind_wall"):
            raise InputError(f"goals: expected 'anywhere' or 'behind_wall', got {goals!r}.")
        text = read_map(layout)
        self.walls, self._stops_at_goal = text == "#", bool(stop_at_goal)
        self._starts, self._goals = (np.argwhere(~self.walls if goals == "anywhere" else text == mark) for mark in "SG")
        if not (len(self._starts) and len(self._goals)):
            raise InputError("layout: goals='behind_wall' needs an S and a G in the map.")
        self._half_size = max(text.shape) / 2
        point = spaces.Box(-1, 1, (2,), np.float32)
        self.observation_space = spaces.Dict(observation=point, achieved_goal=point, desired_goal=point)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        self.position = (0.0, 0.0)
        self.goal = (0.0, 0.0)
        self.is_success = False

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        return self._has_arrived(achieved_goal, desired_goal) - 1.0

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        return self._has_arrived(achieved_goal, desired_goal) & self._stops_at_goal

    def start(self) -> None:
        self.position = self._point_in(self._starts)
        self.goal = self._point_in(self._goals)
        self.is_success = False

    def advance(self, action: Array) -> tuple[float, bool]:
        row, column = self.position
        if not self.walls[int(row + _move(action[0])), int(column)]:
            row += _move(action[0])
        if not self.walls[int(row), int(column + _move(action[1]))]:
            column += _move(action[1])
        self.position = (row, column)
        has_arrived = (row - self.goal[0]) ** 2 + (column - self.goal[1]) ** 2 < REACH**2
        self.is_success |= has_arrived
        return 0.0 if has_arrived else -1.0, has_arrived and self._stops_at_goal

    def observe(self) -> Nested:
        position = self._scaled(self.position)
        return {"achieved_goal": position, "desired_goal": self._scaled(self.goal), "observation": position}

    def draw(self) -> Array:
        return Canvas(self.walls).disc(self.goal, REACH, GOAL).disc(self.position, 0.12, AGENT).pixels

    def _point_in(self, cells: Array) -> tuple[float, float]:
        cell = cells[self.np_random.integers(0, len(cells))]
        return cell[0] + self.np_random.uniform(0.15, 0.85), cell[1] + self.np_random.uniform(0.15, 0.85)

    def _scaled(self, point: tuple[float, float]) -> tuple[float, float]:
        return point[0] / self._half_size - 1, point[1] / self._half_size - 1

    def _has_arrived(self, achieved_goal: Array, desired_goal: Array) -> Any:
        return np.square(achieved_goal - desired_goal).sum(-1) < (REACH / self._half_size) ** 2


def _move(push: float) -> float:
    """Even a NaN gives a move that stays on the map."""
    return SPEED * (push if abs(push) <= 1 else 1.0 if push > 0 else -1.0)


PointMazeVector = vector_entry_point(PointMaze)
