"""Matplotlib drawing for a tournament's pictures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relive.core.nested import Array

_MOST_LABELS, _MOST_NUMBERS = 25, 14


def as_text(label: str) -> str:
    """Keep Matplotlib from reading a user's text as a formula."""
    return label.replace("$", r"\$")


def draw_win_rates(axes: Any, rates: Array, rows: Sequence[str], columns: Sequence[str]) -> None:
    """`rates` [rows, columns] is NaN where two have not met."""
    axes.set_facecolor("0.75")
    image = axes.imshow(rates, cmap="RdBu", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    axes.figure.colorbar(image, ax=axes, label="the row's win rate (a draw is half; grey: not played)")
    for axis, names, rotation in ((axes.yaxis, rows, 0), (axes.xaxis, columns, 90)):
        shown = range(0, len(names), -(-len(names) // _MOST_LABELS))
        axis.set_ticks(shown, [as_text(names[index]) for index in shown], rotation=rotation, fontsize=8)
    for row, column in np.argwhere(~np.isnan(rates)) if max(rates.shape) <= _MOST_NUMBERS else ():
        colour = "white" if abs(rates[row, column] - 0.5) > 0.3 else "black"
        axes.text(column, row, f"{rates[row, column]:.0%}", ha="center", va="center", fontsize=7, color=colour)
    axes.set(xlabel="opponent", ylabel="player")
