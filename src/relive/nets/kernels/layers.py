"""What happens between two matrix products. `x` and `gradient` are [B, width], and are overwritten."""

from functools import partial

import numpy as np
from numpy.polynomial import polynomial

from relive.core import jit
from relive.core.nested import Array

IDENTITY, RELU, TANH = range(3)
_ZERO, _ONE, _SATURATED = np.float32(0), np.float32(1), np.float32(9)


def _tanh_fraction(terms: int) -> list[tuple[np.float32, ...]]:
    """Expand Lambert's x / (1 + x² / (3 + x² / (5 + ...))) into two polynomials in x², highest power first."""
    below, above = np.array([2.0 * terms - 1]), np.array([1.0])
    for term in range(terms - 1, 0, -1):
        below, above = polynomial.polyadd((2 * term - 1) * below, polynomial.polymulx(above)), below
    return [tuple(np.float32(value / below[0]) for value in part[::-1]) for part in (above, below)]


_ABOVE, _BELOW = _tanh_fraction(16)


@partial(jit.inline, fastmath={"contract"})
def _tanh(x: np.float32) -> np.float32:
    """Within a few rounding errors of the library's, but it vectorises."""
    x = -_SATURATED if x < -_SATURATED else _SATURATED if x > _SATURATED else x
    above, below, square = _ZERO, _ZERO, x * x
    for position in range(len(_ABOVE)):
        above = above * square + _ABOVE[position]
    for position in range(len(_BELOW)):
        below = below * square + _BELOW[position]
    return x * above / below


@partial(jit.kernel, fastmath={"contract"})
def add_bias_and_activate(x: Array, bias: Array, activation: int) -> None:
    rows, width = x.shape
    for row in range(rows):
        if activation == RELU:
            for column in range(width):
                value = x[row, column] + bias[column]
                x[row, column] = _ZERO if value < _ZERO else value
        elif activation == TANH:
            for column in range(width):
                x[row, column] = _tanh(x[row, column] + bias[column])
        else:
            for column in range(width):
                x[row, column] += bias[column]


@partial(jit.kernel, fastmath={"contract"})
def back_through_activation(gradient: Array, output: Array, activation: int, bias_gradient: Array) -> None:
    """Multiply by the slope at `output` [B, width], and sum the rows into `bias_gradient` [width]."""
    rows, width = gradient.shape
    for column in range(width):
        bias_gradient[column] = _ZERO
    for row in range(rows):
        if activation == RELU:
            for column in range(width):
                value = gradient[row, column]
                gradient[row, column] = value if output[row, column] > _ZERO else _ZERO
        elif activation == TANH:
            for column in range(width):
                gradient[row, column] *= _ONE - output[row, column] * output[row, column]
        for column in range(width):
            bias_gradient[column] += gradient[row, column]
