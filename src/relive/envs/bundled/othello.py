"""Othello."""

from collections.abc import Iterator

import numpy as np

from relive.core.nested import Array
from relive.envs.bundled.board import NO_REWARD, WINS, BoardGame, square_symmetries

SIDE = 8
PASS = SIDE * SIDE
_DIRECTIONS = ((-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1))


class Othello(BoardGame):
    """A move is a cell, counted row by row, or 64 to pass when no cell is legal. Whoever ends with more stones wins."""

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(SIDE, SIDE, PASS + 1, render_mode)
        self.legal = np.zeros(PASS + 1, bool)

    def start(self) -> None:
        self.stones[:] = 0
        self.stones[3, 4, 0] = self.stones[4, 3, 0] = 1
        self.stones[3, 3, 1] = self.stones[4, 4, 1] = 1
        self.player = 0
        self.find_moves(0)

    def advance(self, action: int) -> tuple[tuple[float, float], bool]:
        mover = self.player
        if action != PASS:
            self.place(mover, action // SIDE, action % SIDE)
        self.player = 1 - mover
        if self.find_moves(self.player):
            return NO_REWARD, False
        if self.find_moves(mover):
            self.legal[:] = False
            self.legal[PASS] = True
            return NO_REWARD, False
        lead = self.stones[:, :, 0].sum() - self.stones[:, :, 1].sum()
        return NO_REWARD if lead == 0 else WINS[0 if lead > 0 else 1], True

    def mask(self) -> Array:
        return self.legal

    def symmetries(self, observation: Array, moves: Array) -> Iterator[tuple[Array, Array]]:
        return square_symmetries(observation, moves)

    def place(self, player: int, row: int, column: int) -> None:
        self.stones[row, column, player] = 1
        for down, right in _DIRECTIONS:
            for distance in range(1, self.captures(player, row, column, down, right) + 1):
                self.stones[row + distance * down, column + distance * right, player] = 1
                self.stones[row + distance * down, column + distance * right, 1 - player] = 0

    def captures(self, player: int, row: int, column: int, down: int, right: int) -> int:
        """Count the stones in one direction that a stone on this cell would turn over."""
        length = self.run_length(1 - player, row, column, down, right)
        is_closed = length > 0 and self.holds(player, row + (length + 1) * down, column + (length + 1) * right)
        return length if is_closed else 0

    def find_moves(self, player: int) -> bool:
        """Set `legal` to the cells that a player may take, and say whether there are any."""
        self.legal[:] = False
        for cell in range(PASS):
            if self.is_free(cell // SIDE, cell % SIDE):
                for down, right in _DIRECTIONS:
                    if self.captures(player, cell // SIDE, cell % SIDE, down, right):
                        self.legal[cell] = True
                        break
        return bool(self.legal.any())
