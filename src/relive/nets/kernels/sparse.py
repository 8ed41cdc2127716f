"""Matrix products that skip the zeros of their left factor, which BLAS cannot do.

Half or more of a ReLU layer's outputs are zero, and so are their gradients. The right factor is taken one
square tile at a time, which stays in the first-level cache while every row on the left passes by.
"""

import numpy as np

from relive.core.jit import inline, kernel
from relive.core.nested import Array
from relive.nets.kernels.vectors import BLOCK, WIDTH, add_lines, copy_line, nonzero_bits, transpose_block

_LINE_BYTES = 4 * WIDTH
SCRATCH_SHAPE = (WIDTH + 1, WIDTH)
"""A tile, and a line of zeros."""


@inline
def _address(matrix: Array, row: int, column: int) -> int:
    return np.int64(matrix.ctypes.data) + row * matrix.strides[0] + 4 * column  # type: ignore[return-value]


@kernel
def transpose(source: Array, target: Array) -> None:
    """Fill `target` [N, M] from `source` [M, N], where N is a multiple of `BLOCK`."""
    rows, columns = source.shape
    whole = rows - rows % BLOCK
    for column in range(0, columns, BLOCK):
        for row in range(0, whole, BLOCK):
            transpose_block(_address(target, column, row), 4 * rows, _address(source, row, column), 4 * columns)
    for row in range(whole, rows):
        for column in range(columns):
            target[column, row] = source[row, column]


@inline
def _find_nonzeros(left: Array, begin: int, bits: Array) -> int:
    """Fill `bits` [M] for the line of each row from column `begin` on, and return their union."""
    union, count = 0, left.shape[1] - begin
    for row in range(len(left)):
        if count >= WIDTH:
            bits[row] = nonzero_bits(_address(left, row, begin))
        else:
            bits[row] = 0
            for column in range(count):
                bits[row] |= np.int64(left[row, begin + column] != 0) << column
        union |= bits[row]
    return union


@inline
def _load_tile(tile: int, right: Array, is_transposed: bool, begin: int, first_column: int, needed: int) -> None:
    if is_transposed:
        for column in range(0, WIDTH, BLOCK):
            for line in range(0, WIDTH, BLOCK):
                if needed >> line & (1 << BLOCK) - 1:
                    source = _address(right, first_column + column, begin + line)
                    transpose_block(tile + line * _LINE_BYTES + 4 * column, _LINE_BYTES, source, right.strides[0])
    else:
        for line in range(WIDTH):
            if needed >> line & 1:
                copy_line(tile + line * _LINE_BYTES, _address(right, begin + line, first_column))


@kernel
def multiply(left: Array, right: Array, is_transposed: bool, output: Array, bits: Array, scratch: Array) -> None:
    """Set `output` [M, N] to `left` [M, K] times `right` [K, N], or times the transpose of `right` [N, K].

    K is not 0. N is a multiple of `WIDTH`, and so is K if `right` is transposed.
    `bits` is int64 [M] or longer, and `scratch` [SCRATCH_SHAPE] was all zeros before its first use.
    """
    tile, zeros = _address(scratch, 0, 0), _address(scratch, WIDTH, 0)
    for begin in range(0, left.shape[1], WIDTH):
        needed = _find_nonzeros(left, begin, bits)
        for column in range(0, output.shape[1], WIDTH):
            _load_tile(tile, right, is_transposed, begin, column, needed)
            for row in range(len(left)):
                target = _address(output, row, column)
                add_lines(target, target if begin else zeros, _address(left, row, begin), tile, bits[row])
