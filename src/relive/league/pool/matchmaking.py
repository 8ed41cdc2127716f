"""Which snapshots are in the pool, and which table plays whom."""

import math
from collections.abc import Mapping

import numpy as np

from relive.config.sections import LeagueConfig
from relive.core.nested import Array

_LEAST_WEIGHT = 0.02
"""Even an opponent that is always beaten comes back now and then, so that forgetting shows."""


def choose_pool(settings: LeagueConfig, win_rates: Array, rng: np.random.Generator) -> dict[int, float]:
    """Return distinct snapshots with their shares. `win_rates` [snapshots] are the learner's, oldest first."""
    count = len(win_rates)
    size, weights = min(settings.pool_size, count), np.ones(count)
    if settings.selection == "prioritized":
        weights = (1 - win_rates) ** 2 + _LEAST_WEIGHT
        pool = [count - 1]
        if size > 1:
            pool += list(rng.choice(count - 1, size - 1, replace=False, p=weights[:-1] / weights[:-1].sum()))
    elif settings.selection == "stratified":
        pool = _stratified(count, size, settings.strata, rng)
    else:
        pool = [index for index in range(count - size, count) if rng.random() >= settings.exploration]
        pool += list(rng.choice(np.setdiff1d(range(count), pool), size - len(pool), replace=False))
    return {int(index): float(weights[index] / weights[pool].sum()) for index in sorted(pool)}


def deal(shares: Mapping[str, float], count: int, owed: dict[str, float], rng: np.random.Generator) -> list[str]:
    """Give out `count` places by shares that add up to 1. `owed` carries the fractions over to the next deal."""
    for name in owed.keys() - shares.keys():
        del owed[name]
    room = {name: math.ceil(share * count - 1e-9) for name, share in shares.items()}
    # A newcomer joins the queue at a random place. At its end, one that stays briefly would never play.
    middle = sum(owed.values()) / max(len(owed), 1)
    for name, share in shares.items():
        if name not in owed:
            owed[name] = middle + rng.uniform(-0.5, 0.5)
        owed[name] += share * count
    places = []
    for _ in range(count):
        places.append(name := max((name for name in shares if room[name]), key=owed.__getitem__))
        owed[name] -= 1
        room[name] -= 1
    return places


def _stratified(count: int, size: int, strata: tuple[float, ...], rng: np.random.Generator) -> list[int]:
    thirds = [list(rng.permutation(part)) for part in np.split(np.arange(count), [count // 3, 2 * count // 3])]
    thirds[2].sort(key=lambda index: index == count - 1)  # The newest is taken first.
    pool, taken = list[int](), [0, 0, 0]
    while len(pool) < size:
        # A third that has run out leaves its places to the others.
        third = max((k for k in (2, 1, 0) if thirds[k]), key=lambda k: strata[k] / (taken[k] + 0.5))
        pool.append(thirds[third].pop())
        taken[third] += 1
    return pool
