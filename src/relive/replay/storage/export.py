"""Whole episodes, read back out of a buffer."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from relive.core.nested import Array, Nested
from relive.replay.buffers.common import StoredBuffer
from relive.replay.kernels.tables import FREE, TERMINATED


class Episode(NamedTuple):
    """`states` is [T + 1, ...] and the rest [T, ...]. Rewards are the env's own: unscaled, with no bonus."""

    states: Nested
    actions: Nested
    rewards: Array
    extras: Nested
    terminated: bool


def episodes_of(buffer: StoredBuffer) -> Iterator[Episode]:
    """Yield what is held of each episode, running ones too, in the order of their oldest steps."""
    with buffer._lock:
        store, added = buffer._store, buffer.added
        if store is None:
            return
        table = store.tables.episodes
        numbers = np.flatnonzero(table["state"] != FREE)
        slots = store.tables.index["slot"][(table["start"] + table["first"])[numbers]].astype(np.int64)
        numbers = numbers[np.argsort(buffer._selector.ages(slots, table["state"][numbers]), kind="stable")]
    for number in numbers.tolist():
        with buffer._lock:
            if buffer.added != added or store.tables.episodes["state"][number] == FREE:
                raise RuntimeError("The buffer changed while its episodes were being read.")
            record, entries = store.tables.episodes[number], store.entries(number)
            times = np.arange(record["first"], record["length"] + 1)
            states = store.observations(store.obs_layout, np.full(len(times), number), times)
            actions, extras = store.payloads(entries["slot"].astype(np.int64))
            episode = Episode(states, actions, entries["reward"].copy(), extras, bool(record["state"] == TERMINATED))
        yield episode
