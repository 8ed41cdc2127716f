"""Streams a store's steps into a snapshot and back, a few megabytes at a time."""

import numpy as np

from relive.core.nested import Array
from relive.replay.kernels import transfer
from relive.replay.kernels.tables import NONE, OPEN, SLOT_WHOLE, TERMINATED
from relive.replay.snapshots.file import Reader, Writer
from relive.replay.storage.store import Store

_CHUNK_BYTES = 2**23
_BOOKKEEPING_BYTES = 200


def chunk_steps(store: Store) -> int:
    """Allow for the worst case, in which every step brings two whole observations."""
    step_bytes = 3 * store.obs_layout.row_bytes + store.payload_layout.row_bytes + _BOOKKEEPING_BYTES
    return max(1, _CHUNK_BYTES // step_bytes)


def write_chunk(writer: Writer, store: Store, positions: Array) -> None:
    """Write the steps at `positions` [M]. Those of an episode must come in order."""
    tables = store.tables
    slots, numbers, times = store.locate(positions)
    episodes = tables.episodes[numbers]
    entries = tables.index[episodes["start"] + times]
    starts, is_open = times == episodes["first"], episodes["state"] == OPEN
    is_whole = tables.slots[slots, SLOT_WHOLE] != NONE if store.obs_layout.is_stacked else np.zeros_like(starts)
    ends = (times + 1 == episodes["length"]) & ~is_open
    flags = (
        transfer.STARTS * starts
        + transfer.IS_WHOLE * is_whole
        + transfer.ENDS * ends
        + transfer.TERMINATES * (ends & (episodes["state"] == TERMINATED))
    )
    rows, later = np.nonzero(np.stack([starts, is_whole], axis=1))
    wholes = np.empty((len(rows), store.obs_layout.row_bytes), np.uint8)
    transfer.export_wholes(tables, store.obs_layout.table, numbers[rows], times[rows] + later, wholes)
    header_bytes = int(tables.counters["header_bytes"][0])
    for array in (
        # A finished episode gets a stream of its own, since its env may have begun others.
        np.where(is_open, episodes["stream"], -2 - numbers),
        flags.astype(np.uint8),
        entries["reward"],
        entries["bonus"],
        tables.frames[slots],
        tables.slots[slots].view(np.uint8)[:, header_bytes:][:, : store.payload_layout.row_bytes],
        wholes,
    ):
        writer.array(array)


def read_chunk(reader: Reader, store: Store, count: int) -> None:
    streams, flags = reader.array(np.int64, count), reader.array(np.uint8, count)
    rewards, bonuses = reader.array(np.float32, count), reader.array(np.float32, count)
    frames = reader.array(np.uint8, count, store.obs_layout.frame_bytes)
    payloads = reader.array(np.uint8, count, store.payload_layout.row_bytes)
    whole_count = np.count_nonzero(flags & transfer.STARTS) + np.count_nonzero(flags & transfer.IS_WHOLE)
    wholes = reader.array(np.uint8, int(whole_count), store.obs_layout.row_bytes)
    chunk, done = (streams, flags, rewards, bonuses, frames, payloads, wholes), 0
    while (done := transfer.import_steps(store.tables, store.ledger, store.obs_layout.table, *chunk, done)) < count:
        if done == transfer.INCONSISTENT:
            raise reader.damaged("its steps do not form episodes")
        store.make_room()
