"""The arrays of a store.

Step t of an episode leads from observation t to observation t + 1. Its slot holds the action, the extras
and the newest frame of observation t + 1. The oldest observation that an episode still needs is its head,
a whole row in the side pool. So each observation is stored once, and an ending needs no special case.
"""

from typing import NamedTuple

import numpy as np

from relive.core.nested import Array


def _int64_record(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.int64) for name in names], align=True)


NONE = -1
"""No episode, slot or row."""

COUNTERS = _int64_record(
    "added",  # Steps ever written.
    "held",
    "is_ring",  # Otherwise slots come from `spare_slots`, and leave only with their whole episode.
    "max_length",  # An episode is cut when it reaches this.
    "is_stacked",
    "header_bytes",  # Where the payload starts in a row of `slots`.
    "usable_slots",  # On disk, only these have space reserved yet.
    "spare_slots",
    "spare_rows",
    "index_top",
    "free_episode",  # The start of a chain through `link`.
    "last_closed",  # Another, of episodes that the owner has yet to hear of. Unused in a ring.
)

EPISODE = _int64_record(
    "start",  # Step t is `index[start + t]`.
    "first",  # The oldest step not yet evicted.
    "length",  # Steps written, evicted ones included.
    "limit",  # The first step that has no place in `index` yet.
    "head",  # The row of `wholes` that holds observation `first`.
    "state",
    "stream",
    "link",  # The next episode in its hash bucket, or in a chain of `COUNTERS`.
)
FREE, OPEN, CUT, TERMINATED = range(4)

# An episode's entries are adjacent: a look-ahead is O(1), and an n-step sum reads a cache line or two.
ENTRY = np.dtype([("slot", np.int32), ("reward", np.float32), ("bonus", np.float32)], align=True)

LEAF = _int64_record(
    "size",  # Bytes.
    "depth",  # Frames in the stack; 1 if it is none.
    "frame_size",
    "offset",  # In a row of `wholes`, or in the payload.
    "frame_offset",  # In a row of `frames`.
    "packed",  # In a block that goes in or out, divided by the block's rows.
)

# The columns of `slots`. The time is modulo 2**32. Only a store with frame stacks has the third.
SLOT_EPISODE, SLOT_TIME, SLOT_WHOLE = range(3)


class Tables(NamedTuple):
    counters: Array
    """COUNTERS [1]."""
    slots: Array
    """int32 [capacity, words]: the columns above, then the payload of action and extras."""
    frames: Array
    """uint8 [capacity, bytes]."""
    wholes: Array
    """uint8 [rows, bytes]: heads, and stacks that are no shift. Frame t lies at place t % depth."""
    episodes: Array
    """EPISODE [episodes]."""
    index: Array  # type: ignore[assignment]
    """ENTRY [entries]."""


class Ledger(NamedTuple):
    """What only writers need."""

    buckets: Array
    """int32 [episodes]: open episodes by the hash of their stream."""
    spare_rows: Array
    """int32 [rows]: a stack of unused rows of `wholes`."""
    spare_slots: Array
    """int32 [capacity]: a stack of unused slots; empty in a ring."""
