"""Summaries over seeds, as Agarwal et al. (2021) recommend."""

from typing import Any

import numpy as np

from relive.core.nested import Array

_RESAMPLES = 1_000


def interquartile_mean(values: Array) -> Any:
    """Average [seeds, ...] without the lowest and the highest quarter, rounded down."""
    cut = len(values) // 4
    return np.sort(values, axis=0)[cut : len(values) - cut].mean(0)


def interval(values: Array) -> Array:
    """Return the 95% percentile bootstrap interval of that mean, [2, ...]. With few seeds it is too narrow."""
    picks = np.random.default_rng(0).integers(len(values), size=(len(values), _RESAMPLES))
    return np.percentile(interquartile_mean(values[picks]), [2.5, 97.5], axis=0)
