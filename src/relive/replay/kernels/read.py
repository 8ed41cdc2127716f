"""Reading pairs of observations: n-step transitions and future pairs.

`positions` [B] names the steps by ring id or by slot. `obs`, `next_obs` and `payload` are packed blocks
to fill. `places` is int64 scratch [PLACES, B], and tells the caller where the steps lie.
"""

import math
from typing import Any

from relive.core.jit import HotKernel, inline
from relive.core.nested import Array
from relive.replay.kernels.gather import copy_rows, gather_payloads, locate, observation_address
from relive.replay.kernels.memory import at, prefetch_bytes, prefetch_row
from relive.replay.kernels.observations import visit_observation
from relive.replay.kernels.random import below, uniform
from relive.replay.kernels.tables import TERMINATED, Tables

SLOT, NUMBER, TIME, END, _OBS_ADDRESS, _NEXT_OBS_ADDRESS, _PAYLOAD_ADDRESS = range(7)
PLACES = 7
_ROWS_THAT_STAY_CACHED = 1_024

RewardRule = tuple[float, float, float, float]
"""The scale, the lower and upper clip, and the weight of the bonus."""


@inline
def step_reward(entry: Any, rule: RewardRule) -> float:
    scale, low, high, bonus_weight = rule
    # Unlike `min` and `max`, these are one instruction each. No reward is NaN.
    reward = scale * entry.reward
    reward = reward if reward > low else low
    return (reward if reward < high else high) + bonus_weight * entry.bonus


@inline
def _note_end(tables: Tables, places: Array, row: int, episode: Any, end: int) -> None:
    places[END, row] = end
    prefetch_row(tables.index, episode.start + places[TIME, row] - 1)
    prefetch_row(tables.index, episode.start + end - 1)


@inline
def _note_addresses(tables: Tables, places: Array) -> None:
    for row in range(places.shape[1]):
        episode = at(tables.episodes, places[NUMBER, row])
        places[_OBS_ADDRESS, row] = observation_address(tables, episode, places[TIME, row])
        places[_NEXT_OBS_ADDRESS, row] = observation_address(tables, episode, places[END, row])


@inline
def _prefetch_pair(tables: Tables, places: Array, row: int) -> None:
    if row < _ROWS_THAT_STAY_CACHED:
        prefetch_bytes(places[_OBS_ADDRESS, row], tables.frames.shape[1])
        prefetch_bytes(places[_NEXT_OBS_ADDRESS, row], tables.frames.shape[1])


@inline
def _copy_pairs(
    tables: Tables, obs_leaves: Array, payload_leaves: Array, places: Array, obs: Array, next_obs: Array, payload: Array
) -> None:
    rows = places.shape[1]
    gather_payloads(tables, payload_leaves, places[SLOT], places[_PAYLOAD_ADDRESS], payload)
    if not tables.counters[0].is_stacked:
        copy_rows(obs_leaves, places[_OBS_ADDRESS], obs, rows, 0)
        copy_rows(obs_leaves, places[_NEXT_OBS_ADDRESS], next_obs, rows, 0)
        return
    # Row by row, since the two stacks of a pair mostly share their frames.
    for row in range(rows):
        episode = tables.episodes[places[NUMBER, row]]
        for side in range(2):
            block = next_obs if side else obs
            visit_observation(tables, obs_leaves, episode, places[TIME + side, row], block, rows, row, False)


@HotKernel
def read_transitions(
    tables: Tables,
    obs_leaves: Array,
    payload_leaves: Array,
    positions: Array,
    n_step: int,
    gamma: float,
    rule: RewardRule,
    places: Array,
    obs: Array,
    next_obs: Array,
    payload: Array,
    reward: Array,
    discount: Array,
    terminated: Array,
) -> None:
    """`reward`, `discount` and `terminated` are [B]."""
    locate(tables, positions, places[SLOT], places[NUMBER], places[TIME])
    for row in range(len(positions)):
        episode, time = at(tables.episodes, places[NUMBER, row]), places[TIME, row]
        _note_end(tables, places, row, episode, time + min(n_step, episode.length - time))
    _note_addresses(tables, places)
    for row in range(len(positions)):
        _prefetch_pair(tables, places, row)  # The observations arrive while the rewards are summed.
        episode, time, end = at(tables.episodes, places[NUMBER, row]), places[TIME, row], places[END, row]
        total, factor = 0.0, 1.0
        while time < end:
            total += factor * step_reward(at(tables.index, episode.start + time), rule)
            factor *= gamma
            time += 1
        is_terminal = (end == episode.length) & (episode.state == TERMINATED)
        reward[row], terminated[row], discount[row] = total, is_terminal, 0.0 if is_terminal else factor
    _copy_pairs(tables, obs_leaves, payload_leaves, places, obs, next_obs, payload)


@inline
def _truncated_geometric(rng: Array, log_discount: float, count: int) -> int:
    """Draw j from 0 to `count` - 1 with chance proportional to discount**j."""
    if log_discount > -1e-13:
        return below(rng, count)
    # A geometric draw has no memory, so its remainder is the truncated one, and no rounding can pass the end.
    steps = int(math.log(1.0 - uniform(rng)) / log_discount)
    return steps if steps < count else steps % count


@HotKernel
def read_future_pairs(
    tables: Tables,
    obs_leaves: Array,
    payload_leaves: Array,
    positions: Array,
    rng: Array,
    discount: float,
    min_offset: int,
    places: Array,
    obs: Array,
    next_obs: Array,
    payload: Array,
    offset: Array,
) -> None:
    """`offset` is [B]."""
    locate(tables, positions, places[SLOT], places[NUMBER], places[TIME])
    log_discount = math.log(discount) if discount > 0 else -math.inf
    for row in range(len(positions)):
        episode, time = at(tables.episodes, places[NUMBER, row]), places[TIME, row]
        choices = episode.length - time - min_offset + 1
        offset[row] = min_offset + _truncated_geometric(rng, log_discount, choices)
        _note_end(tables, places, row, episode, time + offset[row])
    _note_addresses(tables, places)
    for row in range(len(positions)):
        _prefetch_pair(tables, places, row)
    _copy_pairs(tables, obs_leaves, payload_leaves, places, obs, next_obs, payload)
