"""A sum tree in float64 whose eight siblings share a cache line.

`sums` holds the levels one after another, leaves first; `levels` has where each starts. A parent is always
rebuilt from its children, so no error builds up and the tree is a pure function of its leaves.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from relive.core.jit import inline, intrinsic, kernel
from relive.core.nested import Array
from relive.replay.kernels.memory import at, prefetch_row, row_address
from relive.replay.kernels.random import uniform

FAN_OUT = 8
_SHIFT = 3


@intrinsic
def _pick_sibling(_: Any, address: Any, point: Any) -> Any:
    """Return which of the eight sums at `address` holds `point`, and how far into it the point lies.

    It is the last one with any mass that starts no later, so rounding can never choose an empty one.
    Vector instructions do this without a branch, which could not be predicted.
    """
    result = types.Tuple((types.int64, types.float64))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, lanes = ir.VectorType(ir.DoubleType(), FAN_OUT), ir.VectorType(ir.IntType(32), FAN_OUT)
        zeros = vector([0.0] * FAN_OUT)

        def shifted(values: Any, places: int) -> Any:
            return builder.shuffle_vector(zeros, values, lanes([*range(FAN_OUT - places, 2 * FAN_OUT - places)]))

        masses = builder.load(builder.inttoptr(args[0], vector.as_pointer()), align=8)
        starts = shifted(masses, 1)
        for places in (1, 2, 4):
            starts = builder.fadd(starts, shifted(starts, places))
        points = builder.insert_element(zeros, args[1], ir.IntType(32)(0))
        points = builder.shuffle_vector(points, zeros, lanes([0] * FAN_OUT))
        fits = builder.and_(builder.fcmp_ordered("<=", starts, points), builder.fcmp_ordered(">", masses, zeros))
        word = ir.IntType(64)
        bits = builder.or_(builder.zext(builder.bitcast(fits, ir.IntType(FAN_OUT)), word), word(1))
        child = builder.sub(word(63), builder.ctlz(bits, ir.IntType(1)(1)))
        rest = builder.fsub(args[1], builder.extract_element(starts, child))
        return context.make_tuple(builder, result, [child, rest])

    return result(types.int64, types.float64), generate


@inline
def _sum_of_siblings(sums: Array, first: int) -> float:
    left = (at(sums, first) + at(sums, first + 1)) + (at(sums, first + 2) + at(sums, first + 3))
    right = (at(sums, first + 4) + at(sums, first + 5)) + (at(sums, first + 6) + at(sums, first + 7))
    return left + right


@kernel
def rebuild_above_range(sums: Array, levels: Array, begin: int, end: int) -> None:
    """Rebuild every sum above the leaves from `begin` to `end` - 1."""
    last = end - 1
    for level in range(len(levels) - 1):
        begin, last = begin >> _SHIFT, last >> _SHIFT
        for node in range(begin, last + 1):
            sums[levels[level + 1] + node] = _sum_of_siblings(sums, levels[level] + node * FAN_OUT)


@kernel
def rebuild_above(sums: Array, levels: Array, nodes: Array) -> None:
    """Rebuild every sum above the leaves `nodes` [N], which is overwritten."""
    count = len(nodes)
    for level in range(len(levels) - 1):
        children, parents = levels[level], levels[level + 1]
        distinct, previous = 0, -1
        for row in range(count):
            node = nodes[row] >> _SHIFT
            sums[np.uint64(parents + node)] = _sum_of_siblings(sums, children + node * FAN_OUT)
            # A stratified batch is in order, so near the root most of its paths have merged.
            nodes[np.uint64(distinct)] = node
            distinct += node != previous
            previous = node
        count = distinct


@kernel
def draw_leaves(sums: Array, levels: Array, rng: Array, nodes: Array, masses: Array) -> None:
    """Draw one leaf from each of N equal shares of a positive total, into `nodes` and `masses` [N]."""
    share = sums[levels[-1]] / len(nodes)
    points = masses
    for row in range(len(nodes)):
        points[row] = (row + uniform(rng)) * share
        nodes[row] = 0
    for level in range(len(levels) - 2, -1, -1):
        start, start_below = levels[level], levels[max(level - 1, 0)]
        for row in range(len(nodes)):
            first = nodes[row] * FAN_OUT
            child, points[row] = _pick_sibling(row_address(sums, start + first), points[row])
            nodes[row] = first + child
            if level:
                prefetch_row(sums, start_below + nodes[row] * FAN_OUT)
    for row in range(len(nodes)):
        masses[row] = at(sums, nodes[row])
