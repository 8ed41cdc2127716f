"""Advantage estimators for on-policy agents."""

import numpy as np

from relive.core.jit import kernel
from relive.core.nested import Array

ESTIMATORS = {"gae": None, "td": 0.0, "monte_carlo": 1.0}
"""Each is GAE with this lambda, or with the configured one."""


@kernel
def _sum_backwards(terms: Array, decay: Array) -> None:
    for time in range(len(terms) - 2, -1, -1):
        terms[time] += decay[time] * terms[time + 1]


def advantages(
    reward: Array, value: Array, next_value: Array, terminated: Array, ends: Array, gamma: float, gae_lambda: float
) -> Array:
    """Return generalised advantage estimates (Schulman et al. 2016). All arrays are [T].

    Trajectories lie one after another, and `ends` marks the last step of each. A trajectory that ends
    without termination is bootstrapped from `next_value`.
    """
    terms: Array = np.asarray(reward + gamma * np.where(terminated, 0, next_value) - value, np.float64)
    _sum_backwards(terms, np.where(ends, 0.0, gamma * gae_lambda))
    return terms.astype(np.float32)


def value_offset(reward: Array, value: Array, next_value: Array, terminated: Array, gamma: float) -> float:
    """Return the constant that, added to every value, makes the mean TD error 0. All arrays are [T].

    A critic takes many rollouts to learn that constant, and until then its error would drown the advantages.
    """
    discount = np.where(terminated, 0.0, gamma)
    sensitivity = (1 - discount).sum()
    return float((reward + discount * next_value - value).sum() / sensitivity) if sensitivity else 0.0
