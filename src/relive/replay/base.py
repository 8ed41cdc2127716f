"""What every buffer offers, built on the three methods that a third-party buffer has to write."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import numpy as np

from relive.core import nested
from relive.core.nested import Nested
from relive.replay.inputs.casting import as_rewards, as_streams, split_turns
from relive.replay.inputs.collecting import EpisodeCollector
from relive.replay.inputs.staging import Staging
from relive.replay.storage.layout import infer_layouts


class BaseReplayBuffer(ABC):
    """Subclasses define `add_episode`, `sample` and `size`, and need not call `__init__`."""

    @abstractmethod
    def add_episode(
        self,
        states: Nested,
        actions: Nested = None,
        rewards: Any = None,
        network_output: Nested = None,
        *,
        terminated: bool = True,
    ) -> None:
        """Store T + 1 states and T actions and rewards. `terminated=False` means a time limit."""

    @abstractmethod
    def sample(self, batch_size: int, *args: Any, **kwargs: Any) -> Any:
        """Draw a batch, with replacement."""

    @abstractmethod
    def size(self) -> int:
        """Return how many transitions can be sampled."""

    def add(
        self,
        obs: Nested,
        action: Nested,
        reward: Any,
        next_obs: Nested,
        terminated: Any,
        truncated: Any,
        *,
        env_ids: Any = None,
        extras: Nested = None,
        bonus: Any = None,
    ) -> None:
        """Add one step of each of N streams; every array is [N, ...].

        Here the steps wait until their episode ends, and then go to `add_episode`.
        """
        self._collector().add(obs, action, reward, next_obs, terminated, truncated, env_ids, extras, bonus)

    def add_block(
        self,
        obs: Nested,
        action: Nested,
        reward: Any,
        next_obs: Nested,
        terminated: Any,
        truncated: Any,
        *,
        env_ids: Any,
        extras: Nested = None,
        bonus: Any = None,
    ) -> None:
        """Add many turns at once. Every array is [N, ...], with rows in time order, and `env_ids` may repeat.

        The result is that of one `add` for each turn, which is how it is done here.
        """
        lead = as_rewards(reward).shape
        streams = as_streams(env_ids, lead[0])
        # Checked as a whole, so that a fault in a late turn does not leave the early ones added.
        staging = Staging(*infer_layouts(obs, action, extras, lead), lead)
        staging.take(obs, action, reward, next_obs, terminated, truncated, streams, extras, bonus)
        staging.check_scalars()
        block = obs, action, reward, next_obs, terminated, truncated, extras, bonus
        for turn in split_turns(streams):
            *step, turn_extras, turn_bonus = nested.map_leaves(partial(_rows, turn), block)
            self.add(*step, env_ids=streams[turn], extras=turn_extras, bonus=turn_bonus)

    def add_step(
        self,
        obs: Nested,
        action: Nested,
        reward: Any,
        next_obs: Nested,
        terminated: Any,
        truncated: Any,
        *,
        env_ids: Any = None,
        extras: Nested = None,
        bonus: Any = None,
    ) -> None:
        """Add one step of one stream, with no leading axis."""
        *step, extras, bonus = nested.map_leaves(
            lambda leaf: None if leaf is None else np.asarray(leaf)[None],
            (obs, action, reward, next_obs, terminated, truncated, extras, bonus),
        )
        self.add(*step, env_ids=env_ids, extras=extras, bonus=bonus)

    def end_episode(self, env_ids: Any) -> None:
        """Cut these streams, as a time limit would."""
        self._collector().cut(env_ids)

    def update_priorities(self, ids: Any, td_errors: Any) -> None:  # noqa: B027
        """Does nothing in a buffer without priorities."""

    def ready(self, min_size: int = 1) -> bool:
        """Say whether at least `min_size` transitions, and at least one, can be sampled."""
        return self.size() >= max(min_size, 1)

    def describe(self) -> list[str]:
        """Name the stages between a step and a batch."""
        return [type(self).__name__]

    def __len__(self) -> int:
        return self.size()

    def _collector(self) -> EpisodeCollector:
        collector: EpisodeCollector = vars(self).get("_waiting") or vars(self).setdefault(
            "_waiting", EpisodeCollector(self)
        )
        return collector


def _rows(rows: slice, leaf: Any) -> Any:
    return None if leaf is None else leaf[rows]
