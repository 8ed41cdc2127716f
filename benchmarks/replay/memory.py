"""Bytes a transition of a full prioritized buffer, by its own account and by the operating system's."""

import gc

import numpy as np
import psutil

from benchmarks.checks import check_full
from benchmarks.replay.inputs import BATCH_SIZE, CAPACITY, Step, fill, looping_errors, looping_steps
from benchmarks.report import Result, at_most
from relive.replay import PrioritizedReplayBuffer


def run() -> list[Result]:
    steps = looping_steps()
    # Loading the kernels takes memory once a process, whatever the capacity.
    _used_buffer(4_096, steps)
    before = _resident_bytes()
    buffer = _used_buffer(CAPACITY, steps)
    totals = {"memory, nbytes": buffer.nbytes, "memory, resident growth": _resident_bytes() - before}
    return [at_most(name, total / CAPACITY, unit="bytes a transition", bar=200) for name, total in totals.items()]


def _used_buffer(capacity: int, steps: list[Step]) -> PrioritizedReplayBuffer:
    buffer = PrioritizedReplayBuffer(capacity, n_step=5, seed=0)
    # Twice round, so that whatever eviction fails to free is counted.
    fill(lambda step: buffer.add(*step), steps, 2 * capacity)
    buffer.update_priorities(buffer.sample(BATCH_SIZE).ids, next(looping_errors(np.float32)))
    check_full(len(buffer), capacity)
    return buffer


def _resident_bytes() -> int:
    gc.collect()
    return psutil.Process().memory_info().rss
