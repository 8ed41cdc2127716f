"""How many cores this process may use."""

import os
import sys

_limit = sys.maxsize


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _limit)


def limit_cores(count: int) -> None:
    """Have this process plan its threads and workers for so many cores, since other runs use the rest."""
    global _limit
    _limit = count
