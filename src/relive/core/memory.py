"""Allocating memory, and refusing a setting or a file that would take more than the machine has."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import DTypeLike

from relive.core.errors import InputError
from relive.core.nested import Array

CACHE_LINE = 64
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limit() -> int:
    """Return the bytes of memory that this machine, or its container, has."""
    limit: int = psutil.virtual_memory().total
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limit = min(limit, int(Path(path).read_text()))
    return limit


def require_memory(size: float, what: str, advice: str) -> None:
    """Refuse `what`, such as "agent.hidden: the networks", if its `size` in bytes exceeds the machine's memory."""
    limit = memory_limit()
    if size > limit:
        raise InputError(
            f"{what} would need {size / 2**30:,.1f} GiB, but this machine has {limit / 2**30:,.1f} GiB. {advice}"
        )


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return zeros that start on a cache line. The system provides each page only once it is written."""
    raw = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % CACHE_LINE)
