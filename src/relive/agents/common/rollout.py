"""The steps that an on-policy agent has not yet learned from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from relive.agents.common.old_columns import AsDict
from relive.core import nested
from relive.core.nested import Array, Nested

ENV_STATES = "env_states"
"""The key of `Trajectories.env_states` in a source's extras."""


@dataclass
class Trajectories(AsDict):
    """T steps, stream by stream. Every array has the leading axis [T]."""

    obs: Nested
    next_obs: Nested
    reward: Array
    """After `reward_scale` and `reward_clip`."""
    terminated: Array
    ends: Array
    """Marks the last step of each trajectory."""
    choices: Array
    """int64 [T, D]."""
    controls: Array
    """float32 [T, C], as they were drawn, before any clipping."""
    log_prob: Array
    """Under the policy that acted. NaN where that is the policy as it is now."""
    mask: Array | None
    hidden: Array | None
    """A recurrent policy's state before each step, [T, size]."""
    tags: Array | None
    action: Nested = None
    """As the env took them."""
    stream: Array | None = None
    env_states: Nested = None
    """A game's `state()` before and after each step, as a pair, if a central critic reads them."""


class Rollout:
    """Takes blocks of steps in order of time. Streams may step at any pace, and many times in a block.

    A block is arrays [N, ...] by name, among them obs, next_obs, stream, and ends, which marks an episode's last step.
    """

    def __init__(self) -> None:
        self.blocks: list[dict[str, Nested]] = []

    def add(self, block: dict[str, Nested]) -> None:
        self.blocks.append(block)

    def cut(self, env_ids: Any) -> None:
        """End these streams' episodes at their latest steps."""
        remaining = np.unique(env_ids)
        for block in reversed(self.blocks):
            streams, from_end = np.unique(block["stream"][::-1], return_index=True)
            block["ends"][len(block["ends"]) - 1 - from_end[np.isin(streams, remaining)]] = True
            if not len(remaining := np.setdiff1d(remaining, streams, assume_unique=True)):
                return

    def take(self, *, finished_only: bool) -> dict[str, Nested] | None:
        """Remove the steps and return them stream by stream, with `ends` set at the last of each."""
        if not self.blocks:
            return None
        columns = self.blocks[0] if len(self.blocks) == 1 else nested.concatenate(self.blocks)
        order = np.argsort(columns["stream"], kind="stable")
        columns = nested.map_leaves(lambda leaf: leaf.take(order, axis=0), columns)
        self.blocks = []
        stream, ends = columns["stream"], columns["ends"]
        is_newest = np.append(stream[1:] != stream[:-1], True)
        jumps = nested.rows_differ(nested.take(columns["obs"], np.s_[1:]), nested.take(columns["next_obs"], np.s_[:-1]))
        ends[:-1] |= jumps & ~is_newest[:-1]
        if finished_only:
            last_rows = np.flatnonzero(ends | is_newest)
            is_finished = ends[last_rows[last_rows.searchsorted(np.arange(len(ends)))]]
            if not is_finished.all():
                self.blocks = [nested.take(columns, ~is_finished)]
            return nested.take(columns, is_finished) if is_finished.any() else None
        ends |= is_newest
        return columns

    def state_dict(self) -> dict[str, Any]:
        return {"parts": [nested.concatenate(self.blocks)] if self.blocks else []}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.blocks = [nested.copy(block) for block in state["parts"]]


def split_into_chunks(ends: Array, length: int) -> tuple[Array, Array]:
    """Cut trajectories into pieces of at most `length` steps; return their rows and a mask, [pieces, length]."""
    rows = np.arange(len(ends))
    if length == 1:
        return rows[:, None], np.ones((len(rows), 1), bool)
    time = rows - np.maximum.accumulate(np.where(np.append(True, ends[:-1]), rows, 0))
    starts = np.flatnonzero(time % length == 0)
    grid, stops = starts[:, None] + np.arange(length), np.append(starts[1:], len(ends))[:, None]
    return np.minimum(grid, stops - 1), grid < stops
