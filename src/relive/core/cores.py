"""How many cores this process may use."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_limit = sys.maxsize


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _limit)


@contextmanager
def limited_cores(count: int) -> Iterator[None]:
    """Plan threads and workers for so many cores, since other runs use the rest."""
    global _limit
    before, _limit = _limit, count
    try:
        yield
    finally:
        _limit = before
