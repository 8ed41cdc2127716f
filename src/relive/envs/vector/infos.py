"""Gymnasium's batched `info`: an array [N, ...] per key, and under `_key` a mask [N] of who reported it."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from relive.core.errors import InputError
from relive.core.nested import Array, Nested

Info: TypeAlias = dict[str, Any]
InfoKeys: TypeAlias = tuple[str, ...] | None
"""The keys of `info` that something reads; None for all of them."""

RESTARTED = "worker_restarted"
"""The key that marks rows which are no transition: the worker was replaced, and the episode cut."""
GAME_REWARD = "relive_game_reward"
"""The key, in `info` and `Steps.info`, of a step's reward before any wrapper scaled or clipped it."""
NOTES = "relive_notes"
"""The key in an env's `metadata` of what the user should be told about it, as a list of sentences."""

_NUMERIC = (float, int, np.ndarray, np.number, np.bool_)


def batch_infos(infos: Sequence[Mapping[str, Any]]) -> Info:
    """Join the infos of N envs. Each column takes a type that holds all of its values."""
    batched: Info = {}
    if None in infos:  # From an env that has an info only at some steps.
        infos = [info or {} for info in infos]
    for info in infos:
        for key in info:
            if key in batched:
                continue
            values = [other[key] for other in infos if key in other]
            reported = np.array([key in other for other in infos])
            if all(isinstance(value, dict) for value in values):
                batched[key] = batch_infos([other.get(key, {}) for other in infos])
            else:
                batched[key] = _spread(_column(values), reported)
            batched[f"_{key}"] = reported
    return batched


def only_keys(info: Info, keys: InfoKeys) -> Info:
    return info if keys is None else {key: info[key] for key in keys if key in info}


def wanted_infos(infos: dict[int, Info], keys: InfoKeys) -> dict[int, Info]:
    """Return infos by row with only `keys`, or none at all if none has any of them."""
    if keys is None:
        return infos
    if set(keys).isdisjoint(chain.from_iterable(infos.values())):
        return {}
    return {row: only_keys(info, keys) for row, info in infos.items()}


def snapshot(value: Any) -> Any:
    """Copy the containers and arrays of an info, which the env may reuse; other objects are shared."""
    if isinstance(value, dict):
        return {key: snapshot(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(snapshot, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def entries(info: Info, key: str, count: int) -> tuple[Nested, Array]:
    """Return a copy of one key as numbers [N, ...], and the mask [N] of the envs that reported it.

    The values are None if no env did.
    """
    if key not in info:
        return None, np.zeros(count, bool)
    reported = info.get(f"_{key}")
    if reported is None:
        reported = np.ones(count, bool)
    return _numbers(info[key], reported, key), reported


def reported_keys(info: Info) -> list[str]:
    """List the env's own keys, without masks and the records of endings."""
    return [key for key in info if not str(key).startswith("_") and key not in ("final_obs", "final_info")]


def _column(values: list[Any]) -> Array:
    if all(isinstance(value, _NUMERIC) for value in values):
        try:
            return np.array(values)
        except ValueError:
            pass  # The shapes differ.
    return np.fromiter(map(snapshot, values), object, len(values))


def _spread(values: Array, reported: Array) -> Array:
    if len(values) == len(reported):
        return values
    column = np.full((len(reported), *values.shape[1:]), None if values.dtype == object else 0, values.dtype)
    column[reported] = values
    return column


def _numbers(column: Any, reported: Array, key: str) -> Nested:
    if isinstance(column, dict):
        return {part: _numbers(column[part], reported, key) for part in reported_keys(column)}
    values = np.array(column)
    if values.dtype == object:
        # Lists and tuples are batched as objects.
        try:
            values = _spread(np.array(values[reported].tolist()), reported)
        except ValueError:
            raise InputError(f"info[{key!r}]: expected numbers of one shape, but the shapes differ.") from None
    if values.dtype.kind not in "biuf":
        raise InputError(f"info[{key!r}]: expected numbers, got {values[reported].tolist()!r:.80}.")
    return values
