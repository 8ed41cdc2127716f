"""Reading windows of consecutive steps. The arguments are named as in `read`."""

from typing import Any

import numpy as np

from relive.core.jit import HotKernel, inline, kernel
from relive.core.memory import CACHE_LINE
from relive.core.nested import Array
from relive.replay.kernels.gather import (
    copy_rows,
    gather_payloads,
    locate,
    observation_address,
    payload_address,
    zero_rows,
)
from relive.replay.kernels.memory import at, prefetch_bytes, prefetch_row, row_address
from relive.replay.kernels.observations import visit_observation
from relive.replay.kernels.read import END, NUMBER, SLOT, TIME, RewardRule, step_reward
from relive.replay.kernels.tables import ENTRY, TERMINATED, Tables

_ENTRIES_PER_LINE = CACHE_LINE // ENTRY.itemsize


@inline
def _unmasked(episode: Any, origin: int, steps: int) -> tuple[int, int]:
    """Return the begin and end of the unmasked times in a window whose column 0 is at time `origin`."""
    return max(origin, episode.first), min(origin + steps, episode.length)


@inline
def _prefetch_entries(tables: Tables, places: Array, row: int, burn_in: int, steps: int) -> None:
    episode = tables.episodes[places[NUMBER, row]]
    begin, end = _unmasked(episode, places[TIME, row] - burn_in, steps)
    for time in range(begin - 1, end + _ENTRIES_PER_LINE, _ENTRIES_PER_LINE):
        prefetch_row(tables.index, episode.start + time)


@inline
def _prefetch_steps(tables: Tables, places: Array, row: int, burn_in: int, steps: int) -> None:
    episode = tables.episodes[places[NUMBER, row]]
    begin, end = _unmasked(episode, places[TIME, row] - burn_in, steps)
    for time in range(begin, end):
        slot = at(tables.index, episode.start + time).slot
        prefetch_row(tables.slots, slot)
        prefetch_bytes(row_address(tables.frames, slot), tables.frames.shape[1])


@HotKernel
def read_windows(
    tables: Tables,
    obs_leaves: Array,
    payload_leaves: Array,
    positions: Array,
    burn_in: int,
    gamma: float,
    rule: RewardRule,
    places: Array,
    sources: Array,
    obs: Array,
    payload: Array,
    initial_payload: Array,
    reward: Array,
    discount: Array,
    mask: Array,
) -> None:
    """`reward`, `discount` and `mask` are [B, T], and `sources` is int64 scratch [2, T + 1].

    `obs` has B * (T + 1) rows, `payload` B * T and `initial_payload` B.
    """
    locate(tables, positions, places[SLOT], places[NUMBER], places[TIME])
    rows, steps = mask.shape
    obs_rows = rows * (steps + 1)
    for row in range(rows):
        # While one window is copied, the next one's steps are on their way, and the index of the one after.
        if row + 2 < rows:
            _prefetch_entries(tables, places, row + 2, burn_in, steps)
        if row + 1 < rows:
            _prefetch_steps(tables, places, row + 1, burn_in, steps)
        episode, origin = tables.episodes[places[NUMBER, row]], places[TIME, row] - burn_in
        begin, end = _unmasked(episode, origin, steps)
        first, count, start = begin - origin, end - begin, episode.start + begin
        obs_row, step_row = row * (steps + 1) + first, row * steps + first
        places[SLOT, row] = tables.index[start].slot
        sources[0, 0] = observation_address(tables, episode, begin)
        for step in range(count):
            entry = at(tables.index, start + step)
            sources[0, step + 1] = row_address(tables.frames, entry.slot)
            sources[1, step] = payload_address(tables, entry.slot)
            reward[row, np.uint64(first + step)] = step_reward(entry, rule)
        if tables.counters[0].is_stacked:
            for step in range(count + 1):
                visit_observation(tables, obs_leaves, episode, begin + step, obs, obs_rows, obs_row + step, False)
        else:
            copy_rows(obs_leaves, sources[0][: count + 1], obs, obs_rows, obs_row)
        copy_rows(payload_leaves, sources[1][:count], payload, rows * steps, step_row)

        zero_rows(obs_leaves, obs, obs_rows, obs_row - first, obs_row)
        zero_rows(obs_leaves, obs, obs_rows, obs_row + count + 1, (row + 1) * (steps + 1))
        zero_rows(payload_leaves, payload, rows * steps, step_row - first, step_row)
        zero_rows(payload_leaves, payload, rows * steps, step_row + count, (row + 1) * steps)
        for step in range(steps):
            mask[row, step] = (first <= step) & (step < first + count)
        for step in range(steps):
            reward[row, step] = reward[row, step] if mask[row, step] else np.float32(0)
            discount[row, step] = np.float32(gamma) if mask[row, step] else np.float32(0)
        if end == episode.length and episode.state == TERMINATED:
            discount[row, first + count - 1] = 0.0
    gather_payloads(tables, payload_leaves, places[SLOT], places[END], initial_payload)


@kernel
def reduce_window_errors(
    tables: Tables, positions: Array, drawn_at: Array, errors: Array, places: Array, sizes: Array
) -> None:
    """Fill `sizes` [B] with 0.9 * max + 0.1 * mean of the unmasked absolute `errors` [B, length].

    In a ring, steps added since `drawn_at` [capacity] were masked in the batch that the errors belong to.
    """
    locate(tables, positions, places[SLOT], places[NUMBER], places[TIME])
    for row in range(len(positions)):
        episode, time, slot = tables.episodes[places[NUMBER, row]], places[TIME, row], places[SLOT, row]
        known = drawn_at[slot] - positions[row] if len(drawn_at) else 0
        largest, total, count = 0.0, 0.0, 0
        for step in range(min(errors.shape[1], episode.length - time)):
            if 0 < known <= (tables.index[episode.start + time + step].slot - slot) % len(tables.slots):
                break
            largest = max(largest, abs(errors[row, step]))
            total += abs(errors[row, step])
            count += 1
        sizes[row] = 0.9 * largest + 0.1 * total / count
