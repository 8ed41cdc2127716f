"""Equal chances over a ring, and the interface that the other selectors refine."""

from typing import Any

import numpy as np

from relive.core.nested import Array
from relive.replay.kernels.random import draw_uniform
from relive.replay.selectors.sum_tree import SumTree
from relive.replay.storage.store import Store


class Uniform:
    """Holds the ids from `oldest` to `issued` - 1. Id i lies in slot i % capacity."""

    BYTES_PER_STEP = 0
    ADMITS_BLOCKS = True
    """Whether one `admit` after many turns leaves just what one after each turn would."""

    def __init__(self) -> None:
        self.capacity = self.oldest = self.issued = self.size = 0

    def attach(self, store: Store) -> None:
        """Allocate for a store, which may already hold the steps of a snapshot."""
        self.capacity = len(store.tables.slots)
        self._count(store.added)

    def admit(self, store: Store) -> None:
        """Catch up with what the store has gained and lost."""
        self._count(store.added)

    def ids(self) -> Array:
        return np.arange(self.oldest, self.issued, dtype=np.int64)

    def spaced_ids(self, count: int) -> Array:
        """Return at most `count` held ids, evenly spaced."""
        return np.arange(self.oldest, self.issued, self.size // count + 1, dtype=np.int64)

    def holds(self, ids: Array) -> Array:
        """Return bool [B]."""
        return (ids >= self.oldest) & (ids < self.issued)

    def positions(self, ids: Array) -> Array:
        """Return what the read kernels take for held ids [B]."""
        return ids

    def ages(self, slots: Array, states: Array) -> Array:
        """Return keys [N] that sort held slots oldest first. `states` [N] are those of their episodes."""
        return (slots - self.oldest) % self.capacity

    def draw(self, rng: Array, count: int, beta: float) -> tuple[Array, Array]:
        """Return ids, int64 [count], and their importance weights, float32 [count]."""
        ids, weight = np.empty(count, np.int64), np.empty(count, np.float32)
        draw_uniform.call(rng, self.oldest, self.size, ids, weight)
        return ids, weight

    def chances(self, ids: Array) -> Array:
        """Return float64 [B] in proportion to how often held ids [B] are drawn."""
        return np.ones(len(ids))

    def priorities(self, ids: Array) -> Array:
        return np.ones(len(ids))

    def update(self, ids: Array, errors: Array, eps: float) -> None:
        """Set priorities from int64 ids and float64 errors [B]. Both arrays may be overwritten."""

    def state(self) -> dict[str, Any]:
        """Return the numbers that a snapshot keeps."""
        return {}

    def arrays(self) -> list[Array]:
        """Return views of the arrays that a snapshot keeps. Loading reads into them."""
        return []

    def restore(self, state: dict[str, Any]) -> None:
        """Take up `state`, and check and index what was read into `arrays`."""

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in vars(self).values() if isinstance(part, np.ndarray | SumTree))

    def _count(self, added: int) -> None:
        self.issued = added
        self.size = added if added < self.capacity else self.capacity
        self.oldest = added - self.size
