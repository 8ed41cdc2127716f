"""One searched key: the values that it may take, and how Optuna draws them."""

import math
from dataclasses import dataclass
from typing import Any

from optuna import Trial

_DIGITS = 3


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`. They are whole if `low` is an int."""

    low: float
    high: float
    log: bool

    def draw(self, trial: Trial, key: str) -> None:
        if isinstance(self.low, int):
            trial.suggest_int(key, self.low, int(self.high), log=self.log)
        else:
            trial.suggest_float(key, self.low, self.high, log=self.log)

    @property
    def extremes(self) -> list[Any]:
        return [self.low, self.high]

    def value_of(self, drawn: Any) -> Any:
        """Round a drawn number to the digits that tell it from others in the range, so that a config stays readable."""
        if isinstance(self.low, int):
            return drawn
        span = self.high - self.low
        scale = min(drawn, span) if self.log else span
        return min(max(round(drawn, _DIGITS - 1 - math.floor(math.log10(scale))), self.low), self.high)

    def nearest(self, value: Any) -> Any:
        """Return the draw that comes nearest to `value`."""
        inside = min(max(value, self.low), self.high) if is_number(value) else self.low
        return round(inside) if isinstance(self.low, int) else float(inside)

    def __str__(self) -> str:
        return (
            "whole numbers from " * isinstance(self.low, int)
            + f"{self.low:g} to {self.high:g}"
            + (", on a log scale" if self.log else "")
        )


@dataclass(frozen=True)
class Choice:
    """One of `values`, drawn as its index. Numbers and lists of numbers come by size, so that neighbours are alike."""

    values: list[Any]

    @property
    def is_ordered(self) -> bool:
        return all(size_of(value) is not None for value in self.values)

    def draw(self, trial: Trial, key: str) -> None:
        if self.is_ordered:
            trial.suggest_int(key, 0, len(self.values) - 1)
        else:
            trial.suggest_categorical(key, list(range(len(self.values))))

    @property
    def extremes(self) -> list[Any]:
        return self.values

    def value_of(self, drawn: Any) -> Any:
        return self.values[drawn]

    def nearest(self, value: Any) -> Any:
        if value in self.values:
            return self.values.index(value)
        if not self.is_ordered or (size := size_of(value)) is None:
            return 0
        return min(range(len(self.values)), key=lambda index: abs((size_of(self.values[index]) or 0) - size))

    def __str__(self) -> str:
        return ", ".join(map(shown, self.values))


Dimension = Range | Choice


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def size_of(value: Any) -> float | None:
    """Return a number itself, the sum of a list of numbers such as a network's widths, and otherwise None."""
    if isinstance(value, list) and all(map(is_number, value)):
        return float(sum(value))
    return value if is_number(value) else None


def shown(value: Any) -> str:
    """Return a value as a config would have it, on one line."""
    if isinstance(value, dict):
        if {"start", "end", "steps"} <= value.keys():
            return f"{shown(value['start'])} → {shown(value['end'])}"
        return "{" + ", ".join(f"{key}: {shown(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(shown, value)) + "]"
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    return f"{value:g}" if isinstance(value, float) else " ".join(str(value).splitlines())
