"""The three matrix products of a linear map, for the small matrices on which BLAS is mostly overhead.

Half or more of a ReLU layer's outputs are zero, and so are their gradients. `multiply` notices, and skips them.
The way depends on shapes and values, never on timing, so a seed repeats.
"""

from relive.core.addresses import matrix, vector
from relive.core.jit import Callback, inline
from relive.nets.fused.kernels.vectors import (
    BLOCK,
    TILE_COLUMNS,
    TILE_ROWS,
    WIDTH,
    add_lines,
    copy_block,
    count_bits,
    dot_products,
    multiply_narrow_tile,
    multiply_tile,
    nonzero_bits,
    transpose_block,
)

FORWARD, TO_INPUT, TO_WEIGHT = range(3)
"""What `multiply` does to `c` [M, N]:

    FORWARD    c = a [M, K] @ b [N, K].T + bias [N]
    TO_INPUT   c = a [M, K] @ b [K, N]
    TO_WEIGHT  c += a [K, M].T @ b [K, N]
"""
_ROWS, _DEPTH = 384, 256
"""How much of `a` is worked on at once, which keeps it in the second-level cache."""
_LINE_BYTES = 4 * WIDTH
# Where the parts of the scratch memory start: a line of zeros, a part of `c`, of `b` and of `a`.
_EDGE, _PANEL = _LINE_BYTES, 8 * _LINE_BYTES
_LEFT = _PANEL + 4 * max(_DEPTH * TILE_COLUMNS, WIDTH * WIDTH)
SCRATCH_FLOATS = _LEFT // 4 + _ROWS * WIDTH


@inline
def _copy(target: int, target_stride: int, source: int, source_stride: int, rows: int, columns: int) -> None:
    """Copy [rows, columns]. Strides are the bytes between rows."""
    whole = columns - columns % BLOCK
    for row in range(rows):
        to, of = target + row * target_stride, source + row * source_stride
        for column in range(0, whole, BLOCK):
            copy_block(to + 4 * column, of + 4 * column)
        for column in range(whole, columns):
            vector(to, columns)[column] = vector(of, columns)[column]


@inline
def _pack(target: int, width: int, source: int, stride: int, rows: int, columns: int, transposes: bool) -> None:
    """Fill [rows, width] from [rows, columns], or from the transpose of [columns, rows], padded with zeros."""
    packed = matrix(target, rows, width)
    if columns < width:
        padded = vector(target, rows * width)
        for index in range(rows * width):
            padded[index] = 0
    if not transposes:
        _copy(target, 4 * width, source, stride, rows, columns)
        return
    whole_rows, whole_columns = rows - rows % BLOCK, columns - columns % BLOCK
    for column in range(0, whole_columns, BLOCK):
        for row in range(0, whole_rows, BLOCK):
            transpose_block(target + 4 * (row * width + column), 4 * width, source + column * stride + 4 * row, stride)
    for column in range(0 if whole_rows < rows else whole_columns, columns):
        line = vector(source + column * stride, rows)
        for row in range(whole_rows if column < whole_columns else 0, rows):
            packed[row, column] = line[row]


@inline
def _multiply_by_dots(c: int, a: int, b: int, m: int, n: int, k: int, bias: int, scratch: int) -> None:
    """FORWARD for a few rows or a few outputs, where transposing `b` would cost more than it saves."""
    result, sums = vector(c, m * n), vector(scratch + _EDGE, BLOCK)
    by_output = m <= n
    few, many, few_count, many_count = (a, b, m, n) if by_output else (b, a, n, m)
    lines, others = matrix(many, many_count, k), matrix(few, few_count, k)
    for first in range(0, many_count, BLOCK):
        count = min(BLOCK, many_count - first)
        for other in range(few_count):
            dot_products(scratch + _EDGE, few + 4 * k * other, many + 4 * k * first, 4 * k, count, k // BLOCK)
            for column in range(k - k % BLOCK, k):
                for line in range(count):
                    sums[line] += others[other, column] * lines[first + line, column]
            for line in range(count):
                row, output = (other, first + line) if by_output else (first + line, other)
                result[row * n + output] = sums[line] + vector(bias, n)[output] if bias else sums[line]


@inline
def _multiply_few_inputs(c: int, a: int, b: int, m: int, n: int, k: int, scratch: int) -> None:
    """TO_WEIGHT for a layer with fewer inputs than a register holds, by lines of the transposed result."""
    result, x = matrix(c, m, n), matrix(b, k, n)
    factors, sums = vector(scratch + _LEFT, WIDTH), vector(scratch + _EDGE, WIDTH)
    for first in range(0, m, WIDTH):
        for column in range(n):
            for begin in range(0, k, WIDTH):
                depth = min(WIDTH, k - begin)
                for row in range(depth):
                    factors[row] = x[begin + row, column]
                bits = -1 if depth == WIDTH else (1 << depth) - 1
                start = scratch + _EDGE if begin else scratch
                add_lines(scratch + _EDGE, start, scratch + _LEFT, a + 4 * (begin * m + first), 4 * m, bits)
            for unit in range(WIDTH):
                result[first + unit, column] += sums[unit]


@inline
def _is_mostly_zeros(a: int, size: int) -> bool:
    """Judge by a few lines spread over the matrix."""
    nonzeros = 0
    for sample in range(8):
        nonzeros += count_bits(nonzero_bits(a + 4 * (sample * (size - WIDTH) // 7)))
    return nonzeros < 0.65 * 8 * WIDTH


@Callback
def multiply(form: int, c: int, a: int, b: int, m: int, n: int, k: int, bias: int, scratch: int) -> None:
    """Do the product that `form` names. `bias` may be 0, and `scratch` [SCRATCH_FLOATS] starts as zeros."""
    if form == FORWARD and (m < BLOCK or n <= BLOCK // 2):
        _multiply_by_dots(c, a, b, m, n, k, bias, scratch)
        return
    if form == TO_WEIGHT and n < BLOCK and m % WIDTH == 0:
        _multiply_few_inputs(c, a, b, m, n, k, scratch)
        return
    # Lines also suit a product that is too thin to fill a tile.
    is_shallow = k < BLOCK and form != TO_WEIGHT
    skips = n % WIDTH == 0 and (is_shallow or m < TILE_ROWS or (k >= 2 * BLOCK and _is_mostly_zeros(a, m * k)))
    step = WIDTH if skips else _DEPTH
    width = WIDTH if skips else BLOCK if n <= BLOCK else TILE_COLUMNS
    a_row, a_column = (4, 4 * m) if form == TO_WEIGHT else (4 * k, 4)
    b_row, b_column = (4, 4 * k) if form == FORWARD else (4 * n, 4)
    for top in range(0, m, _ROWS):
        rows = min(_ROWS, m - top)
        for begin in range(0, k, step):
            depth = min(step, k - begin)
            left, left_row = a + top * a_row + begin * a_column, a_row
            if skips and (form == TO_WEIGHT or depth < WIDTH) and not is_shallow:
                _pack(scratch + _LEFT, WIDTH, left, max(a_row, a_column), rows, depth, form == TO_WEIGHT)
                left, left_row = scratch + _LEFT, _LINE_BYTES
            for column in range(0, n, width):
                columns = min(width, n - column)
                right, right_row = b + begin * b_row + column * b_column, b_row
                # A packed panel stays in the first-level cache while every row passes by.
                is_packed = b_row == 4 * width and right % (4 * BLOCK) == 0
                if form == FORWARD or columns < width or (rows > 2 * TILE_ROWS and not is_packed):
                    _pack(scratch + _PANEL, width, right, max(b_row, b_column), depth, columns, form == FORWARD)
                    right, right_row = scratch + _PANEL, 4 * width
                target = c + 4 * (top * n + column)
                start, start_row = (bias + 4 * column if bias else scratch), 0
                if begin or form == TO_WEIGHT:
                    start, start_row = target, 4 * n
                if skips:
                    for row in range(rows):
                        line = left + row * left_row
                        bits = (1 << depth) - 1 if is_shallow else nonzero_bits(line)
                        add_lines(target + 4 * n * row, start + start_row * row, line, right, right_row, bits)
                    continue
                for row in range(0, rows, TILE_ROWS):
                    count = min(TILE_ROWS, rows - row)
                    to, of = (target + 4 * n * row, 4 * n), (start + start_row * row, start_row)
                    if columns < width:
                        _copy(scratch + _EDGE, 4 * width, of[0], of[1], count, columns)
                        to = of = (scratch + _EDGE, 4 * width)
                    factors = (left + row * left_row, left_row, a_column)
                    if width == BLOCK:
                        multiply_narrow_tile(to, of, factors, (right, right_row), count, depth)
                    else:
                        multiply_tile(to, of, factors, (right, right_row), count, depth)
                    if columns < width:
                        _copy(target + 4 * n * row, 4 * n, scratch + _EDGE, 4 * width, count, columns)
