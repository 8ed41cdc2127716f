"""Shares the rows of a batch among threads. Kernels release the interpreter's lock, so they run side by side."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import TypeVar

T = TypeVar("T")
WORK_FOR_A_SHARD = 12_000_000
"""Multiplications. With fewer for each thread, waking it costs more than it saves."""
_FEWEST_ROWS = 32


def split_rows(rows: int, work_per_row: int, threads: int) -> list[slice]:
    """Return each thread's rows. They depend on the sizes alone, so a seed repeats at the same thread count."""
    count = min(threads, rows * work_per_row // WORK_FOR_A_SHARD, rows // _FEWEST_ROWS)
    if count <= 1:
        return [slice(0, rows)]
    return [slice(*ends) for ends in pairwise(rows * index // count for index in range(count + 1))]


def in_threads(function: Callable[[int], T], count: int) -> list[T]:
    """Return `function(thread)` for each thread. Number 0 is the calling one."""
    if count == 1:
        return [function(0)]
    others = [_helper(os.getpid(), thread).submit(function, thread) for thread in range(1, count)]
    try:
        return [function(0), *(future.result() for future in others)]
    except BaseException:
        wait(others)  # They work on the caller's memory.
        raise


@cache
def _helper(process: int, thread: int) -> ThreadPoolExecutor:
    """The same shard always goes to the same thread, whose cache holds its memory. A forked child gets new ones."""
    return ThreadPoolExecutor(1, f"relive-{thread}")
