"""A maze of cells. Reaching a goal pays 1 and ends the episode; a map without one is only walked."""

import numpy as np
from gymnasium import spaces

from relive.core.errors import InputError
from relive.core.jit import kernel
from relive.core.nested import Array, Nested
from relive.envs.bundled.drawing import AGENT, GOAL, Canvas
from relive.envs.bundled.maps import read_map
from relive.envs.bundled.task import Task, TaskVector, choices_in

_MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])


@kernel
def _advance(state: Array, action: Array, successors: Array, is_goal: Array, reward: Array, terminated: Array) -> None:
    for row in range(len(state)):
        state[row, 0] = cell = successors[int(state[row, 0]), action[row]]
        reward[row], terminated[row] = is_goal[cell], is_goal[cell]


class GridMaze(Task):
    """Actions are up, right, down and left. `observation` is "xy", each in [-1, 1], or the cell's "index"."""

    def __init__(self, layout: str = "small", observation: str = "xy", render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        if observation not in ("xy", "index"):
            raise InputError(f"observation: expected 'xy' or 'index', got {observation!r}.")
        text = read_map(layout)
        self.walls, self.cells = text == "#", np.argwhere(text != "#")
        marks, numbers = text[~self.walls], np.arange(len(self.cells))
        self._is_goal = marks == "G"
        self._starts = np.flatnonzero(marks == "S" if "S" in marks else ~self._is_goal)
        number_at = np.full(text.shape, -1)
        number_at[~self.walls] = numbers
        neighbours = np.stack([number_at[tuple((self.cells + move).T)] for move in _MOVES], axis=1)
        self._successors = np.where(neighbours < 0, numbers[:, None], neighbours)
        self.action_space = spaces.Discrete(len(_MOVES))
        self.all_observations: Array = numbers
        self.observation_space = spaces.Discrete(len(numbers))
        if observation == "xy":
            self.all_observations = (2 * self.cells / (np.array(text.shape) - 1) - 1).astype(np.float32)[:, ::-1]
            self.observation_space = spaces.Box(-1, 1, (2,), np.float32)

    def transition_matrix(self) -> Array:
        """Return the chances [cells, cells] of a walk by uniformly random actions."""
        matrix = np.zeros((len(self.cells),) * 2)
        np.add.at(matrix, (np.arange(len(matrix))[:, None], self._successors), 1 / len(_MOVES))
        return matrix

    def start(self, rng: np.random.Generator, count: int) -> Array:
        return rng.choice(self._starts, (count, 1)).astype(np.float64)

    def advance(self, state: Array, action: Nested, rng: np.random.Generator, reward: Array, terminated: Array) -> None:
        _advance(
            state, choices_in(action, len(state), len(_MOVES)), self._successors, self._is_goal, reward, terminated
        )

    def observe(self, state: Array) -> Nested:
        return self.all_observations[state[:, 0].astype(np.int64)]

    def draw(self, state: Array) -> Array:
        canvas = Canvas(self.walls)
        for goal in self.cells[self._is_goal]:
            canvas.disc(goal + 0.5, 0.45, GOAL)
        return canvas.disc(self.cells[int(state[0])] + 0.5, 0.35, AGENT).pixels


class GridMazeVector(TaskVector):
    task_class = GridMaze
