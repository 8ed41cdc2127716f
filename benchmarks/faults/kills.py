"""Kills a process while it saves, then checks that the previous snapshot or the new one is there.

The parent keeps a twin of the child's buffer, so it knows what each snapshot must hold.
"""

import multiprocessing
import os
import signal
import sys
import tempfile
import time
from ctypes import c_int64
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from benchmarks.checks import require
from benchmarks.replay.inputs import STREAMS, fill, looping_steps
from benchmarks.report import Result, at_most
from benchmarks.timing import median_microseconds
from relive.replay import PrioritizedReplayBuffer, load

KILLS = 200
CAPACITY = 2**14

_FIELDS = "obs", "action", "reward", "next_obs", "discount", "terminated"


class _History:
    """A full buffer that goes through the same versions in every process that holds a copy."""

    def __init__(self) -> None:
        self.buffer = PrioritizedReplayBuffer(CAPACITY, n_step=3, seed=0)
        self._steps = fill(lambda step: self.buffer.add(*step), looping_steps(), CAPACITY)
        self._rng = np.random.default_rng(0)

    def advance(self) -> None:
        self.buffer.add(*next(self._steps))
        self.buffer.update_priorities(self.buffer.sample(STREAMS).ids, self._rng.random(STREAMS))

    def matches(self, other: PrioritizedReplayBuffer) -> bool:
        ids = self.buffer.ids()
        if not np.array_equal(other.ids(), ids):
            return False
        ours, theirs = self.buffer.get(ids), other.get(ids)
        return np.array_equal(self.buffer.priorities(ids), other.priorities(ids)) and all(
            np.array_equal(getattr(ours, name), getattr(theirs, name)) for name in _FIELDS
        )


def run() -> list[Result]:
    history = _History()
    # Every kernel gets loaded here, so that a forked child is ready at once.
    history.advance()
    rng = np.random.default_rng(1)
    kills = inside = lost = 0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "snapshot")
        save_seconds = median_microseconds({"save": partial(history.buffer.save, path)}, rounds=5)["save"] / 1e6
        # A kill between two saves proves little, so it is checked but not counted towards the goal.
        while inside < KILLS:
            require(kills < 10 * KILLS, "most kills to land inside a save")
            finished, interrupted = _kill_while_saving(history, path, rng.uniform(0, 3 * save_seconds))
            kills += 1
            inside += interrupted
            if not _survived(history, path, finished, interrupted):
                lost += 1
                history.buffer.save(path)
    return [at_most(f"{kills} SIGKILLs, {inside} inside save", lost, unit="snapshots lost", bar=0)]


def _kill_while_saving(history: _History, path: Path, delay: float) -> tuple[int, int]:
    """Return how many saves the child finished, and 1 if it died inside another."""
    fork = multiprocessing.get_context("fork")
    marks = fork.RawValue(c_int64)
    listener, announcer = fork.Pipe(duplex=False)
    child = fork.Process(target=_keep_saving, args=(history, path, marks, announcer, os.getpid()))
    child.start()
    announcer.close()
    try:
        listener.recv()
        time.sleep(delay)
    finally:
        child.kill()
        child.join()
    require(child.exitcode == -signal.SIGKILL, f"the saver to run until killed, got exit {child.exitcode}")
    return divmod(marks.value, 2)


def _keep_saving(history: _History, path: Path, marks: c_int64, announcer: Connection, parent: int) -> None:
    """Save version after version, counting in `marks` each entry into `save` and each return."""
    while os.getppid() == parent:
        history.advance()
        if marks.value == 0:
            announcer.send("about to save")
        marks.value += 1
        history.buffer.save(path)
        marks.value += 1


def _survived(history: _History, path: Path, finished: int, interrupted: int) -> bool:
    """Tell whether the file holds the last finished save or the interrupted one, and catch up with it."""
    for _ in range(finished):
        history.advance()
    try:
        loaded = load(path)
    except (OSError, ValueError) as error:
        print(f"Unreadable snapshot: {error}", file=sys.stderr)
        return False
    if interrupted and not history.matches(loaded):
        history.advance()
    return history.matches(loaded)
