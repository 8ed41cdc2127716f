"""Putting one observation together from its frames, and taking one apart."""

from typing import Any

import numpy as np

from relive.core.jit import inline
from relive.core.nested import Array
from relive.replay.kernels.memory import copy_bytes, packed_address, row_address, same_bytes
from relive.replay.kernels.tables import NONE, SLOT_WHOLE, Tables


@inline
def _find_frame(tables: Tables, episode: Any, time: int, leaf: Any, whole: int) -> tuple[int, int]:
    """Return the address of the frame of `time`, and the whole row in which older ones lie, if known.

    Callers walk a stack from its newest frame back, passing that row on.
    """
    if whole == NONE:
        if time == episode.first:
            whole = episode.head
        else:
            slot = int(np.int64(tables.index[episode.start + time - 1].slot))
            if tables.counters[0].is_stacked:
                whole = tables.slots[slot, SLOT_WHOLE]
            if whole == NONE:
                return row_address(tables.frames, slot) + leaf.frame_offset, whole
    return row_address(tables.wholes, whole) + leaf.offset + time % leaf.depth * leaf.frame_size, whole


@inline
def visit_observation(
    tables: Tables, leaves: Array, episode: Any, time: int, block: Array, rows: int, row: int, compare: bool
) -> bool:
    """Copy observation `time` into a row of a packed block, or only say whether the row equals it."""
    for position in range(len(leaves)):
        leaf = leaves[position]
        target = packed_address(block, rows, row, leaf) + leaf.size
        whole = int(np.int64(NONE))
        for age in range(leaf.depth):
            source, whole = _find_frame(tables, episode, time - age, leaf, whole)
            target -= leaf.frame_size
            if not compare:
                copy_bytes(target, source, leaf.frame_size)
            elif not same_bytes(target, source, leaf.frame_size):
                return False
    return True


@inline
def store_whole(target: int, leaves: Array, time: int, block: Array, rows: int, row: int) -> None:
    """Copy a row of a packed block, as observation `time`, to the row of `wholes` at address `target`."""
    for position in range(len(leaves)):
        leaf = leaves[position]
        source = packed_address(block, rows, row, leaf)
        for frame in range(leaf.depth):
            place = leaf.offset + (time + 1 + frame) % leaf.depth * leaf.frame_size
            copy_bytes(target + place, source + frame * leaf.frame_size, leaf.frame_size)


@inline
def is_shift(leaves: Array, obs: Array, next_obs: Array, rows: int, row: int) -> bool:
    """Say whether each stack of `next_obs` is that of `obs` with the oldest frame dropped."""
    for position in range(len(leaves)):
        leaf = leaves[position]
        kept = packed_address(obs, rows, row, leaf) + leaf.frame_size
        if not same_bytes(kept, packed_address(next_obs, rows, row, leaf), leaf.size - leaf.frame_size):
            return False
    return True
