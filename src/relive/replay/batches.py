"""What `sample` returns. The arrays are NumPy's, or torch tensors if the buffer has a `device`."""

from dataclasses import dataclass
from typing import Any

from relive.core.nested import Nested


@dataclass(slots=True)
class TransitionBatch:
    """B transitions of up to n steps. Every array has the leading axis [B]."""

    obs: Nested
    action: Nested
    reward: Any
    """The discounted sum of the k <= n rewards."""
    next_obs: Nested
    """The observation k steps later."""
    discount: Any
    """gamma**k, or 0 after termination."""
    terminated: Any
    weight: Any
    ids: Any
    extras: Nested


@dataclass(slots=True)
class SequenceBatch:
    """B windows of T = burn_in + length steps. Where `mask` is False, everything is zero."""

    obs: Nested
    """[B, T + 1, ...]."""
    action: Nested
    """[B, T, ...], as are `reward`, `discount`, `mask` and `extras`."""
    reward: Any
    discount: Any
    mask: Any
    extras: Nested
    initial_extras: Nested
    """[B, ...]: the extras of the first unmasked step."""
    weight: Any
    ids: Any


@dataclass(slots=True)
class PairBatch:
    """B observations, each with a later one of its trajectory. Every array has the leading axis [B]."""

    obs: Nested
    action: Nested
    next_obs: Nested
    offset: Any
    ids: Any
    extras: Nested
