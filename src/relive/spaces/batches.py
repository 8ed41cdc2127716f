"""Moves values of a Gymnasium space into and out of batches, with little work per row."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

from relive.core.errors import InputError
from relive.core.nested import Array, Nested, map_leaves


class Layout(Protocol):
    def zeros(self, count: int) -> Nested:
        """Return a new batch [count, ...]."""

    def write(self, batch: Nested, row: int, value: Nested) -> None:
        """Copy one value [...] into the batch. Nothing is broadcast or rounded."""

    def checked(self, batch: Nested, count: int) -> Nested:
        """Return the batch as arrays [count, ...], or refuse it."""

    def rows(self, batch: Nested) -> Iterable[Nested]:
        """Yield the values [...] of a checked batch."""


def layout_of(space: spaces.Space[Any], name: str) -> Layout:
    """Return the layout of `space`, which is called `name` in messages."""
    if isinstance(space, spaces.Dict):
        return _Dict({key: layout_of(part, f"{name}[{key!r}]") for key, part in space.items()}, name)
    if isinstance(space, spaces.Tuple):
        return _Tuple([layout_of(part, f"{name}[{index}]") for index, part in enumerate(space)], name)
    if space.shape is None or space.dtype is None:
        raise InputError(f"{name}: a {type(space).__name__} space has no fixed shape; wrap it into arrays.")
    return _Leaf(space.shape, space.dtype, name)


class _Leaf:
    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], name: str) -> None:
        self._shape, self._dtype, self._name = shape, dtype, name

    def zeros(self, count: int) -> Array:
        return np.zeros((count, *self._shape), self._dtype)

    def write(self, batch: Array, row: int, value: Any) -> None:
        if type(value) is not np.ndarray:
            value = np.asarray(value)
        if value.shape != self._shape:
            raise InputError(f"{self._name}: the space has shape {self._shape}, the env gave {value.shape}.")
        batch[row] = value
        if value.dtype is not self._dtype and self._dtype.kind != "f" and (batch[row] != value).any():
            raise InputError(f"{self._name}: the env's {value.dtype} values do not fit the space's {self._dtype}.")

    def checked(self, batch: Any, count: int) -> Array:
        array = np.asarray(batch)
        if array.shape != (count, *self._shape):
            expected = (count, *self._shape)
            raise ValueError(f"{self._name}: expected shape {expected} for {count} envs, got {array.shape}.")
        return array

    def rows(self, batch: Array) -> Iterable[Any]:
        # Iterating over the array itself ends by raising an IndexError, which takes a microsecond.
        return map(batch.__getitem__, range(len(batch)))


class _Dict:
    def __init__(self, parts: dict[str, Layout], name: str) -> None:
        self._parts, self._name = parts, name

    def zeros(self, count: int) -> Nested:
        return {key: part.zeros(count) for key, part in self._parts.items()}

    def write(self, batch: Nested, row: int, value: Nested) -> None:
        self._check_keys(value)
        for key, part in self._parts.items():
            part.write(batch[key], row, value[key])

    def checked(self, batch: Nested, count: int) -> Nested:
        self._check_keys(batch)
        return {key: part.checked(batch[key], count) for key, part in self._parts.items()}

    def rows(self, batch: Nested) -> Iterable[Nested]:
        columns = [part.rows(batch[key]) for key, part in self._parts.items()]
        return (dict(zip(self._parts, row, strict=True)) for row in zip(*columns, strict=True))

    def _check_keys(self, value: Any) -> None:
        if not isinstance(value, dict | Mapping) or value.keys() != self._parts.keys():
            given = list(value) if isinstance(value, Mapping) else f"a {type(value).__name__}"
            raise InputError(f"{self._name}: expected a dict with the keys {list(self._parts)}, got {given}.")


class _Tuple:
    def __init__(self, parts: list[Layout], name: str) -> None:
        self._parts, self._name = parts, name

    def zeros(self, count: int) -> Nested:
        return tuple(part.zeros(count) for part in self._parts)

    def write(self, batch: Nested, row: int, value: Nested) -> None:
        self._check_length(value)
        for index, part in enumerate(self._parts):
            part.write(batch[index], row, value[index])

    def checked(self, batch: Nested, count: int) -> Nested:
        self._check_length(batch)
        return tuple(part.checked(batch[index], count) for index, part in enumerate(self._parts))

    def rows(self, batch: Nested) -> Iterable[Nested]:
        return zip(*(part.rows(batch[index]) for index, part in enumerate(self._parts)), strict=True)

    def _check_length(self, value: Any) -> None:
        if not isinstance(value, tuple | list) or len(value) != len(self._parts):
            raise InputError(f"{self._name}: expected a tuple of {len(self._parts)} parts, got {value!r:.80}.")


def overwrite_rows(batch: Nested, rows: Any, source: Nested) -> None:
    """Copy some rows of `source` [N, ...] into `batch` [N, ...]; `rows` is a mask or indices."""

    def overwrite(target: Array, values: Array) -> None:
        target[rows] = values[rows]

    map_leaves(overwrite, batch, source)
