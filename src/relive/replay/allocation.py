"""Memory for the store's columns: RAM, or files mapped into it."""

import math
import mmap
import os
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from relive.core.files import remove_abandoned
from relive.core.memory import memory_limit
from relive.core.nested import Array
from relive.replay.kernels.memory import CACHE_LINE

_WORKING_FILE = r"relive-(?:slots|frames|wholes)-(\d+)-\w{8}\.bin"


class TooLargeError(ValueError):
    """A capacity needs more memory than the machine has."""


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return zeros that start on a cache line. The system provides each page only once it is written."""
    raw = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % CACHE_LINE)


def check_fits_in_memory(capacity: int, needed: int, advice: str) -> None:
    limit = memory_limit()
    if needed > limit:
        raise TooLargeError(
            f"capacity: {capacity:,} transitions need {needed / 2**30:,.1f} GiB ({needed:,} bytes) of memory, "
            f"but this machine has {limit / 2**30:,.1f} GiB. {advice}"
        )


class Column:
    """Rows in RAM."""

    def __init__(self, rows: int, width: int, dtype: DTypeLike) -> None:
        self.array = aligned_zeros((rows, width), dtype)

    def reserve(self, rows: int) -> None:
        """Make sure that the first `rows` rows can be written."""

    def release(self) -> None:
        """Give up what the garbage collector would be slow to."""


class MappedColumn(Column):
    """Rows in a working file of their own, which is removed with the column."""

    def __init__(self, rows: int, width: int, dtype: DTypeLike, directory: Path, name: str) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        remove_abandoned(directory, _WORKING_FILE)
        self._descriptor, path = tempfile.mkstemp(".bin", f"relive-{name}-{os.getpid()}-", directory)
        self._remove = weakref.finalize(self, _remove_file, self._descriptor, path, os.getpid())
        size = max(1, rows * width * np.dtype(dtype).itemsize)
        os.ftruncate(self._descriptor, size)
        mapping: Any = mmap.mmap(self._descriptor, size)
        if hasattr(mmap, "MADV_RANDOM"):
            mapping.madvise(mmap.MADV_RANDOM)  # Reading ahead would multiply the traffic of sampling.
        self.array = np.ndarray((rows, width), dtype, mapping)
        self._reserved = 0

    def reserve(self, rows: int) -> None:
        # Writing to a mapped hole on a full disk kills the process; this raises OSError instead.
        size = rows * self.array.shape[1] * self.array.itemsize
        if size > self._reserved and hasattr(os, "posix_fallocate"):
            os.posix_fallocate(self._descriptor, self._reserved, size - self._reserved)
            self._reserved = size

    def release(self) -> None:
        self._remove()


def _remove_file(descriptor: int, path: str, owner: int) -> None:
    os.close(descriptor)
    if os.getpid() == owner:  # A forked worker must not remove its parent's files.
        with suppress(OSError):
            os.unlink(path)
