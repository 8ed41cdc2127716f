"""The action masks of a vector env, step by step."""

import warnings
from typing import Any

import numpy as np
from gymnasium import spaces

from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.envs.vector.infos import Info, entries, reported_keys
from relive.spaces.masks import ACTION_MASK, MaskReader, has_mask, mask_key


class StepMasks:
    """Learns from the first reset where the masks are, and reads them from then on.

    `info["action_mask"]` is a promise, and a fault in it is refused. A mask found any other way gets a warning.
    """

    key: str | None
    """The entry of `info` that holds the masks, if they are to move into the observation."""
    shape: tuple[int, ...]
    """The shape of one mask in the observation."""

    def __init__(
        self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any], obs: Nested, info: Info, count: int
    ) -> None:
        self._reader = MaskReader(action_space)
        self._count = count
        self._is_ignored = False
        self._fits = self._reader.size > 0
        self.key = None if has_mask(observation_space) else mask_key(info)
        self.shape = (self._reader.size,)
        if self.key is not None:
            self._learn_form(info, self.key)
        elif has_mask(observation_space):
            try:
                self.watch(obs[ACTION_MASK], None)
            except InputError:
                self._fits = False  # An agent of the user's own may know what to do with it.

    def read(self, info: Info, required: Array) -> Array:
        """Return the masks as int8 [N, ...]. Rows without one, unless `required` [N], allow everything."""
        assert self.key is not None
        reported = info.get(f"_{self.key}", np.full(self._count, self.key in info))
        if np.count_nonzero(missing := required & ~reported):
            if self.key == ACTION_MASK:
                raise InputError(f"The info of env {missing.argmax()} has no {ACTION_MASK!r}, though other steps do.")
            warnings.warn(f"Some steps lack info[{self.key!r}], so every action counts as legal there.", stacklevel=2)
        if self.key not in info:
            return np.ones((self._count, *self.shape), np.int8)
        if self._fits:
            legal = self._legal(info[self.key], reported)
            self._reader.warn_if_no_action(legal[required])
        else:
            legal = entries(info, self.key, self._count)[0] != 0
            legal[~reported] = True
            if legal.shape[1:] != self.shape:
                raise InputError(f"info[{self.key!r}]: expected an array with one shape at every step.")
        return legal.astype(np.int8).reshape(self._count, *self.shape)

    def watch(self, masks: Nested, live: Array | None) -> None:
        """Look over masks [N, ...] that are in the observations already; `live` [N] are those acted on, or all."""
        if self._fits:
            legal = self._reader.read_batch(masks, self._count)
            self._reader.warn_if_no_action(legal if live is None else legal[live])

    def require_none(self, info: Info) -> None:
        """Notice a mask in the info of a step, when the reset gave none."""
        if self._is_ignored or (key := mask_key(info)) is None:
            return
        problem = f"info[{key!r}] came with a step but not with the reset; both need it."
        if key == ACTION_MASK:
            raise InputError(problem)
        self.ignore(f"{problem} It is not used.")

    def ignore(self, warning: str) -> None:
        """Go on without masks, and say why."""
        self.key, self._is_ignored = None, True
        warnings.warn(warning, stacklevel=3)

    def _learn_form(self, info: Info, key: str) -> None:
        column = info[key]
        try:
            if not self._fits:
                raise InputError("These actions have no choices to mask.")
            self._legal(column, info.get(f"_{key}", np.ones(self._count, bool)))
        except InputError as error:
            if key != ACTION_MASK:
                self.ignore(f"The env's action mask is not used. {error}")
                return
            values = None if isinstance(column, dict) else entries(info, key, self._count)[0]
            if values is None or values.ndim < 2:
                raise
            # An agent of the user's own may know what to do with it. The built-in ones refuse it.
            self._fits, self.shape = False, values.shape[1:]
        else:
            if _is_numeric(column) and column[0].size == self._reader.size and column.ndim > 1:
                self.shape = column.shape[1:]

    def _legal(self, column: Any, reported: Array) -> Array:
        if _is_numeric(column) and reported.all():
            return self._reader.read_batch(column, self._count)
        legal = np.ones((self._count, self._reader.size), bool)
        for row in np.flatnonzero(reported).tolist():
            legal[row] = self._reader.read(_row_of(column, row))
        return legal


def _is_numeric(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.dtype != object


def _row_of(column: Any, row: int) -> Any:
    """Return what one env put into `info`."""
    if not isinstance(column, dict):
        return column[row]
    keys = (key for key in reported_keys(column) if f"_{key}" not in column or column[f"_{key}"][row])
    return {key: _row_of(column[key], row) for key in keys}
