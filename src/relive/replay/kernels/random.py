"""SplitMix64 (Steele, Lea and Flood 2014). Its whole state, `rng`, is one uint64 [1]."""

import numpy as np

from relive.core.jit import HotKernel, inline, kernel
from relive.core.nested import Array

GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


@inline
def uniform(rng: Array) -> float:
    """Draw from [0, 1)."""
    bits = rng[0] + GOLDEN_RATIO
    rng[0] = bits
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53


@inline
def below(rng: Array, count: int) -> int:
    """Draw an integer from 0 to `count` - 1."""
    return min(int(uniform(rng) * count), count - 1)


@kernel
def fill_uniform(rng: Array, out: Array) -> None:
    for row in range(len(out)):
        out[row] = uniform(rng)


@HotKernel
def draw_uniform(rng: Array, oldest: int, size: int, ids: Array, weight: Array) -> None:
    """Fill `ids` [B] from `oldest` to `oldest + size - 1`, and `weight` [B] with ones."""
    for row in range(len(ids)):
        ids[row] = oldest + below(rng, size)
        weight[row] = 1.0
