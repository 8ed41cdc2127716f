"""Lets the trainer use a source that takes one turn at a time, such as a `VectorSource` or a user's own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space

from relive.agents import BaseAgent
from relive.core import nested
from relive.core.errors import InputError
from relive.core.steps import NO_STREAMS, Block, Source, Steps
from relive.envs import VectorSource
from relive.envs.values import require_finite
from relive.train.learner import Learner
from relive.train.pacing import Pacer
from relive.train.sources.protocol import BlockSource, Resumed, SourceInfo

_SOURCE_PARTS = ("observation_space", "action_space", "collect", "close")
_COLUMN_TYPES = {"env_ids": np.int64, "reward": np.float64, "terminated": bool, "truncated": bool}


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
        steps = self._source.collect(learner.choose_actions)
        cuts = getattr(self._source, "cut_env_ids", NO_STREAMS)
        if not self._is_trusted:
            steps = _checked(steps, f"{self.info.summary}.collect")
            cuts = np.asarray(cuts, np.int64)
        return Block(steps, (len(steps.env_ids),), cuts)

    def measure(self) -> dict[str, float]:
        return {}

    def state_dict(self) -> dict[str, Any]:
        return self._source.state_dict() if hasattr(self._source, "state_dict") else {}

    def close(self) -> None:
        self._source.close()


def as_block_source(source: Any) -> BlockSource:
    """Return a source of any kind as a `BlockSource`, or say what it lacks."""
    name = type(source).__name__
    if isinstance(source, type):
        raise InputError(f"source: expected an object, got the class {source.__name__}. Call it first.")
    if isinstance(source, BlockSource):
        return source
    if isinstance(source, VectorSource):
        name = getattr(source.envs.spec, "id", "env")
        mode = source.envs.metadata.get("relive_mode", type(source.envs).__name__)
        return SingleTurns(source, f"{source.num_envs} × {name} ({mode})", is_trusted=True)
    is_block_source = isinstance(getattr(source, "info", None), SourceInfo)
    needed = sorted(BlockSource.__abstractmethods__) if is_block_source else _SOURCE_PARTS
    if missing := [part for part in needed if not hasattr(source, part)]:
        advice = "An env goes in env=, and a vector env in a VectorSource."
        raise InputError(f"source: {name} has no {', '.join(missing)}. A source needs {', '.join(needed)}. {advice}")
    if not (isinstance(source.observation_space, Space) and isinstance(source.action_space, Space)):
        raise InputError(f"source: the observation_space and action_space of {name} must be Gymnasium spaces.")
    return SingleTurns(source, name, is_trusted=False)


def _checked(steps: Steps, name: str) -> Steps:
    """Return a copy of a user's steps, with the usual types."""
    if not isinstance(steps, Steps):
        raise InputError(f"{name} must return relive.core.Steps, but returned a {type(steps).__name__}.")
    rows = np.size(steps.env_ids)
    if not rows:
        return Steps.none()
    columns = {key: np.array(getattr(steps, key), dtype) for key, dtype in _COLUMN_TYPES.items()}
    columns |= {key: nested.copy(getattr(steps, key)) for key in Steps.__slots__ if key not in columns}
    for key, column in columns.items():
        for path, leaf in nested.named_leaves(column, key):
            if leaf.shape[:1] != (rows,) or (key in _COLUMN_TYPES and leaf.ndim > 1):
                raise InputError(
                    f"{name}: {path} has shape {leaf.shape}, but needs one row for each of {rows} env_ids."
                )
    steps = Steps(**columns)
    if steps.env_ids.min() < 0 or len(np.unique(steps.env_ids)) < rows:
        raise InputError(f"{name}: env_ids must be different numbers from 0 up, got {steps.env_ids}.")
    require_finite(steps.reward, "reward")
    require_finite(steps.obs, "observation")
    require_finite(steps.next_obs, "observation")
    return steps
