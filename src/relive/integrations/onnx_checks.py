"""Compares what an exported model gives with what its policy does."""

from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces

from relive.core.nested import Array, Nested
from relive.spaces.leaves import assemble, leaf_spaces

ROWS, DRAWS = 8, 256
_STEPS, _TOLERANCE, _STANDARD_ERRORS = 4, 1e-3, 6
_FAR = 1e6
"""A bound that is this far away stands for none."""


def require_same(name: str, exported: Array, own: Array) -> None:
    if not np.allclose(exported, own, _TOLERANCE, _TOLERANCE):
        raise RuntimeError(f"The exported {name} is {exported}, but the policy's is {own}.")


def require_same_mean(name: str, exported: Array, own: Array) -> None:
    """Compare the means of actions [DRAWS, ...] that were drawn for one observation."""
    exported, own = exported.astype(float), own.astype(float)
    margin = _STANDARD_ERRORS * np.sqrt((exported.var(0) + own.var(0)) / DRAWS) + _TOLERANCE
    if not np.allclose(exported.mean(0), own.mean(0), _TOLERANCE, margin):
        raise RuntimeError(f"The exported {name} averages {exported.mean(0)}, but the policy's {own.mean(0)}.")


def trial_observations(space: spaces.Space[Any]) -> list[Nested]:
    """Return the batches [ROWS, ...] of a few steps."""
    rng = np.random.default_rng(0)
    return [_random_observations(space, rng) for _ in range(_STEPS)]


def _random_observations(space: spaces.Space[Any], rng: np.random.Generator) -> Nested:
    """Return a batch [ROWS, ...] within the space."""
    leaves = []
    for _, leaf in leaf_spaces(space):
        leaf = _with_near_bounds(leaf) if isinstance(leaf, spaces.Box) else deepcopy(leaf)
        leaf.seed(int(rng.integers(2**31)))
        leaves.append(np.stack([leaf.sample() for _ in range(ROWS)]))
    return assemble(space, iter(leaves))


def _with_near_bounds(box: spaces.Box) -> spaces.Box:
    """Bounds such as the largest float would overflow, in `sample` or in the network."""
    centre = np.clip(np.zeros_like(box.low), box.low, box.high)
    far_below = box.low < centre.astype(float) - _FAR
    far_above = box.high > centre.astype(float) + _FAR
    low = np.where(far_below, centre - 3, box.low).astype(box.dtype)
    high = np.where(far_above, centre + 3, box.high).astype(box.dtype)
    return spaces.Box(low, high, box.shape, low.dtype.type)
