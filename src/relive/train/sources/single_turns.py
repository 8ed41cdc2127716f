"""Lets the trainer use a source that takes one turn at a time, such as a `VectorSource` or a user's own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space

from relive.agents import BaseAgent
from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.core.steps import NO_STREAMS, Block, ChooseActions, Source, Steps
from relive.envs.values import require_finite
from relive.spaces.batches import layout_of
from relive.train.learner import Learner
from relive.train.pacing import Pacer
from relive.train.sources.protocol import BlockSource, Resumed, SourceInfo

_COLUMN_SPACES: dict[str, Space[Any]] = {
    "env_ids": Space((), np.int64),
    "reward": Space((), np.float64),
    "terminated": Space((), bool),
    "truncated": Space((), bool),
}


class SingleTurns(BlockSource):
    """A `relive.core.Source`, which may also have `cut_env_ids`, `restart`, `state_dict` and `load_state_dict`."""

    def __init__(self, source: Source, summary: str, *, is_trusted: bool) -> None:
        self._source = source
        self._is_trusted = is_trusted
        self.info = SourceInfo({"": (source.observation_space, source.action_space)}, summary)

    def prepare(self, agents: Mapping[str, BaseAgent]) -> Pacer:
        return Pacer()

    def start(self, learner: Learner, resumed: Resumed | None) -> None:
        if resumed is None:
            return
        if resumed.state and hasattr(self._source, "load_state_dict"):
            self._source.load_state_dict(resumed.state)
        if hasattr(self._source, "restart"):
            self._source.restart(resumed.seed)

    def collect(self, learner: Learner, wanted: int) -> Block:
        source = self._source
        steps = (
            source.collect(learner.choose_actions) if self._is_trusted else self._checked_turn(learner.choose_actions)
        )
        cuts = np.asarray(getattr(source, "cut_env_ids", NO_STREAMS), np.int64)
        return Block(steps, (len(steps.env_ids),), cuts)

    def measure(self) -> dict[str, float]:
        return {}

    def state_dict(self) -> dict[str, Any]:
        return self._source.state_dict() if hasattr(self._source, "state_dict") else {}

    def close(self) -> None:
        self._source.close()

    def _checked_turn(self, choose_actions: ChooseActions) -> Steps:
        """Collect from a user's source. Return a copy of its steps, with the usual types."""
        name = f"{self.info.summary}.collect"

        def checked(key: str, column: Nested, space: Space[Any], env_ids: Array) -> Nested:
            try:
                return nested.copy(layout_of(space, key).checked(column, np.size(env_ids)))
            except ValueError as error:
                raise InputError(f"{name}: {error}") from None

        observations, actions = self.info.spaces[""]
        steps = self._source.collect(
            lambda obs, ids: choose_actions(checked("obs", obs, observations, ids), np.ravel(ids))
        )
        if not isinstance(steps, Steps):
            raise InputError(f"{name} must return relive.core.Steps, but returned a {type(steps).__name__}.")
        if not np.size(steps.env_ids):
            return Steps.none()
        spaces = {"obs": observations, "next_obs": observations, "action": actions} | _COLUMN_SPACES
        columns = {key: checked(key, getattr(steps, key), space, steps.env_ids) for key, space in spaces.items()}
        columns |= {key: columns[key].astype(space.dtype) for key, space in _COLUMN_SPACES.items()}
        steps = Steps(**columns, extras=nested.copy(steps.extras), info=nested.copy(steps.info))
        if steps.env_ids.min() < 0 or len(np.unique(steps.env_ids)) < len(steps.env_ids):
            raise InputError(f"{name}: env_ids must be different numbers from 0 up, got {steps.env_ids}.")
        require_finite(steps.reward, "reward")
        require_finite(steps.obs, "observation")
        require_finite(steps.next_obs, "observation")
        return steps
