"""The client's writing and reading of the arrays that a welcome describes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relive.core.nested import Nested


class Arrays:
    """Many games share a core, so each call finds cold caches. One flat array, or one choice, takes a short way."""

    def __init__(self, description: Sequence[Mapping[str, Any]]) -> None:
        self._parts = [(x["path"], np.dtype(x["dtype"]).newbyteorder("<"), tuple(x["shape"])) for x in description]
        self.size = sum(dtype.itemsize * math.prod(shape) for _, dtype, shape in self._parts)
        path, self._dtype, shape = self._parts[0]
        self._flat_shape = None if path else shape
        self._is_one_choice = self._flat_shape == () and self._dtype.kind == "i"

    def encode(self, tree: Nested, name: str) -> bytes:
        if type(tree) is np.ndarray and tree.shape == self._flat_shape and tree.dtype == self._dtype:
            return tree.tobytes()
        return b"".join([_encoded(tree, name, *part) for part in self._parts])

    def decode(self, body: bytes) -> Nested:
        if self._is_one_choice:
            return int.from_bytes(body, "little", signed=True)
        leaves, offset = [], 0
        for path, dtype, shape in self._parts:
            array = np.frombuffer(body, dtype, math.prod(shape), offset)
            leaves.append((path, array.reshape(shape).copy() if shape else array.item()))
            offset += array.nbytes
        return _assembled(leaves)


def _encoded(value: Nested, name: str, path: list[Any], dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    try:
        for key in path:
            value = value[key]
        given = np.asarray(value)
        array = given.astype(dtype, copy=False)
        if given.shape != shape or (dtype.kind != "f" and array is not given and (array != given).any()):
            raise ValueError(f"got {given.dtype} {list(given.shape)}")
    except (LookupError, TypeError, ValueError) as error:
        place, cause = "".join(f"[{key!r}]" for key in path), error if type(error) is ValueError else repr(error)
        raise ValueError(f"{name}{place}: the server expects {dtype.name} {list(shape)}; {cause}.") from None
    return array.tobytes()


def _assembled(leaves: list[tuple[list[Any], Any]]) -> Nested:
    if not leaves[0][0]:
        return leaves[0][1]
    groups: dict[Any, list[Any]] = {}
    for (key, *rest), value in leaves:
        groups.setdefault(key, []).append((rest, value))
    tree = {key: _assembled(group) for key, group in groups.items()}
    return tuple(tree.values()) if isinstance(leaves[0][0][0], int) else tree
