"""Refuses values from an env that would spoil a run without any sign."""

from typing import Any

import numpy as np
from gymnasium import spaces

from relive.core import nested
from relive.core.errors import InputError, NotFiniteError
from relive.core.nested import Array, Nested
from relive.spaces.leaves import leaf_at, leaf_spaces
from relive.spaces.masks import ACTION_MASK

_MASK_PATH = f"observation[{ACTION_MASK!r}]"


def require_finite(batch: Nested, name: str) -> None:
    """Refuse a NaN or an infinity in a batch [N, ...], except in an action mask, where -inf means illegal."""
    if type(batch) is not np.ndarray:
        for path, leaf in nested.named_leaves(batch, name):
            if not path.startswith(_MASK_PATH):
                require_finite(np.asarray(leaf), path)
    # Searching the bytes is several times as fast as `all` on arrays this small.
    elif batch.dtype.kind == "f" and 0 in np.isfinite(batch).tobytes():
        where = tuple(np.argwhere(~np.isfinite(batch))[0])
        raise NotFiniteError(f"The {name} of env {where[0]} is not finite: it holds {batch[where]}.")


class ChoiceCheck:
    """Refuses observations outside a `Discrete` or `MultiDiscrete` part, which would set another value's input."""

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete, path: tuple[Any, ...]) -> None:
        self._space, self._path = space, path
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        self._lowest = np.asarray(space.start, np.int64)
        self._highest = self._lowest + np.asarray(sizes, np.int64) - 1
        self._safe = int(self._lowest.max()), int(self._highest.min())

    def __call__(self, obs: Nested, rows: Array | None) -> None:
        """Check observations [N, ...]: those in the mask `rows` [N], or all."""
        values = leaf_at(obs, self._path)
        if values.size <= 64:  # So few are compared faster in Python.
            numbers = values.ravel().tolist()
            if self._safe[0] <= min(numbers) and max(numbers) <= self._safe[1]:
                return
        outside = (values < self._lowest) | (values > self._highest)
        if not np.count_nonzero(outside):
            return
        for row in np.argwhere(outside)[:, 0]:
            if rows is None or rows[row]:
                name = "observation" + "".join(f"[{key!r}]" for key in self._path)
                raise InputError(
                    f"The {name} of env {row} is {values[row].tolist()!r:.80}, outside its space {self._space}. "
                    "Widen the env's observation_space, or correct the value."
                )


def choice_checks(space: spaces.Space[Any]) -> list[ChoiceCheck]:
    """Return a check for each part of an observation space that needs one."""
    leaves = ((path, part) for path, part in leaf_spaces(space) if path[:1] != (ACTION_MASK,))
    return [
        ChoiceCheck(part, path) for path, part in leaves if isinstance(part, spaces.Discrete | spaces.MultiDiscrete)
    ]
