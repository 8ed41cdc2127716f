"""Refuses a setting or a file before it takes more memory than the machine has."""

from contextlib import suppress
from pathlib import Path

import psutil

from relive.core.errors import InputError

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
