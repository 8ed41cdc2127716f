"""Copying scattered rows into a batch.

Finding a row takes a chain of cache misses. Each link is followed for the whole batch in a pass of its own,
which prefetches for the next pass, so that the misses overlap.
"""

import numpy as np

from relive.core.jit import inline, kernel
from relive.core.nested import Array
from relive.replay.kernels.memory import (
    CACHE_LINE,
    copy_bytes,
    packed_address,
    prefetch,
    prefetch_row,
    row_address,
    zero_bytes,
)
from relive.replay.kernels.observations import visit_observation
from relive.replay.kernels.tables import NONE, SLOT_EPISODE, SLOT_TIME, Tables

_ROWS_AHEAD = 16
_PREFETCHED_BYTES = 4 * CACHE_LINE  # The hardware follows a longer row by itself.


@kernel
def locate(tables: Tables, positions: Array, slots: Array, numbers: Array, times: Array) -> None:
    """Fill in the slot, episode and time of steps named by ring id or by slot. All are int64 [B]."""
    for row in range(len(positions)):
        slots[row] = np.uint64(positions[row]) % np.uint64(len(tables.slots))
        prefetch_row(tables.slots, slots[row])
    for row in range(len(positions)):
        numbers[row] = tables.slots[slots[row], SLOT_EPISODE]
        times[row] = tables.slots[slots[row], SLOT_TIME]
        prefetch_row(tables.episodes, numbers[row])
    for row in range(len(positions)):
        episode = tables.episodes[numbers[row]]
        times[row] = episode.first + ((times[row] - episode.first) & 0xFFFFFFFF)
        prefetch_row(tables.index, episode.start + times[row] - 1)


@inline
def _copy_rows(leaves: Array, sources: Array, block: Array) -> None:
    """Copy each leaf from the rows at addresses `sources` [N]; address 0 gives zeros."""
    rows = len(sources)
    for position in range(len(leaves)):
        leaf = leaves[position]
        offset, size = leaf.offset, leaf.size
        span = min(size, _PREFETCHED_BYTES)
        for ahead in range(rows + _ROWS_AHEAD):
            if ahead < rows and sources[ahead]:
                start = sources[ahead] + offset
                for line in range(start - (start & (CACHE_LINE - 1)), start + span, CACHE_LINE):
                    prefetch(line)
            row = ahead - _ROWS_AHEAD
            if row < 0:
                continue
            if sources[row]:
                copy_bytes(packed_address(block, rows, row, leaf), sources[row] + offset, size)
            else:
                zero_bytes(packed_address(block, rows, row, leaf), size)


@kernel
def gather_observations(
    tables: Tables, leaves: Array, numbers: Array, times: Array, scratch: Array, block: Array
) -> None:
    """Fill a packed block with observation `times` [N] of episodes `numbers` [N]; time NONE gives zeros."""
    rows = len(times)
    if tables.counters[0].is_stacked:
        for row in range(rows):
            if times[row] != NONE:
                episode = tables.episodes[numbers[row]]
                visit_observation(tables, leaves, episode, times[row], block, rows, row, False)
                continue
            for position in range(len(leaves)):
                zero_bytes(packed_address(block, rows, row, leaves[position]), leaves[position].size)
        return
    for row in range(rows):
        episode, time = tables.episodes[numbers[row]], times[row]
        if time == NONE:
            scratch[row] = 0
        elif time == episode.first:
            scratch[row] = row_address(tables.wholes, episode.head)
        else:
            scratch[row] = row_address(tables.frames, tables.index[episode.start + time - 1].slot)
    _copy_rows(leaves, scratch, block)


@kernel
def gather_payloads(tables: Tables, leaves: Array, slots: Array, scratch: Array, block: Array) -> None:
    """Fill a packed block with the actions and extras of `slots` [N]; slot NONE gives zeros."""
    header_bytes = tables.counters[0].header_bytes
    for row in range(len(slots)):
        scratch[row] = 0 if slots[row] == NONE else row_address(tables.slots, slots[row]) + header_bytes
    _copy_rows(leaves, scratch, block)
