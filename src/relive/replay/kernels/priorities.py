"""Priorities over a ring, where id i lies in slot i % capacity. A mass is priority**alpha."""

import numpy as np

from relive.core.jit import HotKernel, kernel
from relive.core.nested import Array
from relive.replay.kernels.memory import prefetch_row
from relive.replay.kernels.tree import draw_leaves, rebuild_above, rebuild_above_range

REFUSED = -1.0


@kernel
def importance_weights(chances: Array, beta: float, weight: Array) -> None:
    """Fill `weight` [B] with chance**-beta over the largest; what is never drawn gets 1.

    `chances` [B] need only be proportional to the probabilities.
    """
    least = np.inf
    for row in range(len(chances)):
        if 0.0 < chances[row] < least:
            least = chances[row]
    for row in range(len(chances)):
        ratio = least / chances[row] if chances[row] > 0.0 else 1.0
        # Single precision is twice as fast, but its range ends.
        weight[row] = np.float32(ratio) ** np.float32(beta) if ratio > 1e-30 else ratio**beta


@HotKernel
def draw_proportional(
    sums: Array,
    levels: Array,
    rng: Array,
    oldest: int,
    capacity: int,
    beta: float,
    ids: Array,
    scratch: Array,
    weight: Array,
) -> None:
    """Fill `ids` and `weight` [B]; `scratch` is float64 [B]."""
    draw_leaves(sums, levels, rng, ids, scratch)
    oldest_slot = oldest % capacity
    for row in range(len(ids)):
        ids[row] += oldest - oldest_slot + (capacity if ids[row] < oldest_slot else 0)
    importance_weights(scratch, beta, weight)


@HotKernel
def fill_proportional(
    sums: Array, levels: Array, priorities: Array, begin: int, end: int, priority: float, alpha: float
) -> None:
    """Give the slots from `begin` to `end` - 1 one priority."""
    mass = priority**alpha
    for slot in range(begin, end):
        priorities[slot] = priority
        sums[slot] = mass
    rebuild_above_range(sums, levels, begin, end)


@HotKernel
def set_masses(sums: Array, levels: Array, priorities: Array, slots: Array, alpha: float) -> None:
    """Bring the tree in line with the priorities of `slots` [N], which is overwritten."""
    for row in range(len(slots)):
        prefetch_row(sums, slots[row])
    for row in range(len(slots)):
        sums[slots[row]] = priorities[slots[row]] ** alpha
    rebuild_above(sums, levels, slots)


@HotKernel
def set_priorities(
    priorities: Array, ids: Array, errors: Array, oldest: int, added: int, eps: float, limit: float
) -> tuple[int, float]:
    """Set the priority of each id still held; return how many those are, and their largest priority.

    `ids` [N] is overwritten with their slots. An id not yet added, or an error [N] that is NaN or too
    large, changes nothing and gives REFUSED as the largest.
    """
    valid = True
    for row in range(len(ids)):
        valid &= (ids[row] >= 0) & (ids[row] < added) & (abs(errors[row]) + eps <= limit)
    if not valid:
        return 0, REFUSED
    held = 0
    for row in range(len(ids)):
        if ids[row] >= oldest:
            ids[held] = np.uint64(ids[row]) % np.uint64(len(priorities))
            errors[held] = errors[row]
            prefetch_row(priorities, ids[held])
            held += 1
    for row in range(held):
        priorities[ids[row]] = abs(errors[row]) + eps
    largest = 0.0
    for row in range(held):
        largest = max(largest, priorities[ids[row]])
    return held, largest


@kernel
def merge_ranks(order: Array, ranked: Array, is_moved: Array, moved: Array, moved_priorities: Array) -> None:
    """Put `moved` [M], highest priority first, at their ranks in `order` [size], ahead of their equals.

    `ranked` [size] has the priority of each entry of `order`. `is_moved`, by slot, is cleared.
    """
    kept = 0
    for rank in range(len(order)):
        slot = order[rank]
        order[kept], ranked[kept] = slot, ranked[rank]
        kept += not is_moved[slot]
    for position in range(len(moved) - 1, -1, -1):
        while kept > 0 and ranked[kept - 1] <= moved_priorities[position]:
            order[kept + position], ranked[kept + position] = order[kept - 1], ranked[kept - 1]
            kept -= 1
        order[kept + position], ranked[kept + position] = moved[position], moved_priorities[position]
        is_moved[moved[position]] = False
