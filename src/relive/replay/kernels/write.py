"""Adding steps."""

import numpy as np

from relive.core.jit import HotKernel, inline
from relive.core.nested import Array
from relive.replay.kernels.episodes import (
    append_step,
    close_episode,
    evict_step,
    find_open,
    has_room,
    open_episode,
    take_row,
)
from relive.replay.kernels.memory import copy_bytes, packed_address, row_address
from relive.replay.kernels.observations import is_shift, store_whole, visit_observation
from relive.replay.kernels.tables import CUT, FREE, NONE, SLOT_WHOLE, TERMINATED, Ledger, Tables

# The rows of `scalars`.
REWARD, BONUS, IS_TERMINATED, IS_TRUNCATED = range(4)
REFUSED = -1
LARGEST_REWARD = float(np.finfo(np.float32).max)


@inline
def _are_valid(scalars: Array) -> bool:
    valid = True
    for row in range(scalars.shape[1]):
        for amount in range(REWARD, BONUS + 1):
            valid &= abs(scalars[amount, row]) <= LARGEST_REWARD
        for flag in range(IS_TERMINATED, IS_TRUNCATED + 1):
            valid &= (scalars[flag, row] == 0) | (scalars[flag, row] == 1)
    return valid


@HotKernel
def write_steps(
    tables: Tables,
    ledger: Ledger,
    obs_leaves: Array,
    payload_leaves: Array,
    obs: Array,
    next_obs: Array,
    payload: Array,
    scalars: Array,
    streams: Array,
    begin: int,
) -> int:
    """Write rows from `begin` on, and return how far it got: to the end, unless a table must grow first.

    `obs`, `next_obs` and `payload` are packed blocks of N rows, `scalars` is float64 [4, N] and `streams`
    is int64 [N]. If a scalar is out of range, nothing is written and the result is REFUSED.
    """
    if begin == 0 and not _are_valid(scalars):
        return REFUSED
    counters, rows = tables.counters[0], len(streams)
    for row in range(begin, rows):
        number = find_open(tables.episodes, ledger.buckets, streams[row])
        if not has_room(tables, number):
            return row
        if counters.is_ring and counters.held == len(tables.slots):
            evict_step(tables, ledger, obs_leaves, counters.added % len(tables.slots))

        if number != NONE:
            episode = tables.episodes[number]
            if episode.state == FREE:
                number = NONE
            elif not visit_observation(tables, obs_leaves, episode, episode.length, obs, rows, row, True):
                close_episode(counters, tables.episodes, ledger.buckets, number, CUT)
                number = NONE
        if number == NONE:
            number = open_episode(tables, ledger, streams[row])
            head = row_address(tables.wholes, tables.episodes[number].head)
            store_whole(head, obs_leaves, tables.episodes[number].first, obs, rows, row)

        slot = append_step(tables, ledger, number, scalars[REWARD, row], scalars[BONUS, row])
        length = tables.episodes[number].length
        for position in range(len(obs_leaves)):
            leaf = obs_leaves[position]
            newest = packed_address(next_obs, rows, row, leaf) + leaf.size - leaf.frame_size
            copy_bytes(row_address(tables.frames, slot) + leaf.frame_offset, newest, leaf.frame_size)
        for position in range(len(payload_leaves)):
            leaf = payload_leaves[position]
            target = row_address(tables.slots, slot) + counters.header_bytes + leaf.offset
            copy_bytes(target, packed_address(payload, rows, row, leaf), leaf.size)
        if counters.is_stacked and not is_shift(obs_leaves, obs, next_obs, rows, row):
            whole = take_row(counters, ledger.spare_rows)
            tables.slots[slot, SLOT_WHOLE] = whole
            store_whole(row_address(tables.wholes, whole), obs_leaves, length, next_obs, rows, row)

        if scalars[IS_TERMINATED, row] or scalars[IS_TRUNCATED, row] or 0 < counters.max_length <= length:
            state = TERMINATED if scalars[IS_TERMINATED, row] else CUT
            close_episode(counters, tables.episodes, ledger.buckets, number, state)
    return rows
