"""The board as numbers that keep its width: a row for each column. It is geometry only, with no physics.

Each row measures sideways distances toward its nearer wall. So a mirrored board gives the same rows in
reverse order, and a network that shares weights across rows plays both alike.
"""

import math
from functools import cache

import numpy as np

from relive.core.jit import inline, kernel
from relive.core.nested import Array
from relive.envs.suika.rules import DROPPED_KINDS, FLOOR, KIND, KINDS, RADII, WIDTH, X, Y

MAX_LISTED = 96
POSITION, HEIGHT, TOP_FRUIT, LANDING, ABOVE_LOWEST, WALL = range(6)
NEAREST, NEAREST_SIZE, NEAREST_COUNT = 6, 10, 3
"""Where the fruits nearest to the landing place begin in a row; the first is the one that is hit."""
CLOSENESS, ACROSS, DOWN, SIZE, IS_SMALLER, IS_EQUAL, IS_ONE_LARGER, IS_NEXT, TWIN, PARENT = range(NEAREST_SIZE)
_BY_KIND, _KINDS_AHEAD = NEAREST + NEAREST_COUNT * NEAREST_SIZE, 4
ROW_SIZE = _BY_KIND + 3 * _KINDS_AHEAD
SUMMARY_SIZE = 2 * DROPPED_KINDS + KINDS + 2
LIMIT = 4.0
_REACH = 40.0
"""The gap at which closeness has fallen to 1/e."""


def column_positions(count: int) -> Array:
    """Return each column's place in [0, 1], [count]."""
    return np.linspace(0, 1, count)


def drop_x(position: Array | float, kind: int) -> Array:
    """0 and 1 touch the walls, whatever the fruit."""
    return RADII[kind] + np.multiply(position, WIDTH - 2 * RADII[kind])


def describe(board: Array, current: int, following: int, columns: int) -> dict[str, Array]:
    """Return `columns` [columns, ROW_SIZE], `summary` [SUMMARY_SIZE] and `fruits` [MAX_LISTED, 3]."""
    kinds = board[:, KIND].astype(np.int64)
    rows = np.zeros((columns, ROW_SIZE), np.float32)
    fruits = np.zeros((MAX_LISTED, 3), np.float32)
    summary = np.zeros(SUMMARY_SIZE, np.float32)
    _fill_rows(board, kinds, current, following, _column_xs(columns, current), np.empty((3, len(board))), rows)
    _fill_rest(board, kinds, current, following, rows, fruits, summary)
    parts = {"columns": rows, "fruits": fruits, "summary": summary}
    return {key: part.astype(np.float16) for key, part in parts.items()}


@cache
def _column_xs(columns: int, kind: int) -> Array:
    return drop_x(column_positions(columns), kind)


@inline
def _first_contact(board: Array, kinds: Array, x: float, radius: float) -> tuple[float, int]:
    """Return the y at which a disc falling along x first touches, and the fruit that it touches, or -1."""
    y, hit = FLOOR - radius, -1
    for fruit in range(len(board)):
        room = (radius + RADII[kinds[fruit]]) ** 2 - (board[fruit, X] - x) ** 2
        if room > 0 and board[fruit, Y] - math.sqrt(room) < y:
            y, hit = board[fruit, Y] - math.sqrt(room), fruit
    return y, hit


@inline
def _closeness(board: Array, kinds: Array, fruit: int, x: float, y: float, radius: float) -> float:
    gap = math.hypot(board[fruit, X] - x, board[fruit, Y] - y) - radius - RADII[kinds[fruit]]
    return math.exp(-max(gap, 0.0) / _REACH)


@inline
def _relate(board: Array, kinds: Array, twin: Array, parent: Array) -> None:
    """Note how close each fruit is to an equal one, and to one of the next size."""
    for fruit in range(len(board)):
        twin[fruit] = parent[fruit] = 0.0
        for other in range(len(board)):
            if other != fruit and 0 <= kinds[other] - kinds[fruit] <= 1:
                best = twin if kinds[other] == kinds[fruit] else parent
                near = _closeness(board, kinds, other, board[fruit, X], board[fruit, Y], RADII[kinds[fruit]])
                best[fruit] = max(best[fruit], near)


@kernel
def _fill_rows(
    board: Array, kinds: Array, current: int, following: int, xs: Array, scratch: Array, rows: Array
) -> None:
    radius, near, twin, parent = RADII[current], scratch[0], scratch[1], scratch[2]
    _relate(board, kinds, twin, parent)
    for column in range(len(xs)):
        x, row = xs[column], rows[column]
        outward = 1.0 if 2 * column >= len(xs) else -1.0
        surface, top = _first_contact(board, kinds, x, 0.0)
        y, _ = _first_contact(board, kinds, x, radius)
        row[POSITION], row[WALL] = abs(2 * x / WIDTH - 1), math.exp((radius - min(x, WIDTH - x)) / _REACH)
        row[HEIGHT], row[LANDING] = 1 - surface / FLOOR, 1 - y / FLOOR
        row[TOP_FRUIT] = (kinds[top] + 1) / KINDS if top >= 0 else 0.0
        for fruit in range(len(board)):
            near[fruit] = _closeness(board, kinds, fruit, x, y, radius)
            at = _BY_KIND + 3 * (kinds[fruit] - current)
            if _BY_KIND <= at < ROW_SIZE and near[fruit] ** 0.5 > row[at]:
                row[at] = weight = near[fruit] ** 0.5
                row[at + 1] = weight * outward * (board[fruit, X] - x) / (radius + RADII[kinds[fruit]])
                row[at + 2] = weight * (board[fruit, Y] - y) / (radius + RADII[kinds[fruit]])
        for rank in range(min(NEAREST_COUNT, len(board))):
            best = 0
            for fruit in range(len(board)):
                best = fruit if near[fruit] > near[best] else best
            at, kind = NEAREST + rank * NEAREST_SIZE, kinds[best]
            distance = math.hypot(board[best, X] - x, board[best, Y] - y) + 1e-9
            row[at + CLOSENESS], row[at + SIZE] = near[best], (kind - current) / 5
            row[at + ACROSS] = outward * (board[best, X] - x) / distance
            row[at + DOWN] = (board[best, Y] - y) / distance
            row[at + IS_SMALLER], row[at + IS_EQUAL] = near[best] * (kind < current), near[best] * (kind == current)
            row[at + IS_ONE_LARGER] = near[best] * (kind == current + 1)
            row[at + IS_NEXT] = near[best] * (kind == following)
            row[at + TWIN], row[at + PARENT] = twin[best], parent[best]
            near[best] = -1.0
    lowest = 2.0
    for column in range(len(xs)):
        lowest = min(lowest, rows[column, LANDING])
    for column in range(len(xs)):
        rows[column, ABOVE_LOWEST] = 4 * (rows[column, LANDING] - lowest)


@inline
def _clip(values: Array) -> None:
    for index in np.ndindex(values.shape):
        values[index] = min(max(values[index], -LIMIT), LIMIT)


@kernel
def _fill_rest(
    board: Array, kinds: Array, current: int, following: int, rows: Array, fruits: Array, summary: Array
) -> None:
    """Fill `fruits`, highest first, and `summary`. Then clip all three parts."""
    squares = 0.0
    for fruit in range(len(board)):
        summary[2 * DROPPED_KINDS + kinds[fruit]] += 0.25
        squares += RADII[kinds[fruit]] ** 2
        rank = 0
        for other in range(len(board)):
            rank += board[other, Y] < board[fruit, Y] or (board[other, Y] == board[fruit, Y] and other < fruit)
        if rank < MAX_LISTED:
            fruits[rank, 0] = board[fruit, X] / WIDTH
            fruits[rank, 1] = (FLOOR - board[fruit, Y]) / FLOOR
            fruits[rank, 2] = (kinds[fruit] + 1) / KINDS
    summary[current] = summary[DROPPED_KINDS + following] = 1
    summary[-2] = math.pi * squares / (WIDTH * FLOOR)
    for column in range(len(rows)):
        summary[-1] = max(summary[-1], rows[column, HEIGHT])
    _clip(rows)
    _clip(fruits)
    _clip(summary)
