"""The one reader of action masks, in every form that envs give them."""

import inspect
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.spaces.leaves import choices_of, is_choice, is_control, leaf_spaces

ACTION_MASK = "action_mask"
"""The key of the mask in a dict observation."""
MASK_NAMES = (ACTION_MASK, "action_masks")
"""What envs call the entry of `info`, or the method, that gives the mask."""


class MaskReader:
    """Turns the masks of one action space into flags [size]: one for each value of each choice, True if legal.

    A mask is one array of all the flags, or is nested as the space is, with None for a part without one.
    Its numbers are 1 and 0, or 0 and a negative number such as -inf, for legal and illegal.
    For a `MultiBinary` space it may also be Gymnasium's: 0 or 1 fixes a bit, and 2 leaves it free.
    """

    def __init__(self, action_space: Space[Any]) -> None:
        self._space = action_space
        sizes = _choice_sizes(action_space)
        ends = np.cumsum(sizes, dtype=np.int64)
        self._starts = ends - np.array(sizes, np.int64)
        self.size = sum(sizes)
        self.columns = [slice(start, end) for start, end in zip(self._starts.tolist(), ends.tolist(), strict=True)]
        """Where each choice lies among the flags."""
        self._zero_is_illegal = False
        self._has_warned = False

    def read(self, mask: object) -> Array:
        """Return one env's mask as bool [size], or refuse it."""
        # A game gives one at every move, and nearly always as bytes, none of them negative.
        if isinstance(mask, np.ndarray) and mask.shape == (self.size,) and _holds_small_bytes(mask):
            self._zero_is_illegal = True
            return mask.astype(bool)
        return np.asarray(self.read_batch(_as_batch(mask), 1)[0])

    def read_batch(self, masks: Nested, rows: int) -> Array:
        """Return masks whose arrays are [rows, ...] as a new bool [rows, size], or refuse them."""
        legal = self._flags(self._space, masks, rows)
        if legal.shape[1] != self.size:
            raise InputError(
                f"{ACTION_MASK}: expected {self.size} entries, got {legal.shape[1]}. "
                f"Give one for each value of each choice in {self._space}."
            )
        return legal

    def of_observations(self, obs: Nested) -> Array | None:
        """Return the legal choices as bool [N, size], if the observations say. None legal counts as all."""
        if type(obs) is not dict or ACTION_MASK not in obs or not self.size:
            return None
        masks = obs[ACTION_MASK]
        leaves = (leaf for _, leaf in nested.named_leaves(masks, "") if leaf is not None)
        legal = self.read_batch(masks, len(masks if type(masks) is np.ndarray else next(leaves)))
        for columns in self.columns:
            legal[~legal[:, columns].any(1), columns] = True
        return legal

    def leaves_no_action(self, legal: Array) -> bool:
        """Say whether flags [..., size] from this reader forbid every value of some choice.

        Floats that are all 0 count only once a 1 has been read: in a mask of 0 and -inf they allow everything.
        """
        if legal.ndim == 1 and len(self.columns) == 1:
            return self._zero_is_illegal and not np.count_nonzero(legal)
        return self._zero_is_illegal and not np.logical_or.reduceat(legal, self._starts, axis=-1).all()

    def warn_if_no_action(self, legal: Array) -> None:
        """Warn, once, if the flags [..., size] of a running episode leave nothing to choose."""
        if not self._has_warned and self.leaves_no_action(legal):
            self._has_warned = True
            warnings.warn(
                "An action mask allows no action though the episode goes on, so every action counts as legal there. "
                "End the episode at that step, or keep one action, such as a pass, legal.",
                stacklevel=2,
            )

    def _flags(self, space: Space[Any], masks: Nested, rows: int) -> Array:
        if type(masks) is not np.ndarray:
            if masks is None or is_control(space):
                return np.ones((rows, sum(_choice_sizes(space))), bool)
            if parts := _parts(space, masks):
                return np.concatenate([self._flags(part, mask, rows) for part, mask in parts], axis=1)
            leaves = [leaf for _, leaf in nested.named_leaves(masks, "") if leaf is not None]
            masks = np.concatenate([np.reshape(leaf, (rows, -1)) for leaf in leaves] or [np.zeros((rows, 0))], axis=1)
        elif is_control(space):
            return np.ones((rows, 0), bool)
        values = masks.reshape(rows, math.prod(masks.shape[1:]))
        if values.dtype.kind not in "biuf":
            raise InputError(f"{ACTION_MASK}: expected numbers, got {values.tolist()!r:.80}.")
        if isinstance(space, spaces.MultiBinary) and values.shape[1] == math.prod(space.shape):
            return np.stack([values != 1, values != 0], axis=-1).reshape(rows, -1)
        if not self._zero_is_illegal:
            self._zero_is_illegal = values.dtype.kind != "f" or bool((values > 0).any())
        return legal_entries(values)


def legal_entries(values: Array) -> Array:
    """Return bool [N, K] from numbers [N, K]. A row with negative numbers is one to be added to logits."""
    if values.dtype.kind in "bu" or not np.count_nonzero(values < 0):
        return np.asarray(values != 0)
    return np.where((values < 0).any(-1, keepdims=True), values >= 0, values != 0)


def mask_key(info: object) -> str | None:
    """Return the key under which an `info` holds a mask, if it does."""
    return next((key for key in MASK_NAMES if key in info), None) if isinstance(info, Mapping) else None


def mask_method(env: object) -> Callable[[], object] | None:
    """Return the `action_masks` or `action_mask` method of an env, or of one that it wraps, that takes no argument."""
    for name in reversed(MASK_NAMES):
        method: Callable[[], object] | None = getattr(env, name, None)
        if callable(method):
            try:
                inspect.signature(method).bind()
            except (TypeError, ValueError):
                continue  # Such as Taxi's, which takes a state.
            return method
    # Not `getattr`, which some wrappers forward.
    inner = getattr(env, "__dict__", {}).get("env")
    return None if inner is None or not hasattr(env, "unwrapped") or env.unwrapped is env else mask_method(inner)


def has_mask(space: Space[Any]) -> bool:
    """Say whether the observations of this space hold their own mask."""
    return isinstance(space, spaces.Dict) and ACTION_MASK in space.spaces


def with_masks(obs: Nested, masks: Array) -> dict[str, Nested]:
    """Return observations, one or a batch, as a dict that holds their masks."""
    return {**obs, ACTION_MASK: masks} if isinstance(obs, dict) else {"observation": obs, ACTION_MASK: masks}


def space_with_mask(space: Space[Any], shape: tuple[int, ...]) -> spaces.Dict:
    """Return the space of what `with_masks` makes."""
    parts = dict(space.spaces) if isinstance(space, spaces.Dict) else {"observation": space}
    # As a list, the keys keep their order.
    return spaces.Dict([*parts.items(), (ACTION_MASK, spaces.MultiBinary(shape[0] if len(shape) == 1 else shape))])


def _holds_small_bytes(array: Array) -> bool:
    return array.dtype.char in "?bB" and array.tobytes().isascii()


def _choice_sizes(space: Space[Any]) -> list[int]:
    return [size for _, leaf in leaf_spaces(space) if is_choice(leaf) for size in choices_of(leaf)[0].tolist()]


def _parts(space: Space[Any], masks: Nested) -> list[tuple[Space[Any], Nested]]:
    """Pair each part of the space with its mask, if the masks are nested as the space is."""
    if isinstance(space, spaces.Dict) and isinstance(masks, Mapping):
        if unknown := [key for key in masks if key not in space.spaces]:
            raise InputError(f"{ACTION_MASK} has the key {unknown[0]!r}, but the actions have {list(space.spaces)}.")
        return [(part, masks.get(key)) for key, part in space.items()]
    if isinstance(space, spaces.Tuple) and isinstance(masks, tuple) and len(masks) == len(space):
        return list(zip(space.spaces, masks, strict=True))
    return []


def _as_batch(mask: object) -> Nested:
    """Give every array of one mask a leading axis. Lists of arrays become tuples."""
    if mask is None:
        return None
    if isinstance(mask, Mapping):
        return {key: _as_batch(part) for key, part in mask.items()}
    if isinstance(mask, np.ndarray) and mask.dtype == object:
        mask = mask.tolist()
    if isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
        return tuple(map(_as_batch, mask))
    return np.asarray(mask)[None]
