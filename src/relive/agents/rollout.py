"""The steps that an on-policy agent has not yet learned from."""

from typing import Any

import numpy as np

from relive.core import nested
from relive.core.nested import Array

Columns = dict[str, Any]
"""Arrays [T, ...] by name: obs, next_obs, action, reward, terminated, ends, stream and what acting kept."""


class Rollout:
    """Streams may step in any order and at any pace. `ends` marks a step after which its episode is over."""

    def __init__(self) -> None:
        self._parts: list[Columns] = []

    def add(self, columns: Columns) -> None:
        self._parts.append(columns)

    def cut(self, env_ids: Any) -> None:
        remaining = set(np.ravel(env_ids).tolist())
        for part in reversed(self._parts):
            streams = part["stream"].tolist()
            # Later rows first: a part that was kept back holds many steps of a stream.
            for row in range(len(streams) - 1, -1, -1):
                if streams[row] in remaining:
                    part["ends"][row] = True
                    remaining.remove(streams[row])
            if not remaining:
                return

    def take(self, *, finished_only: bool) -> Columns | None:
        """Remove the steps and return them stream by stream, with `ends` set at the last of each."""
        if not self._parts:
            return None
        columns: Columns = nested.concatenate(self._parts)
        columns = nested.take(columns, np.argsort(columns["stream"], kind="stable"))
        self._parts = []
        stream, ends = columns["stream"], columns["ends"]
        is_newest = np.append(stream[1:] != stream[:-1], True)
        jumps = nested.rows_differ(nested.take(columns["obs"], np.s_[1:]), nested.take(columns["next_obs"], np.s_[:-1]))
        ends[:-1] |= jumps & ~is_newest[:-1]
        if finished_only:
            last_rows = np.flatnonzero(ends | is_newest)
            is_finished = ends[last_rows[last_rows.searchsorted(np.arange(len(ends)))]]
            if not is_finished.all():
                self._parts = [nested.take(columns, ~is_finished)]
            return nested.take(columns, is_finished) if is_finished.any() else None
        ends |= is_newest
        return columns

    def state_dict(self) -> dict[str, Any]:
        return {"parts": [nested.concatenate(self._parts)] if self._parts else []}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._parts = [nested.copy(part) for part in state["parts"]]


def split_into_chunks(ends: Array, length: int) -> tuple[Array, Array]:
    """Cut trajectories into pieces of at most `length` steps; return their rows and a mask, [pieces, length]."""
    rows = np.arange(len(ends))
    time = rows - np.maximum.accumulate(np.where(np.append(True, ends[:-1]), rows, 0))
    starts = np.flatnonzero(time % length == 0)
    grid, stops = starts[:, None] + np.arange(length), np.append(starts[1:], len(ends))[:, None]
    return np.minimum(grid, stops - 1), grid < stops
