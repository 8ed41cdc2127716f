"""Where the rows of one add are checked and cast, before the store sees any of them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from relive.core.nested import Array, Nested
from relive.replay.inputs.casting import check_amounts, check_flags, with_shape
from relive.replay.inputs.trajectories import Trajectories
from relive.replay.storage.layout import Layout, Leaf, Shape

_SCALAR_NAMES = ("reward", "bonus", "terminated", "truncated")
_CHUNK_BYTES = 2**22
_PRIVATE_STREAM = -1
"""No `env_ids` can name it, so whole episodes never disturb a running one."""


class Staging:
    """Packed blocks for `prod(lead)` steps, in the form that the write kernel takes."""

    def __init__(self, obs_layout: Layout, payload_layout: Layout, lead: Shape) -> None:
        self.rows = rows = math.prod(lead)
        self._lead, self._obs_layout, self._payload_layout = lead, obs_layout, payload_layout
        self.obs, obs_views = obs_layout.allocate(lead, rows)
        self.next_obs, next_obs_views = obs_layout.allocate(lead, rows)
        self.payload, payload_views = payload_layout.allocate(lead, rows)
        self.scalars = np.zeros((len(_SCALAR_NAMES), rows))
        self.streams = self._default_streams = np.arange(rows, dtype=np.int64)
        self._views = [*obs_views, *next_obs_views, *payload_views]
        self._scalar_views = [row.reshape(lead) for row in self.scalars]
        self._no_bonus = np.zeros(lead)
        action, extras = payload_layout.trees
        self._is_flat = type(obs_layout.trees[0]) is Leaf and type(action) is Leaf and not extras
        reward, _, terminated, truncated = self._scalar_views
        self._flat_views = [*self._views, reward, terminated, truncated]
        self._usual: tuple[Any, ...] | None = None
        self.nbytes = self.obs.nbytes * 2 + self.payload.nbytes + self.scalars.nbytes

    def take(
        self,
        obs: Nested,
        action: Nested,
        reward: Any,
        next_obs: Nested,
        terminated: Any,
        truncated: Any,
        streams: Array | None,
        extras: Nested,
        bonus: Any,
    ) -> None:
        """Copy in the arguments of `add`, checking all but the scalars' values. `streams` are checked already."""
        self.streams = self._default_streams if streams is None else streams
        form = None
        if (
            self._is_flat
            and extras is None
            and bonus is None
            and type(obs) is type(next_obs) is type(action) is np.ndarray
            and type(reward) is type(terminated) is type(truncated) is np.ndarray
        ):
            # The common case is plain arrays like those of the last add. It is written out, since a loop is slower.
            shapes = obs.shape, next_obs.shape, action.shape, reward.shape, terminated.shape, truncated.shape
            form = shapes, (obs.dtype, next_obs.dtype, action.dtype, reward.dtype, terminated.dtype, truncated.dtype)
            if form == self._usual:
                to_obs, to_next_obs, to_action, to_reward, to_terminated, to_truncated = self._flat_views
                to_obs[...] = obs
                to_next_obs[...] = next_obs
                to_action[...] = action
                to_reward[...] = reward
                to_terminated[...] = terminated
                to_truncated[...] = truncated
                return
        self._usual = None
        lead, lead_of = self._lead, "reward"
        self.take_leaves(
            self._obs_layout.conform([obs], ["obs"], lead, lead_of)
            + self._obs_layout.conform([next_obs], ["next_obs"], lead, lead_of)
            + self._payload_layout.conform(
                [action, {} if extras is None else extras], ["action", "extras"], lead, lead_of
            )
        )
        self.take_scalars((reward, self._no_bonus if bonus is None else bonus, terminated, truncated))
        # Only if any values of these types would pass too.
        if form and all(np.can_cast(dtype, view.dtype) for dtype, view in zip(form[1], self._flat_views, strict=True)):
            self._usual = form

    def take_leaves(self, arrays: Sequence[Array]) -> None:
        """Copy in the checked leaves of obs, next_obs, action and extras."""
        for view, array in zip(self._views, arrays, strict=True):
            view[...] = array

    def take_scalars(self, values: Sequence[Any]) -> None:
        """Copy in reward, bonus, terminated and truncated."""
        lead = self._lead
        for position, value in enumerate(values):
            if type(value) is not np.ndarray or value.shape != lead or value.dtype.kind not in "biuf":
                value = with_shape(value, lead, _SCALAR_NAMES[position])
            self._scalar_views[position][...] = value

    def trees(self) -> list[Nested]:
        """Return views of what was taken as obs, next_obs, action and extras."""
        count, build = len(self._obs_layout.leaves), self._obs_layout.build
        obs, next_obs, payload = self._views[:count], self._views[count : 2 * count], self._views[2 * count :]
        return build(obs) + build(next_obs) + self._payload_layout.build(payload)

    def check_scalars(self) -> None:
        """Name the value for which the write kernel refuses, or would."""
        checks = (check_amounts, check_amounts, check_flags, check_flags)
        for check, values, name in zip(checks, self.scalars, _SCALAR_NAMES, strict=True):
            check(values, name)


def staged_trajectories(
    obs_layout: Layout, payload_layout: Layout, data: Trajectories, states: list[Array], payload: list[Array]
) -> Iterator[Staging]:
    """Yield the transitions a few megabytes at a time. `states` and `payload` are `data`'s checked leaves."""
    step = max(1, _CHUNK_BYTES // (2 * obs_layout.row_bytes + payload_layout.row_bytes + 64))
    for begin in range(0, len(data.reward), step):
        chunk = slice(begin, begin + step)
        reward = data.reward[chunk]
        staging = Staging(obs_layout, payload_layout, reward.shape)
        staging.streams = np.full(len(reward), _PRIVATE_STREAM, np.int64)
        staging.take_leaves(
            [leaf[rows[chunk]] for rows in (data.obs_rows, data.next_rows) for leaf in states]
            + [leaf[data.action_rows[chunk]] for leaf in payload]
        )
        staging.take_scalars((reward, np.zeros(len(reward)), data.terminated[chunk], data.truncated[chunk]))
        yield staging
