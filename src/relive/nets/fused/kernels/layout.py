"""The layer that brings images from [height, width, channels] in memory back to torch's order."""

from relive.core.addresses import matrix, read
from relive.core.jit import Callback, inline
from relive.nets.fused.kernels.vectors import BLOCK, transpose_block


@inline
def _transpose_each(target: int, source: int, count: int, rows: int, columns: int) -> None:
    """Fill [count, columns, rows] from [count, rows, columns]."""
    for index in range(count):
        to, of = target + 4 * index * rows * columns, source + 4 * index * rows * columns
        if min(rows, columns) < BLOCK:
            for row in range(rows):
                for column in range(columns):
                    matrix(to, columns, rows)[column, row] = matrix(of, rows, columns)[row, column]
            continue
        for top in range(0, rows, BLOCK):
            for left in range(0, columns, BLOCK):
                # The last block overlaps the one before it.
                row, column = min(top, rows - BLOCK), min(left, columns - BLOCK)
                transpose_block(
                    to + 4 * (column * rows + row), 4 * rows, of + 4 * (row * columns + column), 4 * columns
                )


@Callback
def channels_first(record: int, rows: int) -> None:
    x, y, _, _, channels, cells = read(record, 6)
    _transpose_each(y, x, rows, cells, channels)


@Callback
def channels_first_backward(record: int, rows: int, gradients: int, wants_input: int) -> None:
    _, _, dx, dy, channels, cells = read(record, 6)
    _transpose_each(dx, dy, rows, channels, cells)
