"""A point that has to reach a goal in a maze. It pays -1 a step, and 0 within reach of the goal."""

from typing import Any

import numpy as np
from gymnasium import spaces

from relive.core.errors import InputError
from relive.core.jit import kernel
from relive.core.nested import Array, Nested
from relive.envs.bundled.drawing import AGENT, GOAL, Canvas
from relive.envs.bundled.maps import read_map
from relive.envs.bundled.task import Task, TaskVector, controls_of
from relive.envs.vector.infos import Info

SPEED, REACH = 0.3, 0.3
"""In cells: the longest move along each axis, and how near counts as arrived."""
_POSITION, _GOAL, _SUCCESS = slice(0, 2), slice(2, 4), 4


@kernel
def _advance(state: Array, action: Array, walls: Array, stops_at_goal: bool, reward: Array, terminated: Array) -> None:
    for row in range(len(state)):
        for axis in range(2):
            before, push = state[row, axis], action[row, axis]
            state[row, axis] += SPEED * (push if abs(push) <= 1 else 1 if push > 0 else -1)
            if walls[int(state[row, 0]), int(state[row, 1])]:
                state[row, axis] = before
        arrived = (state[row, 0] - state[row, 2]) ** 2 + (state[row, 1] - state[row, 3]) ** 2 < REACH**2
        if arrived:
            state[row, _SUCCESS] = 1
        reward[row], terminated[row] = arrived - 1, arrived and stops_at_goal


class PointMaze(Task):
    """`goals` is "anywhere", or "behind_wall": from an `S` of the map to a `G`.

    `info["is_success"]` says whether the goal has been reached at any time in the episode.
    """

    def __init__(
        self, layout: str = "u", goals: str = "anywhere", stop_at_goal: bool = False, render_mode: str | None = None
    ) -> None:
        super().__init__(render_mode)
        if goals not in ("anywhere", "behind_wall"):
            raise InputError(f"goals: expected 'anywhere' or 'behind_wall', got {goals!r}.")
        text = read_map(layout)
        self.walls, self._stops_at_goal = text == "#", bool(stop_at_goal)
        self._ends = [np.argwhere(~self.walls if goals == "anywhere" else text == mark) for mark in "SG"]
        if not all(map(len, self._ends)):
            raise InputError("layout: goals='behind_wall' needs an S and a G in the map.")
        self._half_size = max(text.shape) / 2
        point = spaces.Box(-1, 1, (2,), np.float32)
        self.observation_space = spaces.Dict(observation=point, achieved_goal=point, desired_goal=point)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        return self._has_arrived(achieved_goal, desired_goal) - 1.0

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        return self._has_arrived(achieved_goal, desired_goal) & self._stops_at_goal

    def start(self, rng: np.random.Generator, count: int) -> Array:
        points = [rng.choice(cells, count) + rng.uniform(0.15, 0.85, (count, 2)) for cells in self._ends]
        return np.concatenate([*points, np.zeros((count, 1))], axis=1)

    def advance(self, state: Array, action: Nested, rng: np.random.Generator, reward: Array, terminated: Array) -> None:
        _advance(state, controls_of(action, len(state), 2), self.walls, self._stops_at_goal, reward, terminated)

    def observe(self, state: Array) -> Nested:
        position, goal = ((state[:, part] / self._half_size - 1).astype(np.float32) for part in (_POSITION, _GOAL))
        return {"achieved_goal": position, "desired_goal": goal, "observation": position.copy()}

    def describe(self, state: Array) -> Info:
        return {"is_success": state[:, _SUCCESS] > 0}

    def draw(self, state: Array) -> Array:
        return Canvas(self.walls).disc(state[_GOAL], REACH, GOAL).disc(state[_POSITION], 0.12, AGENT).pixels

    def _has_arrived(self, achieved_goal: Array, desired_goal: Array) -> Any:
        return np.square(achieved_goal - desired_goal).sum(-1) < (REACH / self._half_size) ** 2


class PointMazeVector(TaskVector):
    task_class = PointMaze
