"""Turning what the caller passed into arrays, without changing a value by more than rounding."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from relive.core.nested import Array
from relive.replay.kernels.write import LARGEST_REWARD

_INT64 = np.dtype(np.int64)
_COUNTING = np.arange(4096, dtype=_INT64).tobytes()


def as_array(value: Any, name: str) -> Array:
    """Return a numeric array, without a copy where possible. Tensors may have gradients and any device."""
    array = value
    if type(value) is not np.ndarray:
        if hasattr(value, "detach"):
            value = value.detach().cpu()
            value = (value.float() if "bfloat" in str(value.dtype) else value).numpy()
        elif isinstance(value, list) and value and hasattr(value[0], "detach"):
            value = [as_array(item, name) for item in value]
        try:
            array = np.asarray(value)
        except ValueError:
            raise ValueError(f"{name}: expected an array, got rows of different shapes") from None
    if array.dtype.kind not in "biuf":
        given = f"dtype {array.dtype}" if isinstance(value, np.ndarray | list) else type(value).__name__
        raise TypeError(f"{name}: expected numbers, got {given}")
    return array


def with_shape(value: Any, shape: tuple[int, ...], name: str) -> Array:
    array = as_array(value, name)
    if array.shape != shape:
        raise ValueError(f"{name}: expected shape {shape}, got {array.shape}")
    return array


def as_rewards(reward: Any) -> Array:
    """Return the rewards [N] of an `add`, which say how many rows everything else must have."""
    array = as_array(reward, "reward")
    if array.ndim != 1:
        advice = " For one env with no leading axis, call add_step." if array.ndim == 0 else ""
        raise ValueError(f"reward: expected shape (N,), one for each stream, got {array.shape}.{advice}")
    return array


def check_fits(array: Array, dtype: np.dtype[Any], name: str) -> None:
    """Refuse values that a column of `dtype` would change by more than rounding."""
    if array.dtype == dtype or array.size == 0 or np.can_cast(array.dtype, dtype):
        return
    if dtype.kind == "f":
        largest = float(np.finfo(dtype).max)
        if -largest <= float(array.min()) and float(array.max()) <= largest:
            return
        finite = array[np.isfinite(array)]
        outside = finite[np.abs(finite.astype(np.float64)) > largest]
    elif array.dtype.kind == "f":
        raise TypeError(f"{name}: expected dtype {dtype}, got {array.dtype}")
    else:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        outside = np.array([value for value in (array.min(), array.max()) if not low <= int(value) <= high])
    if outside.size:
        raise ValueError(f"{name}: expected values that fit {dtype}, got {outside[0]} ({array.dtype})")


def check_amounts(array: Array, name: str) -> None:
    """Refuse rewards or bonuses that are not finite in float32."""
    _check_each(array, np.abs(array.astype(np.float64)) <= LARGEST_REWARD, name, "a finite float32")


def check_flags(array: Array, name: str) -> None:
    _check_each(array, (array == 0) | (array == 1), name, "True, False, 1 or 0")


def _check_each(array: Array, is_valid: Array, name: str, expected: str) -> None:
    if not is_valid.all():
        row = int(np.argmin(is_valid))
        raise ValueError(f"{name}: expected {expected}, got {array.flat[row]} in row {row}")


def as_ids(value: Any, name: str) -> Array:
    """Return a fresh int64 [N]. One integer counts as a list of one."""
    array = as_array(sorted(value) if isinstance(value, set | frozenset) else value, name)
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"{name}: expected integers, got {array.dtype}")
    if array.ndim != 1:
        if array.shape[1:] not in ((), (1,)):
            raise ValueError(f"{name}: expected shape (N,), got {array.shape}")
        array = array.reshape(-1)
    if array.dtype.kind == "u":
        check_fits(array, np.dtype(np.int64), name)
    return array.astype(np.int64)


def as_streams(env_ids: Any, rows: int | None = None) -> Array:
    """Return non-negative int64 [N]. With `rows`, they must be that many."""
    streams = as_ids(env_ids, "env_ids")
    if len(streams) and (lowest := streams[streams.argmin()]) < 0:  # Quicker than `min` on few values.
        raise ValueError(f"env_ids: expected non-negative integers, got {lowest}")
    if rows is not None and len(streams) != rows:
        raise ValueError(f"env_ids: expected shape ({rows},), got {streams.shape}")
    return streams


def as_distinct_streams(env_ids: Any, rows: int) -> Array | None:
    """Return the streams of one turn, int64 [rows], or None for the usual 0 to `rows` - 1."""
    is_plain = type(env_ids) is np.ndarray and env_ids.dtype is _INT64 and env_ids.shape == (rows,)
    if is_plain and _COUNTING.startswith(env_ids.tobytes()):
        return None
    streams = as_streams(env_ids, rows)
    if len(set(streams.tolist())) != rows:
        values, counts = np.unique(streams, return_counts=True)
        raise ValueError(
            f"env_ids: expected distinct ids, got {values[counts > 1][0]} more than once. "
            "For several steps of one stream, call add_block."
        )
    return streams


def split_turns(streams: Array) -> Iterator[slice]:
    """Yield the turns of a block: the longest runs of `streams` [N] in which none repeats."""
    begin = 0
    seen: set[int] = set()
    for row, stream in enumerate(streams.tolist()):
        if stream in seen:
            yield slice(begin, row)
            begin = row
            seen.clear()
        seen.add(stream)
    if seen:
        yield slice(begin, len(streams))


def as_errors(td_errors: Any, rows: int) -> Array:
    """Return a fresh float64 [B] from errors [B] or [B, 1]."""
    errors = as_array(td_errors, "td_errors")
    if errors.shape != (rows,):
        if errors.shape != (rows, 1) and (errors.shape, rows) != ((), 1):
            expected = f"({rows},) or ({rows}, 1), one for each of the ids"
            raise ValueError(f"td_errors: expected shape {expected}, got {errors.shape}")
        errors = errors.reshape(rows)
    return errors.astype(np.float64)
