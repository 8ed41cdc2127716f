"""The episodes of a recording, while it is being made."""

from dataclasses import dataclass, field

import numpy as np

from relive.core import nested
from relive.core.nested import Nested
from relive.core.steps import Steps
from relive.replay.storage.export import Episode


@dataclass
class _Running:
    states: list[Nested]
    actions: list[Nested] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)


class Tape:
    """Sorts the steps of any number of streams into episodes."""

    def __init__(self) -> None:
        self.episodes: list[Episode] = []
        """Those that have ended or were cut."""
        self.steps = 0
        """With those of the running episodes."""
        self._running: dict[int, _Running] = {}

    def add(self, steps: Steps) -> list[int]:
        """Take one step of some streams. Return the streams whose episodes it ended."""
        ended = []
        for row, stream in enumerate(steps.env_ids.tolist()):
            if stream not in self._running:
                self._running[stream] = _Running([nested.copy(nested.take(steps.obs, row))])
            running = self._running[stream]
            running.states.append(nested.copy(nested.take(steps.next_obs, row)))
            running.actions.append(nested.take(steps.action, row))
            running.rewards.append(float(steps.reward[row]))
            self.steps += 1
            if steps.terminated[row] or steps.truncated[row]:
                self.end(stream, terminated=bool(steps.terminated[row]))
                ended.append(stream)
        return ended

    def end(self, stream: int, *, terminated: bool = False) -> None:
        """Close a stream's episode, if it has one. Unless it terminated, it counts as cut by a time limit."""
        if (running := self._running.pop(stream, None)) is None:
            return
        # A second Ctrl-C may have come between two of the appends.
        if count := len(running.rewards):
            states, actions = nested.stack(running.states[: count + 1]), nested.stack(running.actions[:count])
            self.episodes.append(Episode(states, actions, np.array(running.rewards), {}, terminated))

    def end_all(self) -> None:
        for stream in list(self._running):
            self.end(stream)

    def drop_latest(self) -> None:
        """Forget the running episodes, or the last finished one if none has begun."""
        if not self._running and self.episodes:
            self.episodes.pop()
        self._running.clear()
        self.steps = sum(len(episode.rewards) for episode in self.episodes)

    def rewards_of(self, stream: int) -> list[float]:
        """Return the rewards so far of a stream's running episode."""
        return self._running[stream].rewards if stream in self._running else []
