"""Memory for the store's columns: RAM, or files mapped into it."""

import errno
import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from relive.core.files import remove_abandoned
from relive.core.memory import aligned_zeros, memory_limit

_WORKING_FILE = r"relive-(?:slots|frames|wholes)-(\d+)-\w{8}\.bin"


class TooLargeError(ValueError):
    """A capacity needs more memory than the machine has."""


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
        """Remove the column's file now, where the system allows it. The rows stay usable."""


class MappedColumn(Column):
    """Rows in a working file of their own, which is removed with the column."""

    def __init__(self, rows: int, width: int, dtype: DTypeLike, directory: Path, name: str) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        remove_abandoned(directory, _WORKING_FILE)
        self._descriptor, path = tempfile.mkstemp(".bin", f"relive-{name}-{os.getpid()}-", directory)
        self._directory = directory
        self._remove = partial(_remove_file, path, os.getpid())
        weakref.finalize(self, self._remove)
        weakref.finalize(self, os.close, self._descriptor)  # At exit, the later one runs first.
        size = max(1, rows * width * np.dtype(dtype).itemsize)
        os.ftruncate(self._descriptor, size)
        mapping = _Mapping(self._descriptor, size)
        mapping.when_closed = self._remove
        if hasattr(mmap, "MADV_RANDOM"):
            mapping.madvise(mmap.MADV_RANDOM)  # Reading ahead would multiply the traffic of sampling.
        self.array = np.ndarray((rows, width), dtype, mapping)
        self._reserved = 0

    def reserve(self, rows: int) -> None:
        # Writing to a mapped hole on a full disk kills the process; this raises OSError instead.
        missing = rows * self.array.shape[1] * self.array.itemsize - self._reserved
        if missing <= 0:
            return
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(self._descriptor, self._reserved, missing)
        elif shutil.disk_usage(self._directory).free < missing:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), os.fspath(self._directory))
        else:  # macOS. Writing to every page makes the system find room for it now.
            pages = self.array.reshape(-1).view(np.uint8)[self._reserved : self._reserved + missing : mmap.PAGESIZE]
            pages |= 0
        self._reserved += missing

    def release(self) -> None:
        self._remove()


class _Mapping(mmap.mmap):
    """Windows cannot remove a file while it is mapped, so the removal is tried again once the last array is gone."""

    when_closed: Callable[[], None] | None = None

    def __del__(self) -> None:
        self.close()
        if self.when_closed is not None:
            self.when_closed()


def _remove_file(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker must not remove its parent's files.
        with suppress(OSError):
            os.unlink(path)
