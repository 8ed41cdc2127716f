"""Two pools of finished episodes: the most recent ones, and the best of those before them."""

from typing import Any

import numpy as np

from relive.core.nested import Array
from relive.replay.inputs import arguments
from relive.replay.kernels import priorities
from relive.replay.kernels.random import fill_uniform
from relive.replay.kernels.tables import OPEN
from relive.replay.selectors.lowest import LowestFirst
from relive.replay.selectors.prioritized import Prioritized
from relive.replay.selectors.sum_tree import SumTree
from relive.replay.storage.store import Store

RECENT, TOP = range(2)


class Pools(Prioritized):
    """Episodes are listed in the order in which they finished, so the last ones are the recent pool.

    An episode that changes pool stays where it is in the store. Only its mass moves to the other tree.
    An episode's steps have consecutive ids. A dropped one keeps its row, with a length of 0, until the list is full.
    """

    ADMITS_BLOCKS = False  # The next turn reuses the slots of a dropped episode.

    def __init__(
        self, alpha: float, recent_capacity: int, top_capacity: int, recent_fraction: float, rank_by: str
    ) -> None:
        super().__init__(alpha)
        self._recent_capacity, self._top_capacity = recent_capacity, top_capacity
        self._recent_fraction, self._rank_by = recent_fraction, rank_by
        self._numbers, self._first_ids, self._lengths = np.zeros((3, 0), np.int64)
        self._rows = 0
        self._top_count = 0
        self._top_by_score = LowestFirst()
        """The first ids of the top pool's episodes."""
        self._id_by_slot = np.zeros(0, np.int64)
        self._trees = [SumTree(0), SumTree(0)]

    def attach(self, store: Store) -> None:
        self._store = store
        self._grow()

    def admit(self, store: Store) -> None:
        self._grow()
        for number in store.take_closed():
            self._enter(number, self.issued)
            slots = self._slots(self._rows - 1)
            self.issued += len(slots)
            self.by_slot[slots] = self.largest
            self._set_masses(RECENT, slots)
            if self._first_recent:
                slots = self._slots(self._first_recent - 1)
                self._trees[RECENT].set(slots, 0.0)
                self._set_masses(TOP, slots)
            if self._top_count > self._top_capacity:
                self._drop_lowest()

    def ids(self) -> Array:
        return self._nth_ids(np.arange(self.size))

    def spaced_ids(self, count: int) -> Array:
        if self.size <= count:
            return self.ids()
        ids = self._id_by_slot[:: len(self._id_by_slot) // count + 1]
        return np.append(ids[self.holds(ids)][: count - 1], self.issued - 1)

    def holds(self, ids: Array) -> Array:
        if not self.size:
            return np.zeros(len(ids), bool)
        rows, times = self._find(ids)
        return (rows >= 0) & (times < self._lengths[rows])

    def positions(self, ids: Array) -> Array:
        rows, times = self._find(ids)
        tables = self._store.tables
        starts = tables.episodes["start"][self._numbers[rows]]
        return tables.index["slot"][starts + times].astype(np.int64)

    def ages(self, slots: Array, states: Array) -> Array:
        return np.where(states == OPEN, self.issued, self._id_by_slot[slots])

    def draw(self, rng: Array, count: int, beta: float) -> tuple[Array, Array]:
        ids, weight, points = np.empty(count, np.int64), np.empty(count, np.float32), np.empty(count)
        fill_uniform(rng, points)
        is_recent = points < self._share(RECENT)
        for pool, rows in ((RECENT, np.flatnonzero(is_recent)), (TOP, np.flatnonzero(~is_recent))):
            if self._trees[pool].total:
                ids[rows] = self._id_by_slot[self._trees[pool].draw(rng, len(rows))]
            else:
                fill_uniform(rng, points[: len(rows)])
                steps = (points[: len(rows)] * self._steps(pool)).astype(np.int64)
                ids[rows] = self._nth_ids(steps + (self._steps(TOP) if pool == RECENT else 0))
        priorities.importance_weights(self.chances(ids), beta, weight)
        return ids, weight

    def chances(self, ids: Array) -> Array:
        slots, chances = self.positions(ids), []
        for pool, tree in enumerate(self._trees):
            within = tree.masses[slots] / tree.total if tree.total else 1 / max(self._steps(pool), 1)
            chances.append(self._share(pool) * within)
        return np.where(self._find(ids)[0] >= self._first_recent, *chances)

    def update(self, ids: Array, errors: Array, eps: float) -> None:
        self.check_update(ids, errors, eps)
        held = self.holds(ids)
        if not held.any():
            return
        rows, slots = self._find(ids[held])[0], self.positions(ids[held])
        _, largest = priorities.set_priorities.call(
            self.by_slot, slots, errors[held], 0, len(self.by_slot), eps, self._limit
        )
        self.largest = max(self.largest, largest)
        is_top = rows < self._first_recent
        self._set_masses(RECENT, slots[~is_top])
        self._set_masses(TOP, slots[is_top])
        if self._rank_by == "priority":
            self._top_by_score.rescore(self._first_ids[rows[is_top]].tolist())

    def finished(self) -> list[int]:
        """Return the store's numbers of the pooled episodes, oldest first."""
        return self._numbers[self._held_rows()].tolist()

    def state(self) -> dict[str, Any]:
        return super().state() | {"issued": self.issued, "first_ids": self._first_ids[self._held_rows()].tolist()}

    def arrays(self) -> list[Array]:
        return [self.by_slot]

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        for number, first_id in zip(self._store.take_closed(), state["first_ids"], strict=True):
            self._enter(number, arguments.count("first_ids", first_id, self.issued))
            self.issued = first_id + len(self._slots(self._rows - 1))
        self.issued = arguments.count("issued", state["issued"], self.issued)
        for row in range(self._rows):
            self._set_masses(TOP if row < self._first_recent else RECENT, self._slots(row))

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(tree.nbytes for tree in self._trees)

    @property
    def _first_recent(self) -> int:
        """The row at which the recent pool begins. None of its episodes has been dropped."""
        return max(0, self._rows - self._recent_capacity)

    def _held_rows(self) -> Array:
        return np.flatnonzero(self._lengths[: self._rows])

    def _share(self, pool: int) -> float:
        recent = self._recent_fraction if self._top_count else 1.0
        return recent if pool == RECENT else 1 - recent

    def _steps(self, pool: int) -> int:
        recent = int(self._lengths[self._first_recent : self._rows].sum())
        return recent if pool == RECENT else self.size - recent

    def _find(self, ids: Array) -> tuple[Array, Array]:
        """Return, for ids [B], the last episode that starts no later, and the distance from its start."""
        first_ids = self._first_ids[: self._rows]
        rows = first_ids.searchsorted(ids, "right") - 1
        return rows, ids - first_ids[rows]

    def _nth_ids(self, places: Array) -> Array:
        """Return the ids at these places [B] of the list of all held ids."""
        lengths = self._lengths[: self._rows]
        starts = np.cumsum(lengths) - lengths
        rows = starts.searchsorted(places, "right") - 1
        return self._first_ids[rows] + places - starts[rows]

    def _slots(self, row: int) -> Array:
        return self._store.entries(self._numbers[row])["slot"].astype(np.int64)

    def _set_masses(self, pool: int, slots: Array) -> None:
        tree = self._trees[pool]
        priorities.set_masses.call(tree.sums, tree.levels, self.by_slot, slots.copy(), self.alpha)

    def _enter(self, number: int, first_id: int) -> None:
        slots = self._store.entries(number)["slot"]
        self._id_by_slot[slots] = np.arange(first_id, first_id + len(slots))
        if self._rows == len(self._numbers):
            self._make_rows()
        row = self._rows
        self._numbers[row], self._first_ids[row], self._lengths[row] = number, first_id, len(slots)
        self._rows += 1
        self.size += len(slots)
        if self._first_recent:
            self._top_count += 1
            self._top_by_score.rescore([int(self._first_ids[self._first_recent - 1])])

    def _make_rows(self) -> None:
        """Remove the rows of dropped episodes. Free rows in proportion keep the cost per episode constant."""
        held = self._held_rows()
        self._numbers, self._first_ids, self._lengths = (
            np.pad(column[held], (0, len(held) + 16)) for column in (self._numbers, self._first_ids, self._lengths)
        )
        self._rows = len(held)

    def _row_of(self, first_id: int) -> int:
        return int(self._first_ids[: self._rows].searchsorted(first_id))

    def _score(self, first_id: int) -> float:
        entries = self._store.entries(self._numbers[self._row_of(first_id)])
        if self._rank_by == "return":
            return float(entries["reward"].sum(dtype=np.float64))
        values = self.by_slot[entries["slot"]]
        # Taken about one of its values, the mean of equal priorities is exact, so ties stay ties.
        return float(values[0] + (values - values[0]).mean())

    def _drop_lowest(self) -> None:
        row = self._row_of(self._top_by_score.pop(self._score))
        slots = self._slots(row)
        self._trees[TOP].set(slots, 0.0)
        self._lengths[row] = 0
        self._top_count -= 1
        self.size -= len(slots)
        self._store.drop(int(self._numbers[row]))

    def _grow(self) -> None:
        before, slots = len(self.by_slot), len(self._store.tables.slots)
        if slots == before:
            return
        self.by_slot = np.pad(self.by_slot, (0, slots - before))
        self._id_by_slot = np.pad(self._id_by_slot, (0, slots - before), constant_values=-1)
        for pool, old in enumerate(self._trees):
            tree = self._trees[pool] = SumTree(slots)
            tree.masses[:before] = old.masses
            tree.rebuild(before)
