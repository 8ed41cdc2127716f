"""The arrays of a sum tree, around the kernels that work on them."""

import numpy as np

from relive.core.memory import aligned_zeros
from relive.core.nested import Array
from relive.replay.kernels import tree


class SumTree:
    def __init__(self, leaves: int) -> None:
        starts, nodes = [0], max(leaves, 2)
        while nodes > 1:
            nodes = -(-nodes // tree.FAN_OUT)
            starts.append(starts[-1] + nodes * tree.FAN_OUT)
        self.levels = np.array(starts, np.int64)
        self.sums = aligned_zeros((starts[-1] + 1,), np.float64)
        self.masses = self.sums[:leaves]
        self.nbytes = self.sums.nbytes

    @property
    def total(self) -> float:
        return self.sums.item(-1)

    def set(self, slots: Array, masses: Array | float) -> None:
        self.masses[slots] = masses
        tree.rebuild_above(self.sums, self.levels, slots.astype(np.int64))

    def rebuild(self, count: int) -> None:
        """Bring the sums in line with the first `count` masses."""
        if count:
            tree.rebuild_above_range(self.sums, self.levels, 0, count)

    def draw(self, rng: Array, count: int) -> Array:
        """Return slots [count], one from each equal share of a positive total."""
        slots = np.empty(count, np.int64)
        tree.draw_leaves(self.sums, self.levels, rng, slots, np.empty(count))
        return slots
