"""Memory in which a worker hands its observations to its parent.

It has no name in any file system, so the system frees it when the last process is gone, however that ends.
"""

import mmap
import os
import sys
import tempfile
import uuid
from multiprocessing import reduction
from typing import Any

import gymnasium as gym
import numpy as np

from relive.core import nested
from relive.core.memory import CACHE_LINE
from relive.core.nested import Array, Nested
from relive.spaces.batches import layout_of


class SharedBlock:
    """Is made before its worker starts, travels with the start, and gets its size once the envs are built."""

    def __init__(self) -> None:
        if sys.platform == "win32":
            self._tag = f"relive-{uuid.uuid4().hex}"
        elif hasattr(os, "memfd_create"):  # Not bound by the size of /dev/shm, which is small in containers.
            self._file = open(os.memfd_create("relive-observations"), "r+b", buffering=0)  # noqa: SIM115
        else:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

    def __getstate__(self) -> Any:
        if sys.platform == "win32":
            return self._tag
        return reduction.DupFd(self._file.fileno())

    def __setstate__(self, state: Any) -> None:
        if sys.platform == "win32":
            self._tag = state
        else:
            self._file = open(state.detach(), "r+b", buffering=0)  # noqa: SIM115

    def batches(self, space: gym.Space[Any], count: int) -> tuple[Nested, Nested]:
        """Return two batches [count, ...] that lie in the block, or raise `OSError`. Call it once in each process."""
        rows = (layout_of(space, "observation").zeros(1),) * 2
        sizes = [-(-count * row.nbytes // CACHE_LINE) * CACHE_LINE for _, row in nested.named_leaves(rows, "")]
        memory = self._map(max(sum(sizes), 1))
        offsets = iter(np.cumsum([0, *sizes]).tolist())

        def place(row: Array) -> Array:
            return np.ndarray((count, *row.shape[1:]), row.dtype, memory, next(offsets))

        first, second = nested.map_leaves(place, rows)
        return first, second

    def close(self) -> None:
        """Batches stay valid."""
        if sys.platform != "win32":
            self._file.close()

    def _map(self, size: int) -> mmap.mmap:
        if sys.platform == "win32":
            return mmap.mmap(-1, size, self._tag)
        with self._file as file:
            if os.fstat(file.fileno()).st_size < size:
                # Written out, since a lack of space would otherwise show later, as a SIGBUS.
                with open(file.fileno(), "wb", closefd=False) as writer:
                    writer.write(bytes(size))
            return mmap.mmap(file.fileno(), size)
