"""The three matrix products of a linear layer, by BLAS or by the kernel that skips zeros."""

import platform
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from relive.core.nested import Array
from relive.nets.kernels import sparse
from relive.nets.kernels.vectors import WIDTH
from relive.replay.allocation import aligned_zeros

WORK_FOR_A_THREAD = 2_000_000
"""Weights times batch rows. With less for each thread, waking it costs more than it saves."""
_THREADS_THAT_SKIPPING_MATCHES = 2
_FEWEST_ROWS = 8
# Elsewhere the kernel has not been timed, and Apple's BLAS has matrix hardware.
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")


class Dense:
    """`weight` is [outputs, inputs]. Each method fills and returns its last argument."""

    def __init__(self, weight: Array) -> None:
        self._weight, self._transposed = weight, weight.T

    def forward(self, x: Array, output: Array) -> Array:
        """Map [B, inputs] to [B, outputs]."""
        return np.dot(x, self._transposed, output)

    def to_input(self, gradient: Array, output: Array) -> Array:
        """Map [B, outputs] to [B, inputs]."""
        return np.dot(gradient, self._weight, output)

    def to_weight(self, gradient: Array, x: Array, output: Array) -> Array:
        """Map [B, outputs] and [B, inputs] to [outputs, inputs]."""
        return np.dot(gradient.T, x, output)


class Sparse(Dense):
    """For a layer between two ReLUs, and batches of at most `rows`."""

    def __init__(self, weight: Array, rows: int) -> None:
        super().__init__(weight)
        self._bits = np.empty(max(rows, len(weight)), np.int64)
        self._scratch = aligned_zeros(sparse.SCRATCH_SHAPE, np.float32)
        self._by_unit = np.empty(len(weight) * rows, np.float32)

    def forward(self, x: Array, output: Array) -> Array:
        sparse.multiply(x, self._weight, True, output, self._bits, self._scratch)
        return output

    def to_input(self, gradient: Array, output: Array) -> Array:
        sparse.multiply(gradient, self._weight, False, output, self._bits, self._scratch)
        return output

    def to_weight(self, gradient: Array, x: Array, output: Array) -> Array:
        by_unit = self._by_unit[: gradient.size].reshape(gradient.shape[::-1])
        sparse.transpose(gradient, by_unit)
        sparse.multiply(by_unit, x, False, output, self._bits, self._scratch)
        return output


def choose_products(weight: Array, rows: int, *, is_between_relus: bool) -> Dense:
    """Choose by shapes and threads, never by timing: the two round differently, and a seed must repeat."""
    fits = weight.shape[0] % WIDTH == weight.shape[1] % WIDTH == 0 and weight.flags.c_contiguous
    if not (is_between_relus and fits and rows >= _FEWEST_ROWS and _IS_X86):
        return Dense(weight)
    is_large = weight.size * rows // WORK_FOR_A_THREAD > _THREADS_THAT_SKIPPING_MATCHES
    return Dense(weight) if is_large and _blas_threads() > _THREADS_THAT_SKIPPING_MATCHES else Sparse(weight, rows)


def _blas_threads() -> int:
    return max((pool["num_threads"] for pool in _blas_pools().info()), default=1)


@cache
def _blas_pools() -> ThreadpoolController:
    """Finding the libraries takes milliseconds."""
    return ThreadpoolController().select(user_api="blas")
