"""The fused `nn.ReLU` and `nn.Tanh`."""

from functools import partial

import numpy as np
from numpy.polynomial import polynomial
from torch import nn

from relive.core.addresses import read, vector
from relive.core.jit import Callback, inline
from relive.nets.fused.passes import Pass, fused_layer

_ZERO, _HALF, _ONE, _SATURATED = map(np.float32, (0, 0.5, 1, 9))


def _tanh_fraction(terms: int) -> list[tuple[np.float32, ...]]:
    """Expand Lambert's x / (1 + x² / (3 + x² / (5 + ...))) into two polynomials in x², highest power first."""
    below, above = np.array([2.0 * terms - 1]), np.array([1.0])
    for term in range(terms - 1, 0, -1):
        below, above = polynomial.polyadd((2 * term - 1) * below, polynomial.polymulx(above)), below
    return [tuple(np.float32(value / below[0]) for value in part[::-1]) for part in (above, below)]


_ABOVE, _BELOW = _tanh_fraction(8)


@partial(inline, fastmath={"contract"})
def tanh(x: np.float32) -> np.float32:
    """Within a few rounding errors of the library's, but it vectorises."""
    x = -_SATURATED if x < -_SATURATED else _SATURATED if x > _SATURATED else x
    # Half the argument needs half the terms, and tanh(x) = 2t / (1 + t²) shrinks the error of t = tanh(x / 2).
    half = _HALF * x
    above, below, square = _ABOVE[0], _BELOW[0], half * half
    for position in range(1, len(_ABOVE)):
        above = above * square + _ABOVE[position]
    for position in range(1, len(_BELOW)):
        below = below * square + _BELOW[position]
    return x * above * below / (below * below + square * above * above)


# These work in place: on two arrays that might be one, the compiler would not vectorise the loops.
# ReLU multiplies, since an `if` compiles to a masked store, which is several times slower on AMD's processors.
@Callback
def _relu(record: int, rows: int) -> None:
    _, y, _, _, width = read(record, 5)
    values = vector(y, rows * width)
    for index in range(len(values)):
        values[index] *= np.float32(values[index] > _ZERO)


@Callback
def _relu_backward(record: int, rows: int, gradients: int, wants_input: int) -> None:
    _, y, _, dy, width = read(record, 5)
    values, gradient = vector(y, rows * width), vector(dy, rows * width)
    for index in range(len(values)):
        gradient[index] *= np.float32(values[index] > _ZERO)


@Callback
def _tanh(record: int, rows: int) -> None:
    _, y, _, _, width = read(record, 5)
    values = vector(y, rows * width)
    for index in range(len(values)):
        values[index] = tanh(values[index])


@Callback
def _tanh_backward(record: int, rows: int, gradients: int, wants_input: int) -> None:
    _, y, _, dy, width = read(record, 5)
    values, gradient = vector(y, rows * width), vector(dy, rows * width)
    for index in range(len(values)):
        gradient[index] *= _ONE - values[index] * values[index]


@Callback
def _copy(record: int, rows: int) -> None:
    x, y, _, _, width = read(record, 5)
    for index in range(rows * width):
        vector(y, rows * width)[index] = vector(x, rows * width)[index]


@Callback
def _copy_backward(record: int, rows: int, gradients: int, wants_input: int) -> None:
    _, _, dx, dy, width = read(record, 5)
    for index in range(rows * width):
        vector(dx, rows * width)[index] = vector(dy, rows * width)[index]


def add_in_place(fused: Pass, forward: Callback, backward: Callback) -> None:
    """Add a layer that overwrites its input, after a copy if another layer still needs that."""
    if not fused.output.is_spare:
        copy = fused.new_value(fused.output.shape)._replace(is_channels_last=fused.output.is_channels_last)
        fused.add_layer(_copy, _copy_backward, copy, copy.size)
    fused.add_layer(forward, backward, fused.output._replace(is_spare=False), fused.output.size)


@fused_layer(nn.ReLU, any_layout=True)
def _add_relu(_: nn.ReLU, fused: Pass) -> None:
    add_in_place(fused, _relu, _relu_backward)


@fused_layer(nn.Tanh, any_layout=True)
def _add_tanh(_: nn.Tanh, fused: Pass) -> None:
    add_in_place(fused, _tanh, _tanh_backward)
