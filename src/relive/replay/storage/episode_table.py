"""Many episodes as a few arrays, so that short ones cost no more than their rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from relive.core import nested
from relive.core.nested import Array, Nested
from relive.replay.base import BaseReplayBuffer
from relive.replay.buffers.common import StoredBuffer
from relive.replay.buffers.pairs import EpisodicReplayBuffer
from relive.replay.inputs.trajectories import Trajectories
from relive.replay.kernels.tables import FREE, TERMINATED
from relive.replay.storage.export import Episode


@dataclass(frozen=True)
class EpisodeTable:
    """T steps, one episode after another. `states` is [S, ...], and every other field [T, ...]."""

    states: Nested
    obs_rows: Array
    """The row of `states` in which each step begins."""
    next_rows: Array
    actions: Nested
    rewards: Array
    extras: Nested
    is_last: Array
    """Whether the step ends its episode, for whatever reason."""
    terminated: Array

    @classmethod
    def packed(
        cls, states: Nested, actions: Nested, rewards: Array, extras: Nested, lengths: Array, terminated: Array
    ) -> Self:
        """Take E episodes of `lengths` [E] steps, whose `states` [T + E, ...] include each final one."""
        numbers = np.repeat(np.arange(len(lengths)), lengths)
        rows = np.arange(len(numbers)) + numbers
        is_last = np.diff(numbers, append=len(lengths)) > 0
        return cls(states, rows, rows + 1, actions, rewards, extras, is_last, is_last & terminated[numbers])

    @classmethod
    def joined(cls, tables: Sequence[Self]) -> Self:
        if len(tables) == 1:
            return tables[0]
        offsets = np.cumsum([0, *(table.state_count for table in tables[:-1])])
        shifted = (
            replace(table, obs_rows=table.obs_rows + offset, next_rows=table.next_rows + offset)
            for table, offset in zip(tables, offsets, strict=True)
        )
        return cls(**nested.concatenate([vars(table) for table in shifted]))

    @property
    def state_count(self) -> int:
        return len(next(nested.named_leaves(self.states, ""))[1])

    @property
    def lengths(self) -> Array:
        """The steps of each episode, int64 [E]."""
        return np.diff(np.flatnonzero(self.is_last), prepend=-1)

    @property
    def returns(self) -> Array:
        """The sum of each episode's rewards, float64 [E]."""
        lengths = self.lengths
        return np.add.reduceat(self.rewards.astype(float), np.cumsum(lengths) - lengths)

    def take(self, steps: Array | slice) -> Self:
        """Return some of the steps, with the same `states`. The last of them ends an episode."""
        columns = nested.take({name: value for name, value in vars(self).items() if name != "states"}, steps)
        columns["is_last"] = columns["is_last"].copy()
        columns["is_last"][-1:] = True
        return replace(self, **columns)

    def add_to(self, buffer: BaseReplayBuffer) -> None:
        """Add every episode: in one pass, unless the buffer has an `add_episode` of its own."""
        is_built_in = type(buffer).add_episode in (StoredBuffer.add_episode, EpisodicReplayBuffer.add_episode)
        if not (is_built_in and isinstance(buffer, StoredBuffer)):
            for states, actions, rewards, extras, terminated in self:
                buffer.add_episode(states, actions, rewards, extras, terminated=terminated)
            return
        trajectories = Trajectories(
            states=self.states,
            state_count=self.state_count,
            actions=self.actions,
            extras=self.extras,
            action_count=len(self.rewards),
            names=("obs", "actions", "extras"),
            obs_rows=self.obs_rows,
            next_rows=self.next_rows,
            action_rows=np.arange(len(self.rewards)),
            reward=self.rewards,
            terminated=self.terminated,
            truncated=self.is_last,
        )
        buffer._add_trajectories(trajectories)

    def __iter__(self) -> Iterator[Episode]:
        for last, length in zip(np.flatnonzero(self.is_last), self.lengths, strict=True):
            steps = slice(last + 1 - length, last + 1)
            states = nested.take(self.states, np.append(self.obs_rows[steps], self.next_rows[last]))
            actions, rewards, extras = nested.take((self.actions, self.rewards, self.extras), steps)
            yield Episode(states, actions, rewards, extras, bool(self.terminated[last]))


def table_of(buffer: StoredBuffer) -> EpisodeTable | None:
    """Return what a buffer holds of each episode, in the order of their oldest steps. None if it is empty."""
    with buffer._lock:
        store = buffer._store
        if store is None or not store.held:
            return None
        records, index = store.tables.episodes, store.tables.index
        numbers = np.flatnonzero(records["state"] != FREE)
        oldest = index["slot"][(records["start"] + records["first"])[numbers]].astype(np.int64)
        numbers = numbers[np.argsort(buffer._selector.ages(oldest, records["state"][numbers]), kind="stable")]
        records = records[numbers]
        lengths = (records["length"] - records["first"]).astype(np.int64)
        times = _ranges(records["first"], lengths + 1)
        states = store.observations(store.obs_layout, np.repeat(numbers, lengths + 1), times)
        entries = index[_ranges(records["start"] + records["first"], lengths)]
        actions, extras = store.payloads(entries["slot"].astype(np.int64))
    return EpisodeTable.packed(states, actions, entries["reward"], extras, lengths, records["state"] == TERMINATED)


def _ranges(starts: Array, lengths: Array) -> Array:
    """Return `arange(start, start + length)` of each pair, joined: int64 [sum(lengths)]."""
    rows: Array = np.repeat(starts + lengths - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
    return rows
