"""The attributes of N envs, as a table that compiled rules work on.

Numbers and tuples are copied in and out. Arrays and generators stay where they are, and the table has their addresses.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numba import types
from numba.np.numpy_support import from_dtype

from relive.core.errors import InputError
from relive.core.nested import Array
from relive.envs.compiled.reach import is_constant

GENERATOR = "np_random"


class Attributes:
    """Of the attributes called `names`, those that rules can use. The first env fixes their types."""

    def __init__(self, envs: Sequence[Any], names: Collection[str]) -> None:
        self._envs = envs
        first = envs[0]
        found = {name: _kind_of(getattr(first, name, None)) for name in sorted(names) if not _is_computed(first, name)}
        self.kinds: dict[str, Any] = {name: kind for name, kind in found.items() if kind is not None}
        """The Numba type of each attribute."""
        self.shapes = {name: getattr(first, name).shape for name in self.kinds if _is_array(self.kinds[name])}
        self._constants = {name: value for name in names if is_constant(value := vars(first).get(name, ...))}
        self._values = [name for name in self.kinds if name not in self.shapes]
        self._objects = [*self.shapes, GENERATOR]
        values = np.dtype([(name, _dtype_of(self.kinds[name])) for name in self._values], align=True)
        addresses = np.dtype([(name, np.int64) for name in self._objects])
        self.table = np.zeros(len(envs), np.dtype([("values", values), ("addresses", addresses)], align=True))
        self._value_rows = self.table["values"]
        self._held: list[dict[str, Any]] = [{} for _ in envs]
        """What the addresses point to, which must stay alive."""
        self._loaded: list[tuple[Any, ...]] = [(self,) * len(self._values)] * len(envs)
        for row in range(len(envs)):
            self.store(row)

    def offset_of(self, name: str) -> int:
        """Return where in a row an attribute, or its address, lies."""
        fields: Any = self.table.dtype.fields
        part, start = fields["addresses" if name in self._objects else "values"]
        return int(start + part.fields[name][1])

    def changeable_parts(self) -> tuple[Array, list[int]]:
        """Return the addresses [N, parts] and bytes of each env's numbers and writable arrays. Not its generator."""
        arrays = [name for name in self.shapes if self.kinds[name].mutable]
        rows = self.table.ctypes.data + self.table.itemsize * np.arange(len(self.table))
        addresses = np.column_stack([rows, *(self.table["addresses"][name] for name in arrays)])
        return addresses, [self._value_rows.itemsize, *(self._held[0][name].nbytes for name in arrays)]

    def store(self, row: int) -> None:
        """Copy into the table what has been set on an env object since it was loaded."""
        env, held = self._envs[row], self._held[row]
        for name, loaded in zip(self._values, self._loaded[row], strict=True):
            if (value := getattr(env, name)) is not loaded:
                if not fits(_kind_of(value), self.kinds[name]):
                    raise self._changed(name, f"the type {self.kinds[name]}", value)
                self._value_rows[name][row] = value
        for name, constant in self._constants.items():
            if (value := getattr(env, name)) is not constant and not (is_constant(value) and value == constant):
                raise self._changed(name, f"the value {constant!r}", value)
        for name in self._objects:
            if (value := getattr(env, name)) is not held.get(name):
                self.table["addresses"][name][row] = self._hold(row, name, value)

    def load(self, row: int) -> None:
        """Copy a row of the table into its env object."""
        self._loaded[row] = values = self._value_rows.item(row)
        vars(self._envs[row]).update(zip(self._values, values, strict=True))

    def _hold(self, row: int, name: str, value: Any) -> int:
        if name == GENERATOR:
            self._held[row][name] = value
            return int(value.bit_generator.ctypes.bit_generator.value)
        kind = self.kinds[name]
        if np.shape(value) != self.shapes[name]:
            raise self._changed(name, f"the shape {self.shapes[name]}", value)
        value = np.require(value, str(kind.dtype), ["C", "A", "W"] if kind.mutable else ["C", "A"])
        self._held[row][name] = vars(self._envs[row])[name] = value
        return int(value.ctypes.data)

    def _changed(self, name: str, first: str, value: Any) -> InputError:
        return InputError(
            f"{type(self._envs[0]).__name__}.{name} was compiled with {first}, and cannot hold {value!r:.60}. "
            "That must be the same in every env and at every step."
        )


def fits(kind: Any, target: Any) -> bool:
    """Say whether a value of one Numba type can be kept in an attribute of another without loss."""
    if isinstance(target, types.BaseTuple):
        return isinstance(kind, types.BaseTuple) and len(kind) == len(target) and all(map(fits, kind, target))
    widening = (types.Boolean, types.Integer | types.IntEnumMember, types.Float)
    return isinstance(kind, widening[: (types.boolean, types.int64, types.float64).index(target) + 1])


def _kind_of(value: Any) -> Any:
    """Return the Numba type of a value, or None if no attribute can hold it."""
    if isinstance(value, np.ndarray):
        is_supported = value.dtype.kind in "biuf" and value.dtype != np.float16
        readonly = not value.flags.writeable
        return types.Array(from_dtype(value.dtype), value.ndim, "C", readonly=readonly) if is_supported else None
    if isinstance(value, tuple) and value and not hasattr(value, "_fields"):
        parts = [_kind_of(part) for part in value]
        return None if any(part is None or _is_array(part) for part in parts) else types.Tuple(parts)
    if isinstance(value, bool | np.bool_):
        return types.boolean
    if isinstance(value, int | np.integer):
        return types.int64
    return types.float64 if isinstance(value, float | np.floating) else None


def _dtype_of(kind: Any) -> np.dtype[Any]:
    if isinstance(kind, types.BaseTuple):
        return np.dtype([("", _dtype_of(part)) for part in kind], align=True)
    return np.dtype(str(kind))


def _is_array(kind: Any) -> bool:
    return isinstance(kind, types.Array)


def _is_computed(env: Any, name: str) -> bool:
    return isinstance(getattr(type(env), name, None), property)
