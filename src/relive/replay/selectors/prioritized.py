"""What all selectors with priorities share: the priority of each slot, and the rules for setting it."""

import math
from typing import Any

import numpy as np

from relive.core.nested import Array
from relive.replay.inputs import arguments
from relive.replay.kernels import priorities
from relive.replay.selectors.uniform import Uniform
from relive.replay.storage.store import MAX_CAPACITY, Store

_LARGEST_TOTAL = 1e300


class Prioritized(Uniform):
    """Keeps priorities, but still draws uniformly: this is the selector of alpha = 0."""

    BYTES_PER_STEP = 8

    def __init__(self, alpha: float) -> None:
        super().__init__()
        self.alpha = alpha
        self.largest = 1.0
        self.by_slot = np.zeros(0)
        # Even a full buffer of such priorities has a finite total mass.
        self._limit = math.pow(_LARGEST_TOTAL / MAX_CAPACITY, 1 / max(alpha, 1))

    def attach(self, store: Store) -> None:
        super().attach(store)
        self.by_slot = np.zeros(self.capacity)

    def admit(self, store: Store) -> None:
        added, capacity = store.added, self.capacity
        count = min(added - self.issued, capacity)
        if count:
            begin = (added - count) % capacity
            self._fill(begin, min(begin + count, capacity))
            if begin + count > capacity:
                self._fill(0, begin + count - capacity)
            self._count(added)

    def priorities(self, ids: Array) -> Array:
        return self.by_slot[self.positions(ids) % len(self.by_slot)]

    def update(self, ids: Array, errors: Array, eps: float) -> None:
        held, largest = priorities.set_priorities.call(
            self.by_slot, ids, errors, self.oldest, self.issued, eps, self._limit
        )
        if largest == priorities.REFUSED:
            self.check_update(ids, errors, eps)
        if held:
            self.largest = max(self.largest, largest)
            self._changed(ids if held == len(ids) else ids[:held])

    def check_update(self, ids: Array, errors: Array, eps: float) -> None:
        unknown = (ids < 0) | (ids >= self.issued)
        if unknown.any():
            expected = f"ids from 0 to {self.issued - 1}" if self.issued else "none, as the buffer is empty"
            raise ValueError(f"ids: expected {expected}, got {ids[unknown][0]}")
        invalid = ~(np.abs(errors) + eps <= self._limit)
        if invalid.any():
            row = invalid.argmax()
            expected = f"finite values no larger than {self._limit:.2g}"
            raise ValueError(f"td_errors: expected {expected}, got {errors[row]} in row {row}")

    def state(self) -> dict[str, Any]:
        return {"largest_priority": self.largest}

    def arrays(self) -> list[Array]:
        return [self.by_slot[: self.size]]

    def restore(self, state: dict[str, Any]) -> None:
        self.largest = arguments.number("largest_priority", state["largest_priority"], 1, self._limit)
        saved = self.arrays()[0]
        if len(saved) and not (saved.min() >= 0 and saved.max() <= self.largest):
            raise ValueError("a priority is out of range")

    def _fill(self, begin: int, end: int) -> None:
        """Give new steps in these slots the largest priority so far."""
        self.by_slot[begin:end] = self.largest

    def _changed(self, slots: Array) -> None:
        """React to new priorities in `slots` [N], which may be overwritten."""
