"""A first layer that also reads a board's patterns: what stands on each straight run of a few cells.

Each run has a table with a row of weights for every pattern that it can show, as in an n-tuple network. A threat is
then one row to learn, and a pass adds one row for each run, which is far less work than a convolution.
"""

from itertools import takewhile
from typing import Annotated, Any

import numpy as np
import torch
from gymnasium import Space, spaces
from pydantic import Field
from torch import Tensor, nn

from relive.core.addresses import matrix, read, vector
from relive.core.errors import InputError
from relive.core.jit import Callback, inline
from relive.core.nested import Array
from relive.core.settings import Count, PositiveCount, Section
from relive.nets.encoders import Encoder, Flatten
from relive.nets.fused.linear import add_linear
from relive.nets.fused.passes import NotFusableError, Pass, fused_layer
from relive.nets.mlp import require_room_for
from relive.nets.network import Network
from relive.nets.planes import Planes, by_path
from relive.spaces.leaves import Path, has_channels_last, leaf_spaces, square_side

_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))
_ON = 0.5


class PatternsConfig(Section):
    """Which patterns of a board the first hidden layer has weights for."""

    array: str = ""
    """The board's key in a dict observation, with dots between nested keys. Empty if it is the whole observation."""
    planes: list[Count] = Field(min_length=1, max_length=16)
    """The channels that mark the kinds of pieces, from 0. With `agent.planes`, the places of their values among the
    `values`. A cell that none of them marks is empty."""
    length: Annotated[PositiveCount, Field(ge=2, le=16)] = 4
    """The number of cells in a pattern. Patterns lie along rows, columns and both diagonals."""


class PatternLayer(nn.Linear):
    """A linear layer, plus one row of `table` for each run. An empty run adds nothing."""

    marks: Tensor
    runs: Tensor

    def __init__(self, inputs: int, outputs: int, marks: Array, length: int) -> None:
        """`marks` [kinds, rows, columns] says which input flags each kind of piece on each cell."""
        super().__init__(inputs, outputs)
        runs = straight_runs(marks.shape[1], marks.shape[2], length)
        if not len(runs):
            raise InputError(f"agent.patterns.length: no run of {length} cells fits on a board of {marks.shape[1:]}.")
        self.patterns = (len(marks) + 1) ** length
        require_room_for(len(runs) * self.patterns * outputs, "agent.patterns")
        self.table = nn.Parameter(torch.zeros(len(runs) * self.patterns, outputs))
        self.register_buffer("marks", torch.tensor(marks.reshape(len(marks), -1)), persistent=False)
        self.register_buffer("runs", torch.tensor(runs), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        kinds = torch.arange(1, len(self.marks) + 1, device=x.device)[:, None]
        cells = ((x[:, self.marks] > _ON) * kinds).amax(1)
        digits = (len(self.marks) + 1) ** torch.arange(self.runs.shape[1], device=x.device)
        patterns = (cells[:, self.runs] * digits).sum(2)
        rows = patterns + self.patterns * torch.arange(len(self.runs), device=x.device)
        return super().forward(x) + (nn.functional.embedding(rows, self.table) * (patterns > 0)[..., None]).sum(1)


def straight_runs(rows: int, columns: int, length: int) -> Array:
    """Return the cells [runs, length] of every run, counted row by row."""
    runs = [
        [(row + step * down) * columns + column + step * right for step in range(length)]
        for down, right in _DIRECTIONS
        for row, column in np.ndindex(rows, columns)
        if row + (length - 1) * down < rows and 0 <= column + (length - 1) * right < columns
    ]
    return np.array(runs, np.int64).reshape(-1, length)


def board_shape(space: Space[Any]) -> tuple[int, ...]:
    """Return the shape of an array as a board, with or without channels, or () if it cannot be one."""
    shape = (square_side(space),) * 2 if square_side(space) else space.shape or ()
    return shape if isinstance(space, spaces.Box | spaces.MultiBinary) and len(shape) in (2, 3) else ()


def board_inputs(encoder: nn.Module, space: Space[Any], path: Path, channels: str) -> Array:
    """Return which of the encoder's features [planes, rows, columns] show the board at `path`."""
    shape = board_shape(dict(leaf_spaces(space))[path])
    parts: dict[Path, Any] = dict(zip(encoder.paths, encoder.parts, strict=True)) if type(encoder) is Encoder else {}
    if not shape or not isinstance(parts.get(path), Flatten | Planes):
        raise InputError(
            "agent.patterns needs a board of two or three axes, with agent.convolutions: false and no agent.encoder."
        )
    first = sum(parts[earlier].size for earlier in takewhile(path.__ne__, parts))
    features = first + np.arange(parts[path].size).reshape(-1, *shape)
    if has_channels_last(shape, channels):
        features = np.moveaxis(features, -1, 1)
    return features.reshape(-1, *features.shape[-2:])


def add_patterns(network: Network, space: Space[Any], config: PatternsConfig, channels: str) -> None:
    """Make a `PatternLayer` of the layer after the encoder."""
    (path,) = by_path(space, [config], "agent.patterns")
    board, linear = board_inputs(network.encoder, space, path, channels), network.mlp.layers[0]
    if max(config.planes) >= len(board):
        raise InputError(f"agent.patterns.planes: the board has only {len(board)}, counted from 0.")
    assert isinstance(linear, nn.Linear)
    network.mlp.layers[0] = PatternLayer(linear.in_features, linear.out_features, board[config.planes], config.length)


@inline
def _find_rows(record: int, row: int) -> int:
    """List the table's rows that one board picks, and return how many there are."""
    x, inputs, marks, kinds, cells, runs, run_count, length, patterns, board, found = read(record + 32, 11)
    features, kind_of, rows = matrix(x, row + 1, inputs)[row], vector(board, cells), vector(found, run_count)
    for cell in range(cells):
        kind_of[cell] = 0
        for kind in range(kinds):
            if features[read(marks + 8 * (kind * cells + cell), 1)[0]] > _ON:
                kind_of[cell] = kind + 1
    count = 0
    for run in range(run_count):
        pattern = 0
        for step in range(length - 1, -1, -1):
            pattern = pattern * (kinds + 1) + int(kind_of[read(runs + 8 * (run * length + step), 1)[0]])
        rows[count] = run * patterns + pattern
        count += pattern > 0
    return count


@Callback
def _forward(record: int, rows: int) -> None:
    y = read(record, 2)[1]
    found, width, table = read(record + 112, 3)
    for row in range(rows):
        total, count = matrix(y, rows, width)[row], _find_rows(record, row)
        picked = vector(found, count)
        # Four rows at a time spare most of the stores.
        for first in range(0, count - count % 4, 4):
            a = vector(table + 4 * width * int(picked[first]), width)
            b = vector(table + 4 * width * int(picked[first + 1]), width)
            c = vector(table + 4 * width * int(picked[first + 2]), width)
            d = vector(table + 4 * width * int(picked[first + 3]), width)
            for unit in range(width):
                total[unit] += (a[unit] + b[unit]) + (c[unit] + d[unit])
        for index in range(count - count % 4, count):
            a = vector(table + 4 * width * int(picked[index]), width)
            for unit in range(width):
                total[unit] += a[unit]


@Callback
def _backward(record: int, rows: int, gradients: int, wants_input: int) -> None:
    dy = read(record, 4)[3]
    found, width, _, table_at = read(record + 112, 4)
    for row in range(rows if gradients else 0):
        by_output, count = matrix(dy, rows, width)[row], _find_rows(record, row)
        for index in range(count):
            by_row = vector(gradients + table_at + 4 * width * int(vector(found, count)[index]), width)
            for unit in range(width):
                by_row[unit] += by_output[unit]


@fused_layer(PatternLayer)
def _add_pattern_layer(layer: PatternLayer, fused: Pass) -> None:
    """The rows are added to the linear layer's output where it lies."""
    x, marks, runs = fused.output, layer.marks.cpu().numpy(), layer.runs.cpu().numpy()
    if len(x.shape) != 1 or len(layer.table) > 2**24:  # Rows are listed as float32.
        raise NotFusableError(f"{layer} has no fused layer")
    add_linear(layer, fused)
    board = x.address, x.size, fused.constants(marks), *marks.shape, fused.constants(runs), *runs.shape
    scratch = fused.memory(marks.shape[1]), fused.memory(len(runs))
    table = layer.out_features, *fused.parameter(layer.table)
    fused.add_layer(_forward, _backward, fused.output, *board, layer.patterns, *scratch, *table)
