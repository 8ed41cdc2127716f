"""The store read as pairs of an observation and a later one of the same trajectory."""

from typing import Any

import numpy as np

from relive.core.nested import Array, Nested
from relive.replay.batches import PairBatch
from relive.replay.buffers.common import StoredBuffer
from relive.replay.inputs import arguments
from relive.replay.inputs.arguments import Setting
from relive.replay.inputs.trajectories import TERMINAL_FLAGS, read_episode, without_unseen_successor
from relive.replay.kernels.read import PLACES, read_future_pairs
from relive.replay.registry import register_buffer
from relive.replay.storage.store import Store


def _terminal_flags(name: str, value: Any) -> str:
    return arguments.choice(name, value, TERMINAL_FLAGS)


@register_buffer
class EpisodicReplayBuffer(StoredBuffer):
    """Future pairs. Give `capacity`, or `max_episodes` and `max_episode_length`, whose product it is."""

    terminal_flags = Setting(_terminal_flags)
    """"doubled" reads data sets that flag both the last acting step and the final observation."""
    n_step = arguments.Absent("a pair's distance is drawn by `discount`")

    def __init__(
        self,
        capacity: int | None = None,
        *,
        max_episodes: int | None = None,
        max_episode_length: int | None = None,
        terminal_flags: str = "single",
        **options: Any,
    ) -> None:
        if max_episodes is not None or max_episode_length is not None:
            if capacity is not None:
                raise TypeError("capacity: expected either it or max_episodes and max_episode_length, got both")
            episodes = arguments.count("max_episodes", max_episodes)
            capacity = episodes * arguments.count("max_episode_length", max_episode_length)
        if capacity is None:
            raise TypeError("capacity: expected either it or max_episodes and max_episode_length, got neither")
        super().__init__(capacity, **options)
        self.terminal_flags = terminal_flags

    def add_episode(
        self,
        states: Nested,
        actions: Nested = None,
        rewards: Any = None,
        network_output: Nested = None,
        *,
        terminated: bool = True,
        terminal_flags: str | None = None,
    ) -> None:
        """As in every buffer. `terminal_flags` overrides the buffer's own for this call."""
        flags = _terminal_flags("terminal_flags", terminal_flags or self.terminal_flags)
        data = read_episode(states, actions, rewards, network_output, terminated, flags)
        self._add_trajectories(without_unseen_successor(data))

    def sample(self, batch_size: int, discount: float, min_offset: int = 1) -> PairBatch:
        """Draw starts uniformly, and offsets from `min_offset` on with chance proportional to discount**offset."""
        return self._sample(batch_size, 0.0, *_checked(discount, min_offset))

    def get(self, ids: Any, discount: float = 0.0, min_offset: int = 1) -> PairBatch:
        """Return pairs that start at these ids, with no side effect. By default each is one step long."""
        return self._get(ids, 0.0, *_checked(discount, min_offset))

    def describe(self) -> list[str]:
        return ["future pairs", "uniform"]

    def _read(self, store: Store, ids: Array, weight: Array, rng: Array, *options: Any) -> PairBatch:
        discount, min_offset = options
        lead, rows = ids.shape, len(ids)
        observations, payloads = store.obs_layout, store.payload_layout
        obs_block, (obs,) = observations.allocate_trees(lead, rows)
        next_block, (next_obs,) = observations.allocate_trees(lead, rows)
        payload_block, (action, extras) = payloads.allocate_trees(lead, rows)
        offset = np.empty(rows, np.int64)
        read_future_pairs.call(
            store.tables,
            observations.table,
            payloads.table,
            ids,
            rng,
            discount,
            min_offset,
            np.empty((PLACES, rows), np.int64),
            obs_block,
            next_block,
            payload_block,
            offset,
        )
        return PairBatch(obs, action, next_obs, offset, ids, extras)


def _checked(discount: Any, min_offset: Any) -> tuple[float, int]:
    return arguments.fraction("discount", discount), arguments.count("min_offset", min_offset, 0, 1)
