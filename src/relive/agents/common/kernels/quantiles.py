"""The kernel that mirrors `quantile_loss`."""

from functools import partial
from typing import Any

import numpy as np

from relive.core import jit
from relive.core.nested import Array

_ONE, _HALF = np.float32(1), np.float32(0.5)


@partial(jit.inline, fastmath={"reassoc", "contract", "nsz"})
def quantile_term(value: Any, index: int, count: int, targets: Array, row: int, draws: int) -> tuple[Any, Any]:
    """Return one quantile's part of the loss against `targets[row, :draws]`, and the slope of that part."""
    level, value = np.float32((index + 0.5) / count), np.float32(value)
    loss = slope = np.float32(0)
    # A whole row is a round number of vectors, so that is faster than stopping at `draws`.
    for draw in range(targets.shape[1]):
        error = (targets[row, draw] - value) * np.float32(draw < draws)
        clipped = _ONE if error > _ONE else -_ONE if error < -_ONE else error
        pull = (_ONE - level if error < 0 else level) * clipped
        loss += pull * (error - _HALF * clipped)
        slope -= pull
    scale = 2 / (count * draws)
    return scale * loss, scale * slope
