"""The life of an episode: opened, extended, closed, and evicted from its oldest step on."""

from typing import Any

import numpy as np

from relive.core.jit import inline, kernel
from relive.core.nested import Array
from relive.replay.kernels.memory import copy_bytes, row_address
from relive.replay.kernels.random import GOLDEN_RATIO
from relive.replay.kernels.tables import CUT, FREE, NONE, OPEN, SLOT_EPISODE, SLOT_TIME, SLOT_WHOLE, Ledger, Tables

MIN_BLOCK = 8
"""Index entries given to a new episode. The block doubles whenever it is full."""


@inline
def _bucket(buckets: Array, stream: int) -> int:
    mixed = (np.uint64(stream) * GOLDEN_RATIO) >> np.uint64(32)
    return int(np.int64((mixed * np.uint64(len(buckets))) >> np.uint64(32)))


@inline
def find_open(episodes: Array, buckets: Array, stream: int) -> int:
    number = int(np.int64(buckets[_bucket(buckets, stream)]))
    while number != NONE and episodes[number].stream != stream:
        number = episodes[number].link
    return number


@inline
def _link(episodes: Array, buckets: Array, number: int) -> None:
    bucket = _bucket(buckets, episodes[number].stream)
    episodes[number].link = buckets[bucket]
    buckets[bucket] = number


@inline
def _unlink(episodes: Array, buckets: Array, number: int) -> None:
    bucket = _bucket(buckets, episodes[number].stream)
    before = buckets[bucket]
    if before == number:
        buckets[bucket] = episodes[number].link
        return
    while episodes[before].link != number:
        before = episodes[before].link
    episodes[before].link = episodes[number].link


@inline
def take_row(counters: Any, spare_rows: Array) -> int:
    counters.spare_rows -= 1
    return int(np.int64(spare_rows[counters.spare_rows]))


@inline
def _return_row(counters: Any, spare_rows: Array, row: int) -> None:
    spare_rows[counters.spare_rows] = row
    counters.spare_rows += 1


@inline
def _next_block(episode: Any) -> int:
    return max(MIN_BLOCK, 2 * (episode.length - episode.first))


@inline
def has_room(tables: Tables, number: int) -> bool:
    """Say whether any next step fits, be it in episode `number` or in a new one."""
    counters = tables.counters[0]
    entries = MIN_BLOCK
    if number != NONE and tables.episodes[number].length == tables.episodes[number].limit:
        entries = _next_block(tables.episodes[number])
    if counters.is_ring:
        has_slot = counters.added % len(tables.slots) < counters.usable_slots
    else:
        has_slot = counters.spare_slots > 0
    return bool(
        has_slot
        and counters.free_episode != NONE
        and counters.spare_rows >= 2
        and counters.index_top + entries <= len(tables.index)
    )


@inline
def open_episode(tables: Tables, ledger: Ledger, stream: int) -> int:
    """Start an episode. The caller fills its head."""
    counters = tables.counters[0]
    number: int = counters.free_episode
    episode = tables.episodes[number]
    counters.free_episode = episode.link
    episode.start = episode.first = episode.length = episode.limit = 0
    episode.head = take_row(counters, ledger.spare_rows)
    episode.state = OPEN
    episode.stream = stream
    _link(tables.episodes, ledger.buckets, number)
    return number


@inline
def close_episode(counters: Any, episodes: Array, buckets: Array, number: int, state: int) -> None:
    _unlink(episodes, buckets, number)
    episodes[number].state = state
    if not counters.is_ring:
        episodes[number].link = counters.last_closed
        counters.last_closed = number


@inline
def _move_entries(episode: Any, source: Array, target: Array, position: int, size: int) -> None:
    live = episode.length - episode.first
    if live:
        oldest = row_address(source, episode.start + episode.first)
        copy_bytes(row_address(target, position), oldest, live * source.strides[0])
    episode.start = position - episode.first
    episode.limit = episode.first + size


@inline
def append_step(tables: Tables, ledger: Ledger, number: int, reward: float, bonus: float) -> int:
    """Give an episode one more step, and return its slot for the caller to fill."""
    counters, episode = tables.counters[0], tables.episodes[number]
    if episode.length == episode.limit:
        size = _next_block(episode)
        _move_entries(episode, tables.index, tables.index, counters.index_top, size)
        counters.index_top += size
    if counters.is_ring:
        slot: int = counters.added % len(tables.slots)
    else:
        counters.spare_slots -= 1
        slot = ledger.spare_slots[counters.spare_slots]
    entry = tables.index[episode.start + episode.length]
    entry.slot, entry.reward, entry.bonus = slot, reward, bonus
    tables.slots[slot, SLOT_EPISODE] = number
    tables.slots[slot, SLOT_TIME] = episode.length
    if counters.is_stacked:
        tables.slots[slot, SLOT_WHOLE] = NONE
    episode.length += 1
    counters.added += 1
    counters.held += 1
    return slot


@inline
def evict_step(tables: Tables, ledger: Ledger, obs_leaves: Array, slot: int) -> None:
    """Remove an episode's oldest step. The observation that it led to becomes the head."""
    counters = tables.counters[0]
    number = np.int64(tables.slots[slot, SLOT_EPISODE])
    episode = tables.episodes[number]
    episode.first += 1
    counters.held -= 1
    if counters.is_stacked and tables.slots[slot, SLOT_WHOLE] != NONE:
        _return_row(counters, ledger.spare_rows, episode.head)
        episode.head = tables.slots[slot, SLOT_WHOLE]
    else:
        head, frames = row_address(tables.wholes, episode.head), row_address(tables.frames, slot)
        for position in range(len(obs_leaves)):
            leaf = obs_leaves[position]
            place = leaf.offset + episode.first % leaf.depth * leaf.frame_size
            copy_bytes(head + place, frames + leaf.frame_offset, leaf.frame_size)
    if episode.first == episode.length:
        if episode.state == OPEN:
            _unlink(tables.episodes, ledger.buckets, int(number))
        _return_row(counters, ledger.spare_rows, episode.head)
        episode.state = FREE
        episode.link = counters.free_episode
        counters.free_episode = number


@kernel
def drop_episode(tables: Tables, ledger: Ledger, obs_leaves: Array, number: int) -> None:
    """Free a closed episode of a store that is no ring."""
    counters, episode = tables.counters[0], tables.episodes[number]
    for time in range(episode.first, episode.length):
        slot = np.int64(tables.index[episode.start + time].slot)
        evict_step(tables, ledger, obs_leaves, int(slot))
        ledger.spare_slots[counters.spare_slots] = slot
        counters.spare_slots += 1


@kernel
def cut_streams(counters: Array, episodes: Array, buckets: Array, streams: Array) -> None:
    for row in range(len(streams)):
        number = find_open(episodes, buckets, streams[row])
        if number != NONE:
            close_episode(counters[0], episodes, buckets, number, CUT)


@kernel
def rehash(episodes: Array, buckets: Array) -> None:
    """Enter every open episode into empty `buckets`."""
    for number in range(len(episodes)):
        if episodes[number].state == OPEN:
            _link(episodes, buckets, number)


@kernel
def compact_index(episodes: Array, old: Array, new: Array) -> int:
    """Copy the live entries side by side, leaving open episodes a quarter more; return the entries used."""
    top = 0
    for number in range(len(episodes)):
        episode = episodes[number]
        if episode.state != FREE:
            size = episode.length - episode.first
            if episode.state == OPEN:
                size += size // 4 + MIN_BLOCK
            _move_entries(episode, old, new, top, size)
            top += size
    return top
