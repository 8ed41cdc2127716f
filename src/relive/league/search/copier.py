"""Freezes a Python game into bytes, from which copies are made several times faster than by `deepcopy`.

The bytes refer to objects of this process, and never leave it.
"""

import io
import pickle
import random
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from gymnasium import Space
from gymnasium.utils import EzPickle

_COPIERS: WeakValueDictionary[int, "Copier"] = WeakValueDictionary()
_FOR_DRAWING = ("Surface", "Clock", "Font")
"""These parts of pygame cannot be pickled, and hold nothing of a position."""
_MOST_SPACES = 256
"""Some games make new spaces at every step, and those must not pile up."""


class Copier:
    """Copies share the game's code and spaces. They draw from `rng`, and so cannot foresee the original's dice."""

    def __init__(self, rng: np.random.Generator) -> None:
        seed = int(rng.integers(2**31))
        self._stand_ins: dict[type, object] = {
            np.random.Generator: rng,
            np.random.RandomState: np.random.RandomState(seed),
            random.Random: random.Random(seed),
        }
        self.shared: dict[int, object] = {}
        self._spaces = 0
        _COPIERS[id(self)] = self

    def freeze(self, game: object) -> bytes:
        file = io.BytesIO()
        _Pickler(file, self).dump(game)
        return file.getvalue()

    def thaw(self, frozen: bytes) -> Any:
        return pickle.loads(frozen)

    def reduce(self, value: Any) -> Any:
        """Say how to rebuild one object, as `__reduce__` does, or leave that to the object."""
        if value is _shared:
            return NotImplemented
        if type(value).__name__ in _FOR_DRAWING and type(value).__module__.startswith("pygame"):
            self._stand_ins.setdefault(type(value), value)  # Copies never draw, so any one will do.
        value = self._stand_ins.get(type(value), value)
        if id(value) in self.shared or self._may_share(value):
            self.shared[id(value)] = value
            return _shared, (id(self), id(value))
        if isinstance(value, EzPickle):  # It would start a new game instead.
            return _blank, (type(value),), vars(value), None, None, _fill
        return NotImplemented

    def _may_share(self, value: Any) -> bool:
        if isinstance(value, Space):
            self._spaces += 1
            return self._spaces <= _MOST_SPACES
        return isinstance(value, type | FunctionType | ModuleType) or type(value) in self._stand_ins


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, copier: Copier) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.reducer_override = copier.reduce  # type: ignore[method-assign]


def _shared(copier: int, key: int) -> object:
    return _COPIERS[copier].shared[key]


def _blank(cls: type) -> object:
    return object.__new__(cls)


def _fill(value: object, attributes: dict[str, Any]) -> None:
    vars(value).update(attributes)
