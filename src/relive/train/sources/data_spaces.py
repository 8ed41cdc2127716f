"""Fits stored observations and actions to their spaces, or guesses the spaces from them."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from relive.core.nested import Array, Nested
from relive.replay.inputs.casting import check_amounts
from relive.replay.storage.episode_table import EpisodeTable
from relive.spaces.leaves import choices_of

_CLIPPED_SHARE = 0.25
"""How far an action may lie beyond a bound and still be clipped, as a share of its range."""
_ROUNDING_SHARE = 1e-5
ADVICE = "Correct the data, or name its space in offline.spaces."


def observation_space_of(obs: Nested) -> Space[Any]:
    """Guess the space of observations [N, ...]: bytes, or unbounded floats."""

    def guess(array: Array) -> Space[Any]:
        if array.dtype == np.uint8:
            return spaces.Box(0, 255, array.shape[1:], np.uint8)
        return spaces.Box(-np.inf, np.inf, array.shape[1:])

    return _space_of(obs, guess)


def action_space_of(actions: Nested, *, only_choices: bool) -> Space[Any]:
    """Give actions [N, ...] the range that they show. With `only_choices`, whole floats count as choices."""

    def guess(array: Array) -> Space[Any]:
        _require_finite(array, "actions")
        if array.dtype.kind == "f":
            if not (only_choices and (array == np.round(array)).all()):
                return spaces.Box(np.array(array.min(0), np.float32), np.array(array.max(0), np.float32))
            array = array[:, 0] if array.shape[1:] == (1,) else array
        start = np.minimum(array.min(0).astype(np.int64), 0)
        sizes = array.max(0).astype(np.int64) + 1 - start
        return spaces.Discrete(sizes, start=start) if array.ndim == 1 else spaces.MultiDiscrete(sizes, start=start)

    return _space_of(actions, guess)


def fitted_episodes(episodes: EpisodeTable, observation_space: Space[Any], action_space: Space[Any]) -> EpisodeTable:
    """Return the episodes in the form of these spaces, or raise a `ValueError` that says what does not fit."""
    states = fitted(episodes.states, observation_space, "obs", clip=False)
    actions = fitted(episodes.actions, action_space, "actions", clip=True)
    check_amounts(episodes.rewards, "rewards")
    return replace(episodes, states=states, actions=actions)


def fitted(data: Nested, space: Space[Any], name: str, *, clip: bool) -> Nested:
    """Return `data` [N, ...] in the form of its space, or raise a `ValueError` that names a value outside it.

    Values a little beyond the bounds of a `Box` are clipped with `clip`. Without it, any excess is only a warning.
    """
    if isinstance(space, spaces.Dict):
        if not isinstance(data, Mapping) or set(data) != set(space):
            given = list(data) if isinstance(data, Mapping) else "none"
            raise ValueError(f"{name}: the space has the keys {list(space)}, and the data {given}. {ADVICE}")
        return {key: fitted(data[key], part, f"{name}[{key!r}]", clip=clip) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        if not isinstance(data, tuple) or len(data) != len(space):
            raise ValueError(f"{name}: the space has {len(space)} parts, to be stored as {name}.0 and on. {ADVICE}")
        return tuple(fitted(data[index], part, f"{name}[{index}]", clip=clip) for index, part in enumerate(space))
    if space.shape is None or not isinstance(data, np.ndarray):
        raise ValueError(f"{name}: expected one array of numbers for {space}. {ADVICE}")
    # Libraries differ on whether a single number has an axis of its own.
    if data.shape[1:] != space.shape and {data.shape[1:], space.shape} != {(), (1,)}:
        raise ValueError(f"{name}: expected rows of shape {space.shape} for {space}, got {data.shape[1:]}. {ADVICE}")
    array = data.reshape(len(data), *space.shape)
    _require_finite(array, name)
    if isinstance(space, spaces.Box):
        return _bounded(array, space, name, clip)
    return _whole(array, space, name)


def _space_of(data: Nested, guess: Callable[[Array], Space[Any]]) -> Space[Any]:
    if isinstance(data, dict):
        # Given a dict, Gymnasium would sort it, and Godot reads an export's heads by their order.
        return spaces.Dict([(key, _space_of(part, guess)) for key, part in data.items()])
    if isinstance(data, tuple):
        return spaces.Tuple(_space_of(part, guess) for part in data)
    return guess(data)


def _require_finite(array: Array, name: str) -> None:
    if array.dtype.kind == "f" and not (is_finite := np.isfinite(array)).all():
        raise ValueError(f"{name}: {_first(array, ~is_finite)} is not finite. Remove such rows.")


def _whole(array: Array, space: Space[Any], name: str) -> Array:
    low: Array | int = 0
    high: Array | int = 1
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes, low = (part.reshape(array.shape[1:]) for part in choices_of(space))
        high = low + sizes - 1
    is_outside = (array < low) | (array > high)
    if array.dtype.kind == "f":
        is_outside |= array != np.round(array)
    if is_outside.any():
        raise ValueError(f"{name}: {_first(array, is_outside)} lies outside the space {space}. {ADVICE}")
    return array if array.dtype.kind in "iu" else array.astype(space.dtype)


def _bounded(array: Array, space: spaces.Box, name: str, clip: bool) -> Array:
    if ((array.min(0) >= space.low) & (array.max(0) <= space.high)).all():
        return array
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    with np.errstate(over="ignore"):
        width = np.where(high - low < 1e30, high - low, 1)

    def is_beyond(share: float) -> Array:
        return np.logical_or(array < low - share * width, array > high + share * width)

    if clip and (is_far := is_beyond(_CLIPPED_SHARE)).any():
        raise ValueError(f"{name}: {_first(array, is_far)} lies far outside the space {space}. {ADVICE}")
    is_outside = is_beyond(_ROUNDING_SHARE)
    if count := np.count_nonzero(is_outside.reshape(len(array), -1).any(1)):
        outcome = "were clipped" if clip else "are used as they are"
        example = _first(array, is_outside)
        warnings.warn(
            f"offline.path: {count:,} of {len(array):,} {name} lie outside {space}, such as {example}, and {outcome}.",
            stacklevel=2,
        )
    return np.clip(array, space.low, space.high) if clip else array


def _first(array: Array, is_wrong: Array) -> str:
    position = np.unravel_index(is_wrong.argmax(), array.shape)
    return f"{array[position]!s} in row {position[0]:,}"
