"""Summaries over seeds, as Agarwal et al. (2021) recommend."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from relive.core.nested import Array

_RESAMPLES = 1_000
_Z_95 = 1.96
_CANDIDATES = np.linspace(0, 1, 1_001)


class Probability(NamedTuple):
    estimate: float
    low: float
    high: float


def interquartile_mean(values: Array) -> Any:
    """Average [seeds, ...] without the lowest and the highest quarter, rounded down."""
    return _middle_half(values).mean(0)


def interval(values: Array) -> Array:
    """Return the 95% percentile bootstrap interval of that mean, [2, ...]. With few seeds it is too narrow."""
    means = np.sort(np.sort(values, axis=0).T @ _resampled_weights(len(values)))
    tail = _RESAMPLES // 40
    return means[..., [tail, -1 - tail]].T


def probability_of_improvement(first: Array, second: Array) -> Probability:
    """Return the probability that a score like `first` [M] exceeds one like `second` [N]. A tie counts half.

    The estimate is the share of pairs that `first` wins. A bootstrap would call it certain whenever a few seeds
    do not overlap. So the 95% interval instead holds each probability under which the estimate is no surprise.
    """
    estimate = float(np.mean((np.sign(first[:, None] - second) + 1) / 2))
    pairs = len(first) * len(second)
    others = (len(first) + len(second)) / 2 - 1
    p = _CANDIDATES
    # The variance of the share if the truth is p (Hanley and McNeil's, in Newcombe's symmetric form).
    variance = p * (1 - p) * (1 + others * (1 - p) / (2 - p) + others * p / (1 + p)) / pairs
    continuity = 0.5 / pairs
    plausible = p[np.abs(p - estimate) <= _Z_95 * np.sqrt(variance) + continuity]
    return Probability(estimate, float(plausible[0]), float(plausible[-1]))


def _middle_half(values: Array) -> Array:
    cut = len(values) // 4
    return np.sort(values, axis=0)[cut : len(values) - cut]


@cache
def _resampled_weights(seeds: int) -> Array:
    """Return [seeds, resamples]: the weight of each of the sorted values in each resample's interquartile mean."""
    ranks = _middle_half(np.random.default_rng(0).integers(seeds, size=(seeds, _RESAMPLES)))
    return np.stack([(ranks == rank).mean(0) for rank in range(seeds)])
