"""Two pools of finished episodes: the most recent ones, and the best of those before them."""

from typing import Any

import numpy as np

from relive.core.nested import Array
from relive.replay import arguments
from relive.replay.kernels import priorities
from relive.replay.kernels.random import fill_uniform
from relive.replay.kernels.tables import OPEN
from relive.replay.selectors.prioritized import Prioritized
from relive.replay.selectors.sum_tree import SumTree
from relive.replay.store import Store

_POOLED = np.dtype([("number", np.int64), ("first_id", np.int64), ("length", np.int64), ("score", np.float64)])
"""A finished episode. Its steps have consecutive ids. A score of NaN is worked out when next needed."""

RECENT, TOP = range(2)


class Pools(Prioritized):
    """Episodes are listed in the order in which they finished, so the last ones are the recent pool.

    An episode that changes pool stays where it is in the store. Only its mass moves to the other tree.
    """

    def __init__(
        self, alpha: float, recent_capacity: int, top_capacity: int, recent_fraction: float, rank_by: str
    ) -> None:
        super().__init__(alpha)
        self._recent_capacity, self._top_capacity = recent_capacity, top_capacity
        self._recent_fraction, self._rank_by = recent_fraction, rank_by
        self._episodes = np.zeros(0, _POOLED)
        self._id_by_slot = np.zeros(0, np.int64)
        self._trees = [SumTree(0), SumTree(0)]

    def attach(self, store: Store) -> None:
        self._store = store
        self._grow()

    def admit(self, store: Store) -> None:
        self._grow()
        for number in store.take_closed():
            self._enter(number, self.issued)
            slots = self._slots(-1)
            self.issued += len(slots)
            self.by_slot[slots] = self.largest
            self._set_masses(RECENT, slots)
            if self._top_count:
                slots = self._slots(self._top_count - 1)
                self._trees[RECENT].set(slots, 0.0)
                self._set_masses(TOP, slots)
            if self._top_count > self._top_capacity:
                self._drop_lowest()

    def ids(self) -> Array:
        return self._nth_ids(np.arange(self.size))

    def holds(self, ids: Array) -> Array:
        if not self.size:
            return np.zeros(len(ids), bool)
        rows, times = self._find(ids)
        return (rows >= 0) & (times < self._episodes["length"][rows])

    def positions(self, ids: Array) -> Array:
        rows, times = self._find(ids)
        tables = self._store.tables
        starts = tables.episodes["start"][self._episodes["number"][rows]]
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
        return np.where(self._find(ids)[0] >= self._top_count, *chances)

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
        self._set_masses(RECENT, slots[rows >= self._top_count])
        self._set_masses(TOP, slots[rows < self._top_count])
        if self._rank_by == "priority":
            self._episodes["score"][rows] = np.nan

    def finished(self) -> list[int]:
        """Return the store's numbers of the pooled episodes, oldest first."""
        return self._episodes["number"].tolist()

    def state(self) -> dict[str, Any]:
        return super().state() | {"issued": self.issued, "first_ids": self._episodes["first_id"].tolist()}

    def arrays(self) -> list[Array]:
        return [self.by_slot]

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        for number, first_id in zip(self._store.take_closed(), state["first_ids"], strict=True):
            self._enter(number, arguments.count("first_ids", first_id, self.issued))
            self.issued = first_id + len(self._slots(-1))
        self.issued = arguments.count("issued", state["issued"], self.issued)
        for row in range(len(self._episodes)):
            self._set_masses(TOP if row < self._top_count else RECENT, self._slots(row))

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(tree.nbytes for tree in self._trees)

    @property
    def _top_count(self) -> int:
        return max(0, len(self._episodes) - self._recent_capacity)

    def _share(self, pool: int) -> float:
        recent = self._recent_fraction if self._top_count else 1.0
        return recent if pool == RECENT else 1 - recent

    def _steps(self, pool: int) -> int:
        top = int(self._episodes["length"][: self._top_count].sum())
        return top if pool == TOP else self.size - top

    def _find(self, ids: Array) -> tuple[Array, Array]:
        """Return, for ids [B], the last episode that starts no later, and the distance from its start."""
        first_ids = self._episodes["first_id"]
        rows = first_ids.searchsorted(ids, "right") - 1
        return rows, ids - first_ids[rows]

    def _nth_ids(self, places: Array) -> Array:
        """Return the ids at these places [B] of the list of all held ids."""
        starts = np.cumsum(self._episodes["length"]) - self._episodes["length"]
        rows = starts.searchsorted(places, "right") - 1
        return self._episodes["first_id"][rows] + places - starts[rows]

    def _slots(self, row: int) -> Array:
        return self._store.entries(self._episodes["number"][row])["slot"].astype(np.int64)

    def _set_masses(self, pool: int, slots: Array) -> None:
        tree = self._trees[pool]
        priorities.set_masses.call(tree.sums, tree.levels, self.by_slot, slots.copy(), self.alpha)

    def _enter(self, number: int, first_id: int) -> None:
        slots = self._store.entries(number)["slot"]
        self._id_by_slot[slots] = np.arange(first_id, first_id + len(slots))
        self._episodes = np.append(self._episodes, np.array((number, first_id, len(slots), np.nan), _POOLED))
        self.size += len(slots)

    def _drop_lowest(self) -> None:
        scores = self._episodes["score"][: self._top_count]
        for row in np.flatnonzero(np.isnan(scores)).tolist():
            entries = self._store.entries(self._episodes["number"][row])
            if self._rank_by == "return":
                scores[row] = entries["reward"].sum(dtype=np.float64)
            else:
                values = self.by_slot[entries["slot"]]
                # Taken about one of its values, the mean of equal priorities is exact, so ties stay ties.
                scores[row] = values[0] + (values - values[0]).mean()
        lowest = int(scores.argmin())
        slots, number = self._slots(lowest), int(self._episodes["number"][lowest])
        self._trees[TOP].set(slots, 0.0)
        self._episodes = np.delete(self._episodes, lowest)
        self.size -= len(slots)
        self._store.drop(number)

    def _grow(self) -> None:
        before, slots = len(self.by_slot), len(self._store.tables.slots)
        if slots == before:
            return
        self.by_slot = np.pad(self.by_slot, (0, slots - before))
        self._id_by_slot = np.pad(self._id_by_slot, (0, slots - before))
        for pool, old in enumerate(self._trees):
            tree = self._trees[pool] = SumTree(slots)
            tree.masses[:before] = old.masses
            tree.rebuild(before)
