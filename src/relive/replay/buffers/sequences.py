"""The store read as windows of consecutive steps, for recurrent agents."""

from pathlib import Path
from typing import Any

import numpy as np

from relive.core import old_names
from relive.core.nested import Array
from relive.replay.batches import SequenceBatch
from relive.replay.buffers.weighted import WeightedBuffer
from relive.replay.inputs import arguments
from relive.replay.inputs.arguments import Fixed, Setting
from relive.replay.inputs.casting import as_array, as_ids, with_shape
from relive.replay.kernels.read import PLACES
from relive.replay.kernels.windows import read_windows, reduce_window_errors
from relive.replay.registry import BUFFER_REGISTRY, register_buffer
from relive.replay.selectors.pools import Pools
from relive.replay.storage.layout import Layout
from relive.replay.storage.store import MAX_CAPACITY, Store

MAX_WINDOW = 2**20


@register_buffer
class SequenceReplayBuffer(WeightedBuffer):
    """Windows of `burn_in + length` steps. An id names the first step after the burn-in."""

    length = Fixed(lambda name, steps: arguments.count(name, steps, 1, MAX_WINDOW))
    burn_in = Fixed(lambda name, steps: arguments.count(name, steps, 0, MAX_WINDOW))
    n_step = arguments.Absent("a window holds each step's own reward, for the learner to sum")

    def __init__(self, capacity: int, *, length: int, burn_in: int = 0, alpha: float = 0.0, **options: Any) -> None:
        super().__init__(capacity, alpha=alpha, **options)
        self.length, self.burn_in = length, burn_in
        # By slot, the count of added steps when it was last drawn. A window of a running episode grows,
        # and the errors that come back for it cover only the steps that it had then.
        self._drawn_at = np.zeros(0, np.int64)

    def sample(self, batch_size: int, beta: float | None = None) -> SequenceBatch:
        """Draw with replacement. `beta` overrides the schedule of the importance weights."""
        return self._sample(batch_size, self._beta(beta), True)

    def get(self, ids: Any, beta: float | None = None) -> SequenceBatch:
        """Return what `sample` would for these ids, with no side effect."""
        return self._get(ids, self._beta(beta), False)

    def update_priorities(self, ids: Any, td_errors: Any, *, mask: Any = None) -> None:
        """Take errors [B], or [B, length], whose unmasked sizes count as 0.9 * max + 0.1 * mean.

        Pass the batch's `mask` if a window of a running episode may have been drawn again since.
        """
        ids, errors = as_ids(ids, "ids"), as_array(td_errors, "td_errors")
        if mask is not None and errors.shape == (len(ids), self.length):
            counts = with_shape(mask, (len(ids), self.burn_in + self.length), "mask")[:, self.burn_in :] != 0
            sizes = np.where(counts, np.abs(errors), 0)
            errors = 0.9 * sizes.max(1) + 0.1 * sizes.sum(1) / np.maximum(counts.sum(1), 1)
        if errors.ndim == 2 and errors.shape not in ((len(ids), 1), (len(ids), self.length)):
            expected = f"({len(ids)},) or ({len(ids)}, {self.length}), without the burn-in"
            raise ValueError(f"td_errors: expected shape {expected}, got {errors.shape}")
        with self._lock:
            held = self._selector.holds(ids)
            if errors.ndim == 2 and errors.shape[1] > 1:
                errors = self._reduced(ids, errors, held)
            super().update_priorities(ids, errors)
            if len(self._drawn_at):
                self._drawn_at[ids[held] % self.capacity] = 0

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._drawn_at.nbytes

    def describe(self) -> list[str]:
        windows = f"sequences({self.length}, burn-in {self.burn_in}, γ={self.gamma:g})"
        return [windows, *self._describe_priorities()]

    def _reduced(self, ids: Array, errors: Array, held: Array) -> Array:
        """Return errors [B] from errors [B, length]."""
        reduced = np.zeros(len(ids))
        if self._store is not None and held.any():
            sizes, places = np.empty(np.count_nonzero(held)), np.empty((PLACES, len(ids)), np.int64)
            positions, steps = (self._selector.positions(ids[held]), np.ascontiguousarray(errors[held], np.float64))
            reduce_window_errors(self._store.tables, positions, self._drawn_at, steps, places, sizes)
            reduced[held] = sizes
        return reduced

    def _read(self, store: Store, ids: Array, weight: Array, rng: Array, *options: Any) -> SequenceBatch:
        (is_drawn,) = options
        rows, steps = len(ids), self.burn_in + self.length
        observations, payloads = store.obs_layout, store.payload_layout
        obs_block, (obs,) = observations.allocate_trees((rows, steps + 1), rows * (steps + 1))
        payload_block, (action, extras) = payloads.allocate_trees((rows, steps), rows * steps)
        initial_block, (_, initial_extras) = payloads.allocate_trees((rows,), rows)
        reward, discount = np.empty((rows, steps), np.float32), np.empty((rows, steps), np.float32)
        mask = np.empty((rows, steps), bool)
        read_windows.call(
            store.tables,
            observations.table,
            payloads.table,
            self._selector.positions(ids),
            self.burn_in,
            self.gamma,
            self._reward_rule(),
            np.empty((PLACES, rows), np.int64),
            np.empty((2, steps + 1), np.int64),
            obs_block,
            payload_block,
            initial_block,
            reward,
            discount,
            mask,
        )
        if is_drawn and len(self._drawn_at):
            self._drawn_at[ids % self.capacity] = store.added
        return SequenceBatch(obs, action, reward, discount, mask, extras, initial_extras, weight, ids)

    def _attach(self, store: Store) -> None:
        self._drawn_at = np.zeros(len(store.tables.slots) if store.is_ring else 0, np.int64)
        super()._attach(store)

    def _saved_arrays(self) -> list[Array]:
        return [*super()._saved_arrays(), self._drawn_at[: self._selector.size]]


@register_buffer
class RecentTopReplayBuffer(SequenceReplayBuffer):
    """Windows of finished episodes, from a pool of the latest and a pool of the best before them."""

    recent_capacity = Fixed(arguments.count)
    top_capacity = Fixed(lambda name, episodes: arguments.count(name, episodes, 0))
    recent_fraction = Fixed(arguments.fraction)
    rank_by = Fixed(lambda name, value: arguments.choice(name, value, ("priority", "return")))
    max_episode_length = Setting(arguments.count)
    """An episode that reaches this many steps is closed as if cut, and its stream starts a new one."""

    def __init__(
        self,
        recent_capacity: int = 10,
        top_capacity: int = 300,
        *,
        recent_fraction: float = 0.5,
        length: int = 50,
        alpha: float = 0.6,
        rank_by: str = "priority",
        max_episode_length: int = 1_000,
        **options: Any,
    ) -> None:
        if "capacity" in options:
            raise TypeError("capacity: this buffer counts episodes; set recent_capacity and top_capacity")
        super().__init__(MAX_CAPACITY, length=length, alpha=alpha, **options)
        self.recent_capacity, self.top_capacity = recent_capacity, top_capacity
        self.recent_fraction, self.rank_by, self.max_episode_length = (recent_fraction, rank_by, max_episode_length)
        self._selector = Pools(self.alpha, self.recent_capacity, self.top_capacity, self.recent_fraction, self.rank_by)

    def describe(self) -> list[str]:
        pools = f"recent({self.recent_capacity}) + top({self.top_capacity}, by {self.rank_by})"
        return [pools, *super().describe()]

    def _allocate(self, obs_layout: Layout, payload_layout: Layout, directory: Path | None) -> Store:
        return Store(obs_layout, payload_layout, None, directory=directory, max_length=self.max_episode_length)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "max_episode_length" and self._store is not None:
            with self._lock:
                self._store.tables.counters["max_length"] = self.max_episode_length


for _old_name, _name in old_names.BUFFERS.items():
    BUFFER_REGISTRY[_old_name] = BUFFER_REGISTRY[_name]
