"""Checks of the numbers and names that buffers are set up and called with."""

import math
import os
from collections.abc import Callable, Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from relive.core.errors import suggest

T = TypeVar("T")

LARGEST_COUNT = 2**62


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Return a finite number between the bounds, both included."""
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise TypeError(f"{name}: expected a number, got {value!r}")
    if not (low <= float(value) <= high and math.isfinite(value)):
        bounds = f" from {low:g} to {high:g}" if high < math.inf else f" of at least {low:g}"
        raise ValueError(f"{name}: expected a finite number{bounds if low > -math.inf else ''}, got {value!r}")
    return float(value)


def fraction(name: str, value: Any) -> float:
    return number(name, value, 0, 1)


def non_negative(name: str, value: Any) -> float:
    return number(name, value, 0)


def count(name: str, value: Any, low: int = 1, high: int = LARGEST_COUNT) -> int:
    """Return a whole number between the bounds; 1e6 counts as one."""
    if type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, Real):
            raise TypeError(f"{name}: expected a whole number, got {value!r}")
        if not math.isfinite(value) or value != math.floor(value):
            raise ValueError(f"{name}: expected a whole number, got {value!r}")
        value = math.floor(value)
    if not low <= value <= high:
        bound = f"at least {low}" if value < low else f"at most {high:,}"
        raise ValueError(f"{name}: expected {bound}, got {value!r}")
    return int(value)


def choice(name: str, value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        expected = ", ".join(map(repr, choices))
        hint = suggest(str(value), choices)
        raise ValueError(f"{name}: expected one of {expected}, got {value!r}. {hint if '?' in hint else ''}".strip())
    return value


def flag(name: str, value: Any) -> bool:
    if isinstance(value, str) or value not in (True, False):
        raise TypeError(f"{name}: expected True or False, got {value!r}")
    return bool(value)


def folder(name: str, value: Any) -> Path | None:
    if value is None:
        return None
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name}: expected a path, got {value!r}")
    path = Path(value).expanduser().absolute()
    if any(part.is_file() for part in (path, *path.parents)):
        raise ValueError(f"{name}: expected a directory, got the file {value}")
    return path


def clip(name: str, value: Any) -> float | tuple[float, float] | None:
    """Accept None, a bound c for [-c, c], or a pair (low, high)."""
    if value is None:
        return None
    if not isinstance(value, tuple | list):
        return non_negative(name, value)
    are_numbers = len(value) == 2 and all(isinstance(x, Real) and not isinstance(x, bool) for x in value)
    if not (are_numbers and value[0] <= value[1] and value[0] < math.inf and value[1] > -math.inf):
        raise ValueError(f"{name}: expected a number or (low, high), got {value!r}")
    return float(value[0]), float(value[1])


class Setting(Generic[T]):
    """An attribute that is checked whenever it is set, and read at the speed of a plain one."""

    def __init__(self, check: Callable[[str, Any], T]) -> None:
        self._check = check

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: object, value: Any) -> None:
        instance.__dict__[self._name] = self._check(self._name, value)

    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: type | None = None) -> T: ...


class Fixed(Setting[T]):
    """A setting that the stored data depends on."""

    def __set__(self, instance: object, value: Any) -> None:
        if self._name in instance.__dict__:
            raise AttributeError(f"{self._name} cannot change once the buffer is built")
        super().__set__(instance, value)


class Absent:
    """A setting of other buffers, which would silently do nothing on this one."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        raise AttributeError(f"{type(instance).__name__} has no {self._name}: {self._reason}")

    def __set__(self, instance: object, value: Any) -> None:
        raise TypeError(f"{type(instance).__name__} has no {self._name}: {self._reason}")


def settable(cls: type) -> set[str]:
    """Return the names of the settings that may change at any time."""
    return {name for name in dir(cls) if type(getattr(cls, name, None)) is Setting}
