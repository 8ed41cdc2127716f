"""A maze of cells. Reaching a goal pays 1 and ends the episode; a map without one is only walked."""

import numpy as np
from gymnasium import spaces

from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.envs.bundled.drawing import AGENT, GOAL, Canvas
from relive.envs.bundled.maps import read_map
from relive.envs.compiled import CompiledEnv, vector_entry_point

_MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])


class GridMaze(CompiledEnv):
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
            self.all_observations = (2 * self.cells / (np.array(text.shape) - 1) - 1)[:, ::-1].astype(np.float32, "C")
            self.observation_space = spaces.Box(-1, 1, (2,), np.float32)
        for table in (self.cells, self.all_observations, self._successors, self._starts, self._is_goal):
            table.flags.writeable = False  # So that all envs share one.
        self.cell = 0

    def transition_matrix(self) -> Array:
        """Return the probabilities [cells, cells] of a walk by uniformly random actions."""
        matrix = np.zeros((len(self.cells),) * 2)
        np.add.at(matrix, (np.arange(len(matrix))[:, None], self._successors), 1 / len(_MOVES))
        return matrix

    def start(self) -> None:
        self.cell = self._starts[self.np_random.integers(0, len(self._starts))]

    def advance(self, action: int) -> tuple[float, bool]:
        self.cell = self._successors[self.cell, action]
        has_arrived = self._is_goal[self.cell]
        return 1.0 if has_arrived else 0.0, has_arrived

    def observe(self) -> Nested:
        return self.all_observations[self.cell]

    def draw(self) -> Array:
        canvas = Canvas(self.walls)
        for goal in self.cells[self._is_goal]:
            canvas.disc(goal + 0.5, 0.45, GOAL)
        return canvas.disc(self.cells[self.cell] + 0.5, 0.35, AGENT).pixels


GridMazeVector = vector_entry_point(GridMaze)
