"""A sum tree in float64 whose eight siblings share a cache line.

`sums` holds the levels one after another, leaves first; `levels` has where each starts. A parent is always
rebuilt from its children, so no error builds up and the tree is a pure function of its leaves.
"""

import numpy as np

from relive.core.jit import inline, kernel
from relive.core.nested import Array
from relive.replay.kernels.memory import prefetch_row
from relive.replay.kernels.random import uniform

FAN_OUT = 8
_SHIFT = 3


@inline
def _at(sums: Array, node: int) -> float:
    value: float = sums[np.uint64(node)]  # Unsigned, to skip the test for a negative index.
    return value


@inline
def _sum_of_siblings(sums: Array, first: int) -> float:
    left = (_at(sums, first) + _at(sums, first + 1)) + (_at(sums, first + 2) + _at(sums, first + 3))
    right = (_at(sums, first + 4) + _at(sums, first + 5)) + (_at(sums, first + 6) + _at(sums, first + 7))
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
            first, point = start + nodes[row] * FAN_OUT, points[row]
            child, running, passed = 0, 0.0, 0.0
            for sibling in range(FAN_OUT - 1):
                running += _at(sums, first + sibling)
                child += running <= point
                passed = running if running <= point else passed
            # Rounding can carry the point past the last sibling that has any mass.
            while _at(sums, first + child) == 0.0 and child > 0:
                child -= 1
                passed = -np.inf
            nodes[row] = first - start + child
            points[row] = point - passed
            if level:
                prefetch_row(sums, start_below + nodes[row] * FAN_OUT)
    for row in range(len(nodes)):
        masses[row] = _at(sums, nodes[row])
