"""Turns interleaved steps into whole episodes, for buffers that take nothing else."""

import inspect
import threading
from typing import Any, NamedTuple

import numpy as np

from relive.core import nested
from relive.core.nested import Nested
from relive.replay.inputs.casting import as_distinct_streams, as_rewards, as_streams
from relive.replay.inputs.staging import Staging
from relive.replay.storage.forks import fork_safe_lock
from relive.replay.storage.layout import Layout, infer_layouts


class _Step(NamedTuple):
    obs: Nested
    action: Nested
    reward: np.float32
    next_obs: Nested
    extras: Nested


class EpisodeCollector:
    _lock: threading.RLock
    _added = 0

    def __init__(self, buffer: Any) -> None:
        self._buffer = buffer
        parameters = inspect.signature(buffer.add_episode).parameters
        self._tells_endings_apart = "terminated" in parameters or any(
            parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()
        )
        self._layouts: tuple[Layout, Layout] | None = None
        self._open: dict[int, list[_Step]] = {}
        fork_safe_lock(self)

    def __reduce__(self) -> tuple[Any, ...]:
        # A lock cannot be copied, and the buffer is not yet whole when its attributes are rebuilt.
        return object.__new__, (EpisodeCollector,), {**vars(self), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        fork_safe_lock(self)

    def add(
        self,
        obs: Nested,
        action: Nested,
        reward: Any,
        next_obs: Nested,
        terminated: Any,
        truncated: Any,
        env_ids: Any,
        extras: Nested,
        bonus: Any,
    ) -> None:
        """Take the arguments of `add`. `add_episode` knows no bonus, so that is added to the reward."""
        lead = as_rewards(reward).shape
        streams = None if env_ids is None else as_distinct_streams(env_ids, lead[0])
        with self._lock:
            layouts = self._layouts or infer_layouts(obs, action, extras, lead)
            staging = Staging(*layouts, lead)
            staging.take(obs, action, reward, next_obs, terminated, truncated, streams, extras, bonus)
            staging.check_scalars()
            self._layouts = layouts
            self._added += staging.rows
            obs, next_obs, action, extras = staging.trees()
            reward, bonus, terminated, truncated = staging.scalars
            reward = (reward + getattr(self._buffer, "bonus_weight", 1) * bonus).astype(np.float32)
            columns = (obs, action, reward, next_obs, extras)
            for row, stream in enumerate(staging.streams.tolist()):
                step = _Step(*nested.take(columns, row))
                if stream in self._open and _bytes(self._open[stream][-1].next_obs) != _bytes(step.obs):
                    self._finish(stream, terminated=False)
                self._open.setdefault(stream, []).append(step)
                if terminated[row] or truncated[row]:
                    self._finish(stream, terminated=bool(terminated[row]))

    def cut(self, env_ids: Any) -> None:
        with self._lock:
            for stream in as_streams(env_ids).tolist():
                if stream in self._open:
                    self._finish(stream, terminated=False)

    def _before_fork(self) -> None:
        """The waiting steps are in RAM, which the system copies."""

    def _write_count(self) -> int:
        return self._added

    def _finish(self, stream: int, *, terminated: bool) -> None:
        obs, action, reward, next_obs, extras = zip(*self._open.pop(stream), strict=True)
        episode = [nested.stack(column) for column in ([*obs, next_obs[-1]], action, reward)]
        if not isinstance(extras[0], dict) or extras[0]:
            episode.append(nested.stack(extras))
        self._buffer.add_episode(*episode, **({"terminated": terminated} if self._tells_endings_apart else {}))


def _bytes(obs: Nested) -> list[bytes]:
    return [leaf.tobytes() for _, leaf in nested.named_leaves(obs, "obs")]
