"""The store read as n-step transitions."""

from typing import Any

import numpy as np

from relive.core.nested import Array
from relive.replay.batches import TransitionBatch
from relive.replay.buffers.common import StoredBuffer
from relive.replay.buffers.weighted import WeightedBuffer
from relive.replay.inputs import arguments
from relive.replay.inputs.arguments import Fixed, Setting
from relive.replay.kernels.read import PLACES, read_transitions
from relive.replay.registry import register_buffer
from relive.replay.selectors.ranked import Ranked
from relive.replay.storage.store import Store


@register_buffer
class ReplayBuffer(StoredBuffer):
    """The newest `capacity` transitions, drawn uniformly. Returns are summed when sampling."""

    n_step = Setting(arguments.count)

    def __init__(self, capacity: int, *, n_step: int = 1, **options: Any) -> None:
        super().__init__(capacity, **options)
        self.n_step = n_step

    def sample(self, batch_size: int, beta: float | None = None) -> TransitionBatch:
        """Draw with replacement. `beta` overrides the schedule of the importance weights, if any."""
        return self._sample(batch_size, self._beta(beta))

    def get(self, ids: Any, beta: float | None = None) -> TransitionBatch:
        """Return what `sample` would for these ids, with no side effect."""
        return self._get(ids, self._beta(beta))

    def describe(self) -> list[str]:
        return [f"n-step({self.n_step}, γ={self.gamma:g})", "uniform"]

    def _beta(self, beta: float | None) -> float:
        return 0.0

    def _read(self, store: Store, ids: Array, weight: Array, rng: Array, *options: Any) -> TransitionBatch:
        return self._read_transitions(store, ids, weight, np.empty((PLACES, len(ids)), np.int64))

    def _read_transitions(self, store: Store, ids: Array, weight: Array, places: Array) -> TransitionBatch:
        """Also fill `places` [PLACES, B] with where the steps lie."""
        lead, rows = ids.shape, len(ids)
        observations, payloads = store.obs_layout, store.payload_layout
        obs_block, (obs,) = observations.allocate_trees(lead, rows)
        next_block, (next_obs,) = observations.allocate_trees(lead, rows)
        payload_block, (action, extras) = payloads.allocate_trees(lead, rows)
        reward, discount, terminated = (np.empty(rows, np.float32), np.empty(rows, np.float32), np.empty(rows, bool))
        read_transitions.call(
            store.tables,
            observations.table,
            payloads.table,
            ids,
            self.n_step,
            self.gamma,
            self._reward_rule(),
            places,
            obs_block,
            next_block,
            payload_block,
            reward,
            discount,
            terminated,
        )
        return TransitionBatch(obs, action, reward, next_obs, discount, terminated, weight, ids, extras)


@register_buffer
class PrioritizedReplayBuffer(WeightedBuffer, ReplayBuffer):
    """Transitions drawn in proportion to priority**alpha, or to rank**-alpha."""

    rank_based = Fixed(arguments.flag)

    def __init__(self, capacity: int, *, alpha: float = 0.6, rank_based: bool = False, **options: Any) -> None:
        super().__init__(capacity, alpha=alpha, **options)
        self.rank_based = rank_based
        if self.rank_based and self.alpha:
            self._selector = Ranked(self.alpha)

    def describe(self) -> list[str]:
        return super().describe()[:1] + self._describe_priorities("rank PER" if self.rank_based else "PER")
