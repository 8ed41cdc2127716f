"""Tic-tac-toe and Connect Four, with the observations and moves of PettingZoo's."""

from collections.abc import Iterator

import numpy as np

from relive.core.nested import Array
from relive.envs.bundled.board import NO_REWARD, WINS, BoardGame, square_symmetries

_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))


class LineGame(BoardGame):
    """The first player to have `goal` stones in a line wins. A full board is a draw."""

    goal = 0

    def __init__(self, rows: int, columns: int, moves: int, render_mode: str | None) -> None:
        super().__init__(rows, columns, moves, render_mode)
        self.free_cells = 0
        self.legal = np.ones(moves, bool)

    def start(self) -> None:
        self.stones[:] = 0
        self.legal[:] = True
        self.free_cells = self.stones.size // 2
        self.player = 0

    def mask(self) -> Array:
        return self.legal

    def place(self, row: int, column: int) -> tuple[tuple[float, float], bool]:
        mover = self.player
        self.stones[row, column, mover] = 1
        self.free_cells -= 1
        self.player = 1 - mover
        for down, right in _DIRECTIONS:
            ahead = self.run_length(mover, row, column, down, right)
            behind = self.run_length(mover, row, column, -down, -right)
            if behind + 1 + ahead >= self.goal:
                return WINS[mover], True
        return NO_REWARD, self.free_cells == 0


class TicTacToe(LineGame):
    """A move is a cell, counted row by row."""

    goal = 3

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(3, 3, 9, render_mode)

    def advance(self, action: int) -> tuple[tuple[float, float], bool]:
        self.legal[action] = False
        return self.place(action // 3, action % 3)

    def symmetries(self, observation: Array, moves: Array) -> Iterator[tuple[Array, Array]]:
        return square_symmetries(observation, moves)


class ConnectFour(LineGame):
    """A move is a column. Row 0 is the top."""

    goal = 4

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(6, 7, 7, render_mode)

    def advance(self, action: int) -> tuple[tuple[float, float], bool]:
        row = 5
        while row > 0 and not self.is_free(row, action):
            row -= 1
        self.legal[action] = row > 0
        return self.place(row, action)

    def symmetries(self, observation: Array, moves: Array) -> Iterator[tuple[Array, Array]]:
        yield observation[:, ::-1], moves[::-1]
