"""A board as its player sees it: shifted so that the player's cell is in the middle.

What lies next to the player then always reaches the same inputs, so a lesson learned in one place holds in all.
"""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from relive.core.errors import InputError
from relive.core.jit import inline, kernel
from relive.core.nested import Array
from relive.core.settings import Count, PositiveCount, Section


class CentreConfig(Section):
    """Where a board shows the player."""

    array: str = ""
    """The board's key in a dict observation, with dots between nested keys. Empty if it is the whole observation."""
    plane: Count
    """The channel that marks the player's cell, from 0. With `agent.planes`, the place of its value among the
    `values`."""
    radius: PositiveCount = Field(default=10, le=256)
    """How many cells the agent sees in each direction. Anything farther away shows at the edge of its view."""


@inline
def _place(line: int, middle: int, size: int) -> int:
    return min(max(line - middle + size // 2, 0), size - 1)


@inline
def _first_largest(values: Array) -> int:
    best = 0
    for index in range(len(values)):
        if values[index] > values[best]:
            best = index
    return best


@kernel
def _centre(boards: Array, width: int, plane: int, views: Array) -> None:
    """Fill the zeros of `views` [B, C + 1, rows, columns] from `boards` [B, C, cells]."""
    channels, height = boards.shape[1], boards.shape[2] // width
    rows, columns = views.shape[2], views.shape[3]
    for index in range(len(boards)):
        top, left = divmod(_first_largest(boards[index, plane]), width)
        for channel in range(channels):
            for row in range(height):
                to_row = _place(row, top, rows)
                for column in range(width):
                    value = boards[index, channel, row * width + column]
                    if value != 0:
                        to_column = _place(column, left, columns)
                        total = views[index, channel, to_row, to_column] + abs(value)
                        views[index, channel, to_row, to_column] = total if total < 1 else 1
        # The cells just beyond each edge, in line with the player.
        views[index, channels, _place(-1, top, rows), columns // 2] = 1
        views[index, channels, _place(height, top, rows), columns // 2] = 1
        views[index, channels, rows // 2, _place(-1, left, columns)] = 1
        views[index, channels, rows // 2, _place(width, left, columns)] = 1


class Centred(nn.Module):
    """Maps planes of flags [B, C, H, W] to [B, size]. One more plane marks where the board ends."""

    def __init__(self, shape: tuple[int, int, int], config: CentreConfig) -> None:
        super().__init__()
        channels, height, width = shape
        if config.plane >= channels:
            raise InputError(f"agent.centre.plane is {config.plane}, but the board has planes 0 to {channels - 1}.")
        self._plane = config.plane
        self._shape = channels + 1, 2 * min(config.radius, height) + 1, 2 * min(config.radius, width) + 1
        self.size = int(np.prod(self._shape))

    def forward(self, boards: Tensor) -> Tensor:
        _, _, height, width = boards.shape
        cell = boards[:, self._plane].flatten(1).argmax(1)
        top = torch.div(cell, width, rounding_mode="floor")
        rows = _places(top, height, self._shape[1])
        columns = _places(cell - top * width, width, self._shape[2])
        views = rows[:, None, 1:-1].transpose(2, 3) @ boards.abs() @ columns[:, None, 1:-1]
        middle_row, middle_column = (_places(top * 0, 1, size)[:, 1] for size in self._shape[1:])
        edges = (rows[:, 0] + rows[:, -1])[:, :, None] * middle_column[:, None]
        edges = edges + middle_row[:, :, None] * (columns[:, 0] + columns[:, -1])[:, None]
        return torch.cat([views, edges[:, None]], 1).clamp(max=1).flatten(1)

    def numpy(self, boards: Array) -> Array:
        views = np.zeros((len(boards), *self._shape), np.float32)
        _centre(boards.reshape(*boards.shape[:2], -1), boards.shape[3], self._plane, views)
        return views.reshape(len(boards), self.size)


def _places(middle: Tensor, length: int, size: int) -> Tensor:
    """Return where a board's lines -1 to `length` lie in a view around `middle` [B], as [B, length + 2, size]."""
    places = (torch.arange(-1, length + 1, device=middle.device) - middle[:, None] + size // 2).clamp(0, size - 1)
    return (places[..., None] == torch.arange(size, device=middle.device)).float()
