"""Finding scattered rows, and copying them into a batch.

Finding a row takes a chain of cache misses: slot, episode, index entry, frames. Each link is followed for
the whole batch in a short loop of its own, so that the processor has many misses under way at once.
"""

from typing import Any

import numpy as np

from relive.core.jit import BOUNDS_CHECKED, inline, kernel
from relive.core.nested import Array
from relive.replay.kernels.memory import (
    at,
    copy_bytes,
    packed_address,
    prefetch_bytes,
    prefetch_row,
    row_address,
    zero_bytes,
)
from relive.replay.kernels.observations import visit_observation
from relive.replay.kernels.tables import SLOT_EPISODE, SLOT_TIME, Tables

_ROWS_AHEAD = 32


@kernel
def locate(tables: Tables, positions: Array, slots: Array, numbers: Array, times: Array) -> None:
    """Fill in the slot, episode and time of steps named by ring id or by slot. All are int64 [B]."""
    capacity = len(tables.slots)
    # Held ids span less than two turns of the ring, so one division serves them all.
    base = max(0, tables.counters[0].added - capacity) // capacity * capacity * tables.counters[0].is_ring
    for row in range(len(positions)):
        slot = positions[row] - base
        slots[row] = slot - capacity * (slot >= capacity)
        prefetch_row(tables.slots, slots[row])
    for row in range(len(positions)):
        slot = np.uint64(slots[row])
        numbers[row], times[row] = tables.slots[slot, SLOT_EPISODE], tables.slots[slot, SLOT_TIME]
        prefetch_row(tables.episodes, numbers[row])
    for row in range(len(positions)):
        first = at(tables.episodes, numbers[row]).first
        times[row] = first + ((times[row] - first) & 0xFFFFFFFF)


@inline
def observation_address(tables: Tables, episode: Any, time: int) -> int:
    """Find observation `time` in a store without frame stacks."""
    if time == episode.first:
        return row_address(tables.wholes, episode.head)
    return row_address(tables.frames, at(tables.index, episode.start + time - 1).slot)


@inline
def payload_address(tables: Tables, slot: int) -> int:
    return row_address(tables.slots, slot) + tables.counters[0].header_bytes


@inline
def _copy_sized(target: int, sources: Array, offset: int, size: int) -> None:
    rows = len(sources)
    for row in range(rows):
        if size > 16:
            prefetch_bytes(at(sources, min(row + _ROWS_AHEAD, rows - 1)) + offset, size)
        copy_bytes(target + row * size, sources[row] + offset, size)


@kernel
def copy_rows(leaves: Array, sources: Array, block: Array, rows: int, first_row: int) -> None:
    """Copy the rows at addresses `sources` [N] into a packed block of `rows` rows, from `first_row` on."""
    if len(sources) == 0:
        return
    for position in range(len(leaves)):
        leaf = leaves[position]
        if BOUNDS_CHECKED:
            packed_address(block, rows, first_row + len(sources) - 1, leaf)
        target, size = packed_address(block, rows, first_row, leaf), leaf.size
        # With a constant size the loop is a few instructions long, so many more misses overlap.
        if size == 4:
            _copy_sized(target, sources, leaf.offset, 4)
        elif size == 8:
            _copy_sized(target, sources, leaf.offset, 8)
        elif size == 16:
            _copy_sized(target, sources, leaf.offset, 16)
        elif size == 32:
            _copy_sized(target, sources, leaf.offset, 32)
        elif size == 64:
            _copy_sized(target, sources, leaf.offset, 64)
        elif size == 128:
            _copy_sized(target, sources, leaf.offset, 128)
        else:
            _copy_sized(target, sources, leaf.offset, size)


@inline
def zero_rows(leaves: Array, block: Array, rows: int, begin: int, end: int) -> None:
    """Clear the rows from `begin` to `end` - 1 of a packed block."""
    if begin < end:
        for position in range(len(leaves)):
            leaf = leaves[position]
            zero_bytes(packed_address(block, rows, begin, leaf), (end - begin) * leaf.size)


@kernel
def gather_observations(tables: Tables, leaves: Array, numbers: Array, times: Array, block: Array) -> None:
    """Fill a packed block with observation `times` [N] of episodes `numbers` [N], stacked or not."""
    for row in range(len(times)):
        visit_observation(tables, leaves, tables.episodes[numbers[row]], times[row], block, len(times), row, False)


@kernel
def gather_payloads(tables: Tables, leaves: Array, slots: Array, scratch: Array, block: Array) -> None:
    """Fill a packed block with the actions and extras of `slots` [N]. `scratch` is int64 [N]."""
    for row in range(len(slots)):
        scratch[row] = payload_address(tables, slots[row])
    copy_rows(leaves, scratch, block, len(slots), 0)
