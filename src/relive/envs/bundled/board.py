"""What the bundled board games share: two players, whose stones lie on a grid."""

from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from relive.core.nested import Array
from relive.envs.bundled.drawing import AGENT, OTHER, Canvas
from relive.envs.compiled import CompiledGame

NO_REWARD = (0.0, 0.0)
WINS = ((1.0, -1.0), (-1.0, 1.0))
"""The rewards, by winner."""
_FREE = (215, 215, 215)


class BoardGame(CompiledGame):
    """The observation is [rows, columns, 2]: the stones of the player to move, then the other's."""

    metadata = {"render_fps": 2}  # noqa: RUF012

    def __init__(self, rows: int, columns: int, moves: int, render_mode: str | None) -> None:
        super().__init__(render_mode)
        self.observation_space = spaces.Box(0, 1, (rows, columns, 2), np.int8)
        self.action_space = spaces.Discrete(moves)
        self.stones = np.zeros((rows, columns, 2), np.int8)

    def observe(self) -> Array:
        return self.stones[:, :, :: 1 - 2 * self.player]

    def is_free(self, row: int, column: int) -> bool:
        return not (self.stones[row, column, 0] or self.stones[row, column, 1])

    def holds(self, player: int, row: int, column: int) -> bool:
        rows, columns, _ = self.stones.shape
        return 0 <= row < rows and 0 <= column < columns and self.stones[row, column, player] == 1

    def run_length(self, player: int, row: int, column: int, down: int, right: int) -> int:
        """Count a player's stones that follow a cell in one direction, without a gap."""
        length = 0
        while self.holds(player, row + (length + 1) * down, column + (length + 1) * right):
            length += 1
        return length

    def draw(self) -> Array:
        canvas = Canvas(np.zeros(self.stones.shape[:2], bool))
        for row, column in np.ndindex(self.stones.shape[:2]):
            first, second = self.stones[row, column]
            canvas.disc((row + 0.5, column + 0.5), 0.42, AGENT if first else OTHER if second else _FREE)
        return canvas.pixels


def square_symmetries(observation: Array, moves: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the eight images of a square board. `moves` has one for each cell, and then any that need no cell."""
    side = len(observation)
    cells, others = moves[: side * side].reshape(side, side), moves[side * side :]
    for turns in range(4):
        for step in (1, -1):
            yield np.rot90(observation, turns)[::step], np.append(np.rot90(cells, turns)[::step], others)
