"""The ways of reading: n-step transitions, windows and future pairs.

`positions` [B] names the steps by ring id or by slot. `obs`, `next_obs` and `payload` are packed blocks
to fill. `places` is int64 scratch with the rows named below, and tells the caller where the steps lie.
"""

import math
from typing import Any

from relive.core.jit import inline, kernel
from relive.core.nested import Array
from relive.replay.kernels.gather import gather_observations, gather_payloads, locate
from relive.replay.kernels.memory import prefetch_row
from relive.replay.kernels.random import below, uniform
from relive.replay.kernels.tables import NONE, TERMINATED, Tables

SLOT, NUMBER, TIME, END, SCRATCH = range(5)
PLACES = 5

RewardRule = tuple[float, float, float, float]
"""The scale, the lower and upper clip, and the weight of the bonus."""


@inline
def _step_reward(entry: Any, rule: RewardRule) -> float:
    scale, low, high, bonus_weight = rule
    reward: float = min(max(scale * entry.reward, low), high) + bonus_weight * entry.bonus
    return reward


@inline
def _gather_pairs(
    tables: Tables,
    obs_leaves: Array,
    payload_leaves: Array,
    places: Array,
    obs: Array,
    next_obs: Array,
    payload: Array,
) -> None:
    gather_payloads(tables, payload_leaves, places[SLOT], places[SCRATCH], payload)
    gather_observations(tables, obs_leaves, places[NUMBER], places[TIME], places[SCRATCH], obs)
    gather_observations(tables, obs_leaves, places[NUMBER], places[END], places[SCRATCH], next_obs)


@kernel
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
    """`places` is [PLACES, B]; `reward`, `discount` and `terminated` are [B]."""
    locate(tables, positions, places[SLOT], places[NUMBER], places[TIME])
    for row in range(len(positions)):
        episode = tables.episodes[places[NUMBER, row]]
        end = places[TIME, row] + min(n_step, episode.length - places[TIME, row])
        places[END, row] = end
        prefetch_row(tables.index, episode.start + end - 1)
    for row in range(len(positions)):
        episode = tables.episodes[places[NUMBER, row]]
        total, factor = 0.0, 1.0
        for time in range(places[TIME, row], places[END, row]):
            total += factor * _step_reward(tables.index[episode.start + time], rule)
            factor *= gamma
        reward[row] = total
        terminated[row] = (places[END, row] == episode.length) & (episode.state == TERMINATED)
        discount[row] = 0.0 if terminated[row] else factor
    _gather_pairs(tables, obs_leaves, payload_leaves, places, obs, next_obs, payload)


@inline
def _truncated_geometric(rng: Array, log_discount: float, count: int) -> int:
    """Draw j from 0 to `count` - 1 with chance proportional to discount**j."""
    if log_discount > -1e-13:
        return below(rng, count)
    # A geometric draw has no memory, so its remainder is the truncated one, and no rounding can pass the end.
    steps = int(math.log(1.0 - uniform(rng)) / log_discount)
    return steps if steps < count else steps % count


@kernel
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
    """`places` is [PLACES, B] and `offset` is [B]."""
    locate(tables, positions, places[SLOT], places[NUMBER], places[TIME])
    log_discount = math.log(discount) if discount > 0 else -math.inf
    for row in range(len(positions)):
        episode, time = tables.episodes[places[NUMBER, row]], places[TIME, row]
        choices = episode.length - time - min_offset + 1
        offset[row] = min_offset + _truncated_geometric(rng, log_discount, choices)
        places[END, row] = time + offset[row]
        prefetch_row(tables.index, episode.start + places[END, row] - 1)
    _gather_pairs(tables, obs_leaves, payload_leaves, places, obs, next_obs, payload)


@kernel
def read_windows(
    tables: Tables,
    obs_leaves: Array,
    payload_leaves: Array,
    positions: Array,
    burn_in: int,
    gamma: float,
    rule: RewardRule,
    places: Array,
    cells: Array,
    obs: Array,
    payload: Array,
    initial_payload: Array,
    reward: Array,
    discount: Array,
    mask: Array,
) -> None:
    """`reward`, `discount` and `mask` are [B, T], and `cells` is scratch [PLACES, B * (T + 1)].

    `obs` has B * (T + 1) rows, `payload` B * T and `initial_payload` B. Row END of `places` [PLACES, B]
    gets the time after each window's last unmasked step.
    """
    locate(tables, positions, places[SLOT], places[NUMBER], places[TIME])
    rows, steps = mask.shape
    for row in range(rows):
        episode = tables.episodes[places[NUMBER, row]]
        origin = places[TIME, row] - burn_in
        begin, end = max(origin, episode.first), min(origin + steps, episode.length)
        places[SLOT, row] = tables.index[episode.start + begin].slot
        places[END, row] = end
        for step in range(steps + 1):
            cells[NUMBER, row * (steps + 1) + step] = places[NUMBER, row]
            cells[TIME, row * (steps + 1) + step] = origin + step if begin <= origin + step <= end else NONE
        for step in range(steps):
            mask[row, step] = begin <= origin + step < end
            if mask[row, step]:
                entry = tables.index[episode.start + origin + step]
                cells[SLOT, row * steps + step] = entry.slot
                reward[row, step] = _step_reward(entry, rule)
                discount[row, step] = gamma
            else:
                cells[SLOT, row * steps + step] = NONE
                reward[row, step] = discount[row, step] = 0.0
        if end == episode.length and episode.state == TERMINATED:
            discount[row, end - 1 - origin] = 0.0
    count = rows * steps
    gather_observations(tables, obs_leaves, cells[NUMBER], cells[TIME], cells[SCRATCH], obs)
    gather_payloads(tables, payload_leaves, cells[SLOT][:count], cells[SCRATCH][:count], payload)
    gather_payloads(tables, payload_leaves, places[SLOT], places[SCRATCH], initial_payload)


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
