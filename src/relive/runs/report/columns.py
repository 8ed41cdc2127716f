"""Reads a run's metrics.jsonl into one array for each metric."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json

from relive.core.nested import Array


class Column(NamedTuple):
    rows: Array
    """The numbers of the rows that have the metric, in order, [N]."""
    values: Array
    """float64 [N]. Any may be NaN or infinite."""


def read_columns(file: Path) -> dict[str, Column]:
    # A run has only a few kinds of row, such as those with an evaluation and those without.
    rows_by_kind: dict[tuple[str, ...], list[int]] = defaultdict(list)
    values_by_kind: dict[tuple[str, ...], array[float]] = defaultdict(lambda: array("d"))
    with file.open("rb") as lines:
        for number, line in enumerate(lines):
            kind, values = _parsed(line)
            rows_by_kind[kind].append(number)
            values_by_kind[kind].extend(values)
    pieces = defaultdict(list)
    for kind, rows in rows_by_kind.items():
        numbers = np.array(rows)
        block = np.asarray(values_by_kind[kind]).reshape(len(rows), len(kind))
        for key, column in zip(kind, block.T, strict=True):
            pieces[key].append(Column(numbers, column))
    return {key: _joined(parts) for key, parts in pieces.items()}


def numbers_in(line: bytes) -> dict[str, float]:
    """Return the numbers of a JSON object, or nothing if it is damaged."""
    return dict(zip(*_parsed(line), strict=True))


def _parsed(line: bytes) -> tuple[tuple[str, ...], "array[float]"]:
    """Return the keys of a JSON object's numbers, and those numbers."""
    try:
        row = from_json(line)
    except ValueError:  # The last line of a running or killed run may be half written.
        row = None
    if not isinstance(row, dict):
        return (), array("d")
    try:
        return tuple(row), array("d", list(row.values()))
    except (TypeError, OverflowError):
        row = dict(_only_numbers(row))
        return tuple(row), array("d", row.values())


def _only_numbers(row: dict[str, Any]) -> Iterator[tuple[str, float]]:
    for key, value in row.items():
        if isinstance(value, int | float):
            yield key, float(str(+value))  # By way of text, too large an integer becomes infinity.


def _joined(parts: list[Column]) -> Column:
    rows, values = (np.concatenate(each) for each in zip(*parts, strict=True))
    order = np.argsort(rows, kind="stable")
    return Column(rows[order], values[order])
