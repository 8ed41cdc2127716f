"""A learning curve, drawn in a few lines of text."""

import math

import numpy as np

from relive.core.nested import Array

_MAX_POINTS = 1_000
_HEIGHT = 5
_MAX_WIDTH = 72
_MIN_COLUMNS = 10
# How a cell looks when 0 to 8 eighths of it are filled, then the axis, and the line of random play.
_UNICODE = (" ▁▂▃▄▅▆▇█", "│", "┄")
_ASCII = (" ...:::##", "|", "-")


class Curve:
    """One metric over the env steps. A long run is thinned evenly, and always keeps its newest point."""

    def __init__(self) -> None:
        self.points: list[tuple[float, float]] = []
        self._count = 0
        self._stride = 1

    def add(self, env_steps: float, value: float) -> None:
        if not math.isfinite(value):
            return
        keeps_newest = (self._count - 1) % self._stride == 0
        points = self.points if keeps_newest else self.points[:-1]
        if len(points) >= _MAX_POINTS:
            points = points[::2]
            self._stride *= 2
        self._count += 1
        self.points = [*points, (env_steps, value)]  # A new list, since another thread draws the old one.

    def draw(self, width: int, *, baseline: float | None = None, ascii_only: bool = False) -> list[str]:
        """Return lines of at most `width` characters, or none if there is too little room or too little to show."""
        points = self.points
        if len(points) < 2:
            return []
        steps, values = np.array(points, np.float64).T
        span = [values.min(), values.max(), *([] if baseline is None else [baseline])]
        low, high = min(span), max(span)
        labels = {0: f"{low:.4g}", _HEIGHT - 1: f"{high:.4g}" if high > low else ""}
        margin = max(map(len, labels.values())) + 1
        columns = min(width, _MAX_WIDTH) - margin - 1
        if columns < _MIN_COLUMNS:
            return []
        fills, axis, dash = _ASCII if ascii_only else _UNICODE
        heights = _in_eighths(np.interp(np.linspace(steps[0], steps[-1], columns), steps, values), low, high)
        baseline_row = None if baseline is None else (_in_eighths(np.array(baseline), low, high) - 1) // 8
        lines = []
        for row in reversed(range(_HEIGHT)):
            cells = "".join(fills[eighths] for eighths in np.clip(heights - 8 * row, 0, 8))
            cells = cells.replace(" ", dash) if row == baseline_row else cells.rstrip()
            lines.append(f"{labels.get(row, ''):>{margin - 1}} {axis}{cells}")
        first, last = f"{steps[0]:,.0f}", f"{steps[-1]:,.0f}"
        ends = first + last.rjust(columns - len(first)) if len(first + last) < columns else last.rjust(columns)
        return [*lines, (" " * (margin + 1) + ends)[-width:]]


def _in_eighths(values: Array, low: float, high: float) -> Array:
    """Return heights from 1, so that the lowest value still shows, up to the whole chart."""
    return 1 + np.rint((values - low) / (high - low or 1) * (8 * _HEIGHT - 1)).astype(int)
