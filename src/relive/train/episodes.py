"""Returns, lengths and the user's own numbers, kept for each stream's episode."""

import math
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from relive.agents.common.remote_actor import VERSION
from relive.core.steps import Steps
from relive.envs.vector.infos import GAME_REWARD

WINDOW = 100


class Finished(NamedTuple):
    stream: int
    total_reward: float
    """The game's own score, before any reward wrapper."""
    length: int
    info: dict[str, float]
    """The last value that the episode reported for each logged key."""


class EpisodeStats:
    def __init__(self) -> None:
        self.count = 0
        self.recent: deque[Finished] = deque(maxlen=WINDOW)
        self._running: dict[int, list[Any]] = {}

    def add(self, steps: Steps) -> list[Finished]:
        """Return the episodes that these steps end."""
        running, finished, streams = self._running, [], steps.env_ids.tolist()
        rewards = steps.info.get(GAME_REWARD, steps.reward)
        for stream, reward in zip(streams, rewards.tolist(), strict=True):
            episode = running.get(stream) or running.setdefault(stream, [0.0, 0, {}])
            episode[0] += reward
            episode[1] += 1
        for key, values in steps.info.items():
            if key in (VERSION, GAME_REWARD):
                continue
            for stream, value in zip(streams, values.tolist(), strict=True):
                if not math.isnan(value):
                    running[stream][2][key] = value
        for row in (steps.terminated | steps.truncated).nonzero()[0].tolist():
            finished.append(Finished(streams[row], *running.pop(streams[row])))
            self.recent.append(finished[-1])
            self.count += 1
        return finished

    def abandon(self, streams: Iterable[int]) -> None:
        """An episode that a fault cut short says nothing about the policy."""
        for stream in streams:
            self._running.pop(stream, None)

    def overlong(self, max_steps: int) -> list[Finished]:
        """Remove and return the running episodes that have reached this length."""
        streams = [stream for stream, episode in self._running.items() if episode[1] >= max_steps]
        return [Finished(stream, *self._running.pop(stream)) for stream in streams]

    def state_dict(self) -> dict[str, Any]:
        return {"count": self.count, "recent": [list(episode) for episode in self.recent]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.count = state["count"]
        self.recent.extend(Finished(*episode) for episode in state["recent"])


def mean_info(episodes: Iterable[Finished]) -> dict[str, float]:
    values: dict[str, list[float]] = {}
    for episode in episodes:
        for key, value in episode.info.items():
            values.setdefault(key, []).append(value)
    return {key: sum(column) / len(column) for key, column in values.items()}
