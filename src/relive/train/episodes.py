"""Returns, lengths and the user's own numbers, kept for each stream's episode."""

import math
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from relive.agents.common.remote_actor import VERSION
from relive.core.jit import kernel
from relive.core.nested import Array
from relive.core.steps import Steps
from relive.envs.vector.infos import GAME_REWARD

WINDOW = 100
_STREAM, _RETURN, _LENGTH, _INFO = range(4)
"""The columns of an episode's row. One for each logged key follows from `_INFO` on."""
_NO_INFO = np.zeros((0, 0))


class Finished(NamedTuple):
    stream: int
    total_reward: float
    """The game's own score, before any reward wrapper."""
    length: int
    info: dict[str, float]
    """The last value that the episode reported for each logged key."""


@kernel
def _add_rows(
    streams: Array, reward: Array, terminated: Array, truncated: Array, info: Array, running: Array, ended: Array
) -> int:
    """Add steps [N] with `info` [keys, N] to the `running` episodes, and move those that end to the ring `ended`.

    Return how many ended, or -1 if a stream has no row yet.
    """
    for stream in streams:
        if stream >= len(running):
            return -1
    count = 0
    for row, stream in enumerate(streams):
        if running[stream, _LENGTH] == 0:
            for column in range(running.shape[1]):
                running[stream, column] = 0 if column < _INFO else np.nan
        running[stream, _STREAM] = stream
        running[stream, _RETURN] += reward[row]
        running[stream, _LENGTH] += 1
        for key in range(len(info)):
            if not np.isnan(info[key, row]):
                running[stream, _INFO + key] = info[key, row]
        if terminated[row] or truncated[row]:
            for column in range(running.shape[1]):
                ended[count % len(ended), column] = running[stream, column]
            running[stream, _LENGTH] = 0
            count += 1
    return count


class EpisodeStats:
    def __init__(self) -> None:
        self.count = 0
        self.recent: deque[Finished] = deque(maxlen=WINDOW)
        self._keys: list[str] = []
        self._running = np.zeros((0, _INFO))
        self._ended = np.zeros((WINDOW, _INFO))

    @property
    def streams(self) -> int:
        """Every stream that has taken a step lies below this."""
        return len(self._running)

    @property
    def running_steps(self) -> int:
        """The steps of all episodes that have not ended yet."""
        return int(self._running[:, _LENGTH].sum())

    def add(self, steps: Steps, *, window_only: bool = False) -> list[Finished]:
        """Take steps in order of time. Return the episodes that they end; of many turns, perhaps only the latest.

        With `window_only` there are at most as many as `recent` holds.
        """
        if not len(steps.env_ids):
            return []
        reward = steps.info.get(GAME_REWARD, steps.reward)
        info = self._info_columns(steps) if steps.info else _NO_INFO
        count = _add_rows(steps.env_ids, reward, steps.terminated, steps.truncated, info, self._running, self._ended)
        if not count:
            return []
        if count < 0:
            self._grow(int(steps.env_ids.max()) + 1)
            return self.add(steps, window_only=window_only)
        kept = len(self._ended)
        first = max(count - (WINDOW if window_only else kept), 0)
        finished = [self._finished(self._ended[index % kept]) for index in range(first, count)]
        self.recent.extend(finished)
        self.count += count
        return finished

    def abandon(self, streams: Array) -> None:
        """An episode that a fault cut short says nothing about the policy."""
        self._running[streams[streams < self.streams], _LENGTH] = 0

    def overlong(self, max_steps: int) -> list[Finished]:
        """Remove and return the running episodes that have reached this length."""
        is_overlong = self._running[:, _LENGTH] >= max_steps
        episodes = [self._finished(row) for row in self._running[is_overlong]]
        self._running[is_overlong, _LENGTH] = 0
        return episodes

    def means(self) -> dict[str, float]:
        """Return the metrics of the recent episodes."""
        recent = self.recent
        if not recent:
            return {}
        return {
            "mean_return": sum(episode.total_reward for episode in recent) / len(recent),
            "mean_length": sum(episode.length for episode in recent) / len(recent),
        } | {f"info/{key}": value for key, value in mean_info(recent).items()}

    def state_dict(self) -> dict[str, Any]:
        return {"count": self.count, "recent": [list(episode) for episode in self.recent]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.count = state["count"]
        self.recent.extend(Finished(*episode) for episode in state["recent"])

    def _info_columns(self, steps: Steps) -> Array:
        if new := [key for key in steps.info if key not in self._keys and key not in (VERSION, GAME_REWARD)]:
            self._keys += new
            self._grow(self.streams)
        columns = [steps.info[key] if key in steps.info else np.full(len(steps.env_ids), np.nan) for key in self._keys]
        return np.array(columns, np.float64) if columns else _NO_INFO

    def _grow(self, streams: int) -> None:
        grown = np.full((streams, _INFO + len(self._keys)), np.nan)
        grown[:, _LENGTH] = 0
        grown[: self.streams, : self._running.shape[1]] = self._running
        self._running = grown
        self._ended = np.zeros((max(streams, WINDOW), grown.shape[1]))

    def _finished(self, row: Array) -> Finished:
        stream, total_reward, length, *values = row.tolist()
        info = {key: value for key, value in zip(self._keys, values, strict=True) if not math.isnan(value)}
        return Finished(int(stream), total_reward, int(length), info)


def mean_info(episodes: Iterable[Finished]) -> dict[str, float]:
    values: dict[str, list[float]] = {}
    for episode in episodes:
        for key, value in episode.info.items():
            values.setdefault(key, []).append(value)
    return {key: sum(column) / len(column) for key, column in values.items()}
