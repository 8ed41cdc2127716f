"""The fused `nn.Conv2d`, for boards and small images. Its work is in proportion to the values that are not zero.

An image is packed as [strips, height, columns of a strip, channels], with its padding, where a strip is as wide as the
stride. So all that one row of outputs reads from a strip is contiguous. Outputs have their channels last, so all that
it adds to is contiguous too, and a convolution is one product of a sparse row and a matrix for each row and strip.

The boards of a batch are mostly alike. Their common background is convolved once, and then only each one's difference.
"""

import numpy as np
from torch import nn

from relive.core.addresses import call, matrix, read, vector
from relive.core.jit import Callback, inline
from relive.core.nested import Array
from relive.nets.fused.kernels.passes import copy_rows
from relive.nets.fused.kernels.sparse import NARROW, multiply_windows
from relive.nets.fused.kernels.vectors import BLOCK, WIDTH, copy_block
from relive.nets.fused.linear import add_rows
from relive.nets.fused.passes import NotFusableError, Pass, fused_layer

LARGE_IMAGE = 36
"""From this height and width on, torch's own convolutions are used, except for few filters on a modest image."""
_MODEST_IMAGE, _FEW_FILTERS = 64, 16
_VOTERS = 16
"""The images that decide on a background. A smaller batch has none."""
_ONE = np.float32(1)
_SIDE = 11
"""The input and the output each have a record of this many numbers, which `_side` lists."""


@Callback
def _move(side: int, image: int, packed: int, unpacks: int) -> None:
    """Copy an image's cells to their places in `packed`, or back."""
    places, cells, channels, is_channels_last = read(side, 4)
    if is_channels_last and channels % BLOCK == 0:
        for cell in range(cells):
            of, to = image + 4 * cell * channels, packed + read(places + 8 * cell, 1)[0]
            of, to = (to, of) if unpacks else (of, to)
            for first in range(0, 4 * channels, 4 * BLOCK):
                copy_block(to + first, of + first)
        return
    cell_step, channel_step = (channels, 1) if is_channels_last else (1, cells)
    for channel in range(channels):
        for cell in range(cells):
            of = image + 4 * (cell * cell_step + channel * channel_step)
            to = packed + read(places + 8 * cell, 1)[0] + 4 * channel
            of, to = (to, of) if unpacks else (of, to)
            vector(to, 1)[0] = vector(of, 1)[0]


@inline
def _pack_weights(target: int, places: int, weight: int, count: int) -> None:
    for index in range(count):
        vector(target + read(places + 8 * index, 1)[0], 1)[0] = vector(weight, count)[index]


@inline
def _clear(address: int, count: int) -> None:
    values = vector(address, count)
    for index in range(count):
        values[index] = 0


@inline
def _find_background(background: Array, votes: Array, images: Array) -> None:
    """Fill `background` with the value that recurs most at each place, by Boyer and Moore's vote, or else with 0."""
    for index in range(len(votes)):
        votes[index] = 0
    for voter in range(_VOTERS):
        image = images[voter * len(images) // _VOTERS]
        for index in range(len(votes)):
            candidate = image[index] if votes[index] == 0 else background[index]
            background[index] = candidate
            votes[index] += _ONE if candidate == image[index] else -_ONE
    for index in range(len(votes)):
        if votes[index] <= _ONE or not np.isfinite(background[index]):
            background[index] = 0


@inline
def _foreground(image: int, background: int, size: int) -> int:
    """Return the address of the image less the background, which it puts behind that."""
    values, subtracted, result = vector(image, size), vector(background, size), vector(background + 4 * size, size)
    for index in range(size):
        result[index] = values[index] - subtracted[index]
    return background + 4 * size


@Callback
def _forward(record: int, rows: int) -> None:
    x, y, _, _, move, multiply, source, target, height, strips, background, blank = read(record, 12)
    count, weight, _, bias = read(record + 96, 4)
    _, cells, channels, _, packed, _, _, strip_step, row_step, depth, _ = read(source, _SIDE)
    _, outputs, filters, _, _, sums, size, sum_strip, sum_row, _, width = read(target, _SIDE)
    weights, places = read(target + 8 * _SIDE, 2)
    inputs, windows = cells * channels, (0, packed, strip_step, row_step, depth)
    _pack_weights(weights, places, weight, count)
    # `blank` is the output for the background alone.
    _clear(blank, size)
    for first in range(0, size if bias else 0, filters):
        copy_rows(vector(blank + 4 * first, filters), vector(bias, filters))
    if rows >= _VOTERS:
        _find_background(vector(background, inputs), vector(background + 4 * inputs, inputs), matrix(x, rows, inputs))
        call(move, (source, background, packed, 0))
        call(multiply, (*windows, blank, sum_strip, sum_row, width, weights, strips, height))
    for row in range(rows):
        image = x + 4 * row * inputs
        call(move, (source, _foreground(image, background, inputs) if rows >= _VOTERS else image, packed, 0))
        copy_rows(vector(sums, size), vector(blank, size))
        call(multiply, (*windows, sums, sum_strip, sum_row, width, weights, strips, height))
        call(move, (target, y + 4 * row * outputs * filters, sums, 1))


@Callback
def _backward(record: int, rows: int, gradients: int, wants_input: int) -> None:
    x, _, dx, dy, move, multiply, source, target, height, strips, background, by_blank = read(record, 12)
    count, weight, weight_at, bias, bias_at, by_weights = read(record + 96, 6)
    _, cells, channels, _, packed, by_packed, size, strip_step, row_step, depth, padded_depth = read(source, _SIDE)
    _, outputs, filters, _, by_sums, _, _, sum_strip, sum_row, width, padded_width = read(target, _SIDE)
    transposed, transposed_places = read(source + 8 * _SIDE, 2)
    places, inputs = read(target + 8 * _SIDE, 2)[1], cells * channels
    to_weights = 1, packed, strip_step, row_step, depth, by_sums, sum_strip, sum_row, padded_width, by_weights
    to_input = 0, by_sums, sum_row, sum_strip, width, by_packed, row_step, strip_step, padded_depth, transposed
    _clear(by_weights, depth * padded_width)
    _clear(by_blank, outputs * filters)
    if wants_input:
        _pack_weights(transposed, transposed_places, weight, count)
    for row in range(rows):
        image, by_output = x + 4 * row * inputs, dy + 4 * row * outputs * filters
        call(move, (target, by_output, by_sums, 0))
        if gradients:
            add_rows(vector(by_blank, outputs * filters), matrix(by_output, 1, outputs * filters))
            call(move, (source, _foreground(image, background, inputs) if rows >= _VOTERS else image, packed, 0))
            call(multiply, (*to_weights, strips, height))
        if wants_input:
            _clear(by_packed, size)
            call(multiply, (*to_input, height, strips))
            call(move, (source, dx + 4 * row * inputs, by_packed, 1))
    if not gradients:
        return
    if rows >= _VOTERS:
        call(move, (target, by_blank, by_sums, 0))
        call(move, (source, background, packed, 0))
        call(multiply, (*to_weights, strips, height))
    for index in range(count):
        vector(gradients + weight_at, count)[index] += vector(by_weights + read(places + 8 * index, 1)[0], 1)[0]
    if bias:
        add_rows(vector(gradients + bias_at, filters), matrix(by_blank, outputs, filters))


def _side(
    fused: Pass,
    places: Array,
    channels: int,
    is_channels_last: bool,
    size: int,
    steps: tuple[int, int],
    window: int,
    weight_places: tuple[Array, Array],
    other_window: int,
) -> int:
    """Return the address of the record of the input or the output, whose cells lie at `places` among `size` floats.

    Of its two packed images, one is only copied to, so its padding stays zero, and the other is added to. A window is
    `window` floats, and `steps` are the floats to the next strip's and the next row's. The record ends with the packed
    weights whose products add to this side: `weight_places` are each weight's row and column there.
    """
    padded = window + -window % NARROW
    rows, columns = weight_places
    image = fused.constants(4 * places), places.size, channels, is_channels_last
    packed = fused.memory(size + WIDTH), fused.memory(size + WIDTH), size
    weights = fused.memory(other_window * padded), fused.constants(4 * (rows * padded + columns))
    return fused.constants([*image, *packed, 4 * steps[0], 4 * steps[1], window, padded, *weights])


def _padding_of(layer: nn.Conv2d) -> list[int]:
    """Return the zeros above, below, left and right."""
    if isinstance(layer.padding, str):
        totals = [size - 1 if layer.padding == "same" else 0 for size in layer.weight.shape[2:]]
    else:
        totals = [2 * zeros for zeros in layer.padding]
    return [zeros for total in totals for zeros in (total // 2, total - total // 2)]


@fused_layer(nn.Conv2d, any_layout=True)
def _add_convolution(layer: nn.Conv2d, fused: Pass) -> None:
    filters, channels, kernel_height, kernel_width = layer.weight.shape
    if layer.groups != 1 or layer.dilation != (1, 1) or layer.padding_mode != "zeros":
        raise NotFusableError(f"{layer} has no fused layer")
    shape, (row_stride, stride) = fused.output.shape, layer.stride
    top, bottom, left, right = _padding_of(layer)
    fits = len(shape) == 3 and shape[0] == channels and layer.weight.numel() > 0
    fits &= layer.bias is None or layer.bias.shape == (filters,)
    if not fits or shape[1] + top + bottom < kernel_height or shape[2] + left + right < kernel_width:
        raise NotFusableError(f"{layer} does not fit an input of shape {shape}")
    if min(shape[1:]) >= LARGE_IMAGE and (filters > _FEW_FILTERS or max(shape[1:]) > _MODEST_IMAGE):
        raise NotFusableError("torch's convolutions are faster for large images")
    padded_height, padded_width = shape[1] + top + bottom, shape[2] + left + right
    height = (padded_height - kernel_height) // row_stride + 1
    width = (padded_width - kernel_width) // stride + 1
    taps = -(-kernel_width // stride)  # The outputs of a row that one strip reaches.
    strips = width + taps - 1
    line = stride * channels
    depth, window = kernel_height * line, taps * filters

    filter_, channel, row, column = np.indices(layer.weight.shape)
    by_input = row * line + column % stride * channels + channel
    by_output = (taps - 1 - column // stride) * filters + filter_

    row, column = np.indices(shape[1:])
    places = ((column + left) // stride * padded_height + row + top) * line + (column + left) % stride * channels
    size = max(strips, -(-padded_width // stride)) * padded_height * line
    packing = size, (padded_height * line, row_stride * line), depth
    source = _side(fused, places, channels, fused.output.is_channels_last, *packing, (by_output, by_input), window)

    # What the outer strips add beyond the edges lands in the `taps - 1` cells between two rows.
    row, column = np.indices((height, width))
    places = (row * strips + column + taps - 1) * filters
    size = (height * strips + taps - 1) * filters
    packing = size, (filters, strips * filters), window
    target = _side(fused, places, filters, True, *packing, (by_input, by_output), depth)

    output = fused.new_value((filters, height, width), is_spare=True)._replace(is_channels_last=True)
    parameters = layer.weight.numel(), *fused.parameter(layer.weight), *fused.parameter(layer.bias)
    geometry = source, target, height, strips
    background, blank = fused.memory(2 * fused.output.size), fused.memory(size + NARROW)
    by_weights = fused.memory(depth * (window + NARROW))
    functions = _move.address, multiply_windows.address
    fused.add_layer(_forward, _backward, output, *functions, *geometry, background, blank, *parameters, by_weights)
