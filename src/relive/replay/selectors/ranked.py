"""Chances in proportion to rank**-alpha, over a ring. Rank 1 has the highest priority."""

from typing import Any

import numpy as np

from relive.core.nested import Array
from relive.replay.inputs import arguments
from relive.replay.kernels import priorities
from relive.replay.kernels.random import fill_uniform
from relive.replay.selectors.prioritized import Prioritized
from relive.replay.storage.store import Store

_CHANGES_PER_SORT = 100
"""The order is mended once more than one in this many priorities has changed."""


class Ranked(Prioritized):
    BYTES_PER_STEP = 29
    ADMITS_BLOCKS = False  # The order depends on when it is mended.

    def attach(self, store: Store) -> None:
        super().attach(store)
        # Slots fill in order, so one that is not yet ranked comes last.
        self._order = np.arange(self.capacity, dtype=np.int32)
        self._ranked = np.zeros(self.capacity)
        self._is_moved = np.zeros(self.capacity, bool)
        self._cumulative = np.cumsum(self._mass(np.arange(self.capacity)))
        self._changes = 0

    def admit(self, store: Store) -> None:
        super().admit(store)
        self._mend_if_due()

    def draw(self, rng: Array, count: int, beta: float) -> tuple[Array, Array]:
        points, weight = np.empty(count), np.empty(count, np.float32)
        fill_uniform(rng, points)
        points = (points + np.arange(count)) * (self._cumulative[self.size - 1] / count)
        ranks = self._cumulative[: self.size - 1].searchsorted(points, "right")
        priorities.importance_weights(self._mass(ranks), beta, weight)
        return self.oldest + (self._order[ranks].astype(np.int64) - self.oldest) % self.capacity, weight

    def chances(self, ids: Array) -> Array:
        ranks = np.empty(self.size, np.int32)
        ranks[self._order[: self.size]] = np.arange(self.size)
        return self._mass(ranks[ids % self.capacity])

    def state(self) -> dict[str, Any]:
        return super().state() | {"changes": self._changes}

    def arrays(self) -> list[Array]:
        return [array[: self.size] for array in (self.by_slot, self._order, self._ranked, self._is_moved)]

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._changes = arguments.count("changes", state["changes"], 0)
        is_boolean = (self._is_moved[: self.size].view(np.uint8) <= 1).all()
        if not (is_boolean and np.array_equal(np.sort(self._order[: self.size]), np.arange(self.size))):
            raise ValueError("the ranks are no order of the steps")

    def _mass(self, ranks: Array) -> Array:
        """`ranks` counts from 0."""
        return (ranks + 1.0) ** -self.alpha

    def _fill(self, begin: int, end: int) -> None:
        super()._fill(begin, end)
        self._is_moved[begin:end] = True
        self._changes += end - begin

    def _changed(self, slots: Array) -> None:
        self._is_moved[slots] = True
        self._changes += len(slots)
        self._mend_if_due()

    def _mend_if_due(self) -> None:
        size = self.size
        if self._changes * _CHANGES_PER_SORT > size:
            moved = np.flatnonzero(self._is_moved[:size])
            moved = moved[np.argsort(-self.by_slot[moved], kind="stable")]
            priorities.merge_ranks(self._order[:size], self._ranked[:size], self._is_moved, moved, self.by_slot[moved])
            self._changes = 0
