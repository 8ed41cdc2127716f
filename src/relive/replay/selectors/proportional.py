"""Chances in proportion to priority**alpha (Schaul et al. 2016), over a ring."""

from typing import Any

import numpy as np

from relive.core.nested import Array
from relive.replay.kernels import priorities
from relive.replay.selectors.prioritized import Prioritized
from relive.replay.selectors.sum_tree import SumTree
from relive.replay.storage.store import Store


class Proportional(Prioritized):
    BYTES_PER_STEP = 18

    def attach(self, store: Store) -> None:
        super().attach(store)
        self._tree = SumTree(self.capacity)

    def draw(self, rng: Array, count: int, beta: float) -> tuple[Array, Array]:
        tree = self._tree
        if not tree.total:
            return super().draw(rng, count, beta)
        ids, weight = np.empty(count, np.int64), np.empty(count, np.float32)
        priorities.draw_proportional.call(
            tree.sums, tree.levels, rng, self.oldest, self.capacity, beta, ids, np.empty(count), weight
        )
        return ids, weight

    def chances(self, ids: Array) -> Array:
        return self._tree.masses[ids % self.capacity]

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        # Through the same kernel as always: NumPy's power may differ in the last bit.
        for begin in range(0, self.size, 2**20):
            self._changed(np.arange(begin, min(begin + 2**20, self.size), dtype=np.int64))

    def _fill(self, begin: int, end: int) -> None:
        tree = self._tree
        priorities.fill_proportional.call(tree.sums, tree.levels, self.by_slot, begin, end, self.largest, self.alpha)

    def _changed(self, slots: Array) -> None:
        priorities.set_masses.call(self._tree.sums, self._tree.levels, self.by_slot, slots, self.alpha)
