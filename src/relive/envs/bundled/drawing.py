"""Just enough drawing for the bundled tasks. Positions are (row, column) in cells."""

from typing import Any

import numpy as np

from relive.core.nested import Array

AGENT, GOAL, OTHER = (31, 119, 180), (44, 160, 44), (214, 39, 40)
_PIXELS = 320


class Canvas:
    def __init__(self, walls: Array) -> None:
        self._cell = max(2, _PIXELS // max(walls.shape))
        shades = np.where(walls, 70, 245).astype(np.uint8).repeat(self._cell, 0).repeat(self._cell, 1)
        self.pixels: Array = np.stack([shades] * 3, axis=-1)

    def disc(self, centre: Any, radius: float, colour: tuple[int, int, int]) -> "Canvas":
        rows, columns = (np.indices(self.pixels.shape[:2]) + 0.5) / self._cell
        self.pixels[np.hypot(rows - centre[0], columns - centre[1]) <= radius] = colour
        return self


def dial(*hands: tuple[float, tuple[int, int, int]]) -> Array:
    """Draw hands at these angles, clockwise from the top."""
    canvas = Canvas(np.zeros((2, 2), bool))
    for angle, colour in hands:
        for reach in np.linspace(0, 0.8, 12):
            canvas.disc((1 - reach * np.cos(angle), 1 + reach * np.sin(angle)), 0.05, colour)
    return canvas.pixels
