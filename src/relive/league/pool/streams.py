"""The steps of one learning policy, put together from its moves and from what its players learn later."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from relive.agents.common.base import TAG
from relive.agents.common.rollout import ENV_STATES
from relive.core import nested
from relive.core.nested import Array, Nested
from relive.core.steps import ChooseActions, Steps
from relive.envs.values import require_finite
from relive.envs.vector.infos import GAME_REWARD
from relive.league.games.table import Arrival
from relive.spaces.batches import Layout


class Views:
    """What each stream sees now, what it saw when it last moved, and what it saw when its last game ended."""

    def __init__(self, layout: Layout, count: int, name: str) -> None:
        self._layout = layout
        self._name = name
        self._now, self._acted, self._final = (layout.zeros(count) for _ in range(3))

    def write(self, stream: int, value: Nested, is_out: bool) -> None:
        self._layout.write(self._final if is_out else self._now, stream, value)

    def act_on(self, streams: Array) -> Nested:
        """Return what these streams see, [N, ...], and remember it as the start of their steps."""
        seen = nested.take(self._now, streams)
        require_finite(seen, self._name)
        nested.put(self._acted, streams, seen)
        return seen

    def of_steps(self, streams: Array, ended: Array) -> tuple[Nested, Nested]:
        """Return the views [N, ...] before and after the streams' steps."""
        after = nested.take(self._now, streams)
        nested.put(after, ended, nested.take(self._final, streams[ended]))
        require_finite(after, self._name)
        return nested.take(self._acted, streams), after


class Ending(NamedTuple):
    """All that completes a step."""

    arrival: Arrival
    tag: int
    info: dict[str, Any]
    later_reward: float = 0.0
    """A share of what the team earned once the player was out."""


class Streams:
    """A stream is `pending` from its move until its step is complete."""

    def __init__(self, layouts: tuple[Layout, Layout], state_layout: Layout | None, count: int) -> None:
        self.observations = Views(layouts[0], count, "observation")
        self.states = None if state_layout is None else Views(state_layout, count, "state")
        self.pending: set[int] = set()
        self.completed: dict[int, Ending] = {}
        self._action_layout = layouts[1]
        self._actions = layouts[1].zeros(count)

    def act(self, choose_actions: ChooseActions, streams: Array) -> Iterable[Nested]:
        """Return a move for each of `streams` [N]."""
        if self.states is not None:
            self.states.act_on(streams)
        actions = self._action_layout.checked(choose_actions(self.observations.act_on(streams), streams), len(streams))
        nested.put(self._actions, streams, actions)
        self.pending.update(streams.tolist())
        return self._action_layout.rows(actions)

    def take_steps(self, log_info: Sequence[str], *, adds_later_rewards: bool) -> Steps:
        if not self.completed:
            return Steps.none()
        streams = np.fromiter(self.completed, np.int64)
        arrivals, tags, infos, later = zip(*self.completed.values(), strict=True)
        self.completed = {}
        reward, terminated, truncated = map(np.array, list(zip(*arrivals, strict=True))[2:])
        ended = terminated | truncated
        obs, next_obs = self.observations.of_steps(streams, ended)
        steps = Steps(obs, nested.take(self._actions, streams), reward, next_obs, terminated, truncated, streams)
        steps.extras[TAG] = np.array(tags, np.int32)
        if self.states is not None:
            steps.extras[ENV_STATES] = self.states.of_steps(streams, ended)
        steps.info = {key: np.array([info.get(key, np.nan) for info in infos], np.float64) for key in log_info}
        if adds_later_rewards:
            steps.info[GAME_REWARD] = reward
            steps.reward = reward + later
        return steps
