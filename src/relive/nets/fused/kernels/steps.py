"""Optimiser and target steps over flat arrays [parameters]."""

import math
from functools import partial

import numpy as np

from relive.core import jit
from relive.core.nested import Array

_ZERO = np.float32(0)
# The moments of a dead unit decay into denormals, on which many processors are a hundred times slower.
_NEGLIGIBLE = np.float32(1e-30)


@partial(jit.inline, fastmath={"reassoc", "contract"})
def _norm(values: Array) -> float:
    total = _ZERO
    for index in range(len(values)):
        total += values[index] * values[index]
    return float(np.sqrt(total))


@partial(jit.kernel, fastmath={"contract"})
def adam_step(
    values: Array,
    gradients: Array,
    means: Array,
    squares: Array,
    max_norm: float,
    beta1: float,
    beta2: float,
    step_size: float,
    eps: float,
    kept: float,
) -> bool:
    """Return False, and change nothing, if a gradient is not finite.

    `kept` multiplies the values. `step_size` and `eps` hold the bias corrections.
    """
    norm = _norm(gradients)
    if not math.isfinite(norm):
        return False
    factor, size, floor = np.float32(min(max_norm / (norm + 1e-6), 1.0)), np.float32(step_size), np.float32(eps)
    mean_rate, square_rate = np.float32(1 - beta1), np.float32(1 - beta2)
    for index in range(len(values)):
        gradient = gradients[index] * factor
        mean = means[index] + mean_rate * (gradient - means[index])
        square = squares[index] + square_rate * (gradient * gradient - squares[index])
        means[index] = mean if abs(mean) > _NEGLIGIBLE else _ZERO
        squares[index] = square if square > _NEGLIGIBLE else _ZERO
        values[index] = np.float32(kept) * values[index] - size * mean / (np.sqrt(square) + floor)
    return True


@jit.kernel
def clip_apart(gradients: Array, begin: int, end: int, max_norm: float) -> None:
    """Clip the norm of the gradients from `begin` to `end`, and that of the others."""
    inside = np.float32(min(max_norm / (_norm(gradients[begin:end]) + 1e-6), 1.0))
    others = math.hypot(_norm(gradients[:begin]), _norm(gradients[end:]))
    outside = np.float32(min(max_norm / (others + 1e-6), 1.0))
    for index in range(len(gradients)):
        gradients[index] *= inside if begin <= index < end else outside


@partial(jit.kernel, fastmath={"contract"})
def move_towards(target: Array, source: Array, share: float) -> None:
    rate = np.float32(share)
    for index in range(len(target)):
        target[index] += rate * (source[index] - target[index])


@jit.kernel
def move_into(total: Array, part: Array) -> None:
    """Add `part` to `total`, and clear it."""
    for index in range(len(total)):
        total[index] += part[index]
        part[index] = _ZERO
