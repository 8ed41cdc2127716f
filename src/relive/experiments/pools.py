"""The pools that run jobs on this machine."""

import math
import os
import signal
import time
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

import psutil

from relive.core.cores import usable_cores
from relive.envs.workers.worker import script_hidden
from relive.envs.workers.worker_main import kill_descendants
from relive.experiments.job_process import OUTPUT_FILE, serve
from relive.experiments.jobs import Ending, Failed, Job, Message, Stopped
from relive.experiments.launching import process_context

SECONDS_TO_STOP = 120.0
"""For saving a large buffer, and for the trackers to finish."""
_SECONDS_TO_EXIT = 5.0


class InlinePool:
    """Runs one job at a time in this process, where it can share a game that connects only once."""

    width = 1

    def __init__(self) -> None:
        self.cores = usable_cores()
        self._running: tuple[Job, Generator[Message, None, None]] | None = None

    @property
    def has_room(self) -> bool:
        return self._running is None

    def start(self, job: Job) -> None:
        from relive.experiments.training import run_job  # A Ray actor uses this module, and has no use for torch.

        self._running = job, run_job(job, print)

    def stop(self, job: Job) -> None:
        if self._running is not None:
            self._running[1].close()

    def poll(self, timeout: float) -> list[tuple[Job, Message]]:
        if self._running is None:
            return []
        job, messages = self._running
        message = next(messages, Stopped())
        if isinstance(message, Ending):
            self._running = None
        return [(job, message)]

    def close(self) -> None:
        if self._running is not None:
            self.stop(self._running[0])


@dataclass
class _Child:
    job: Job
    process: Any
    connection: Connection
    deadline: float = math.inf
    """When it is killed, once it was asked to stop."""


class ProcessPool:
    """Runs each job in a new process, so that no run leaves anything behind for the next. Each uses `cores` cores."""

    def __init__(self, width: int, cores: int) -> None:
        self.width = width
        self.cores = cores
        self._context = process_context()
        self._children: dict[str, _Child] = {}

    @property
    def has_room(self) -> bool:
        return len(self._children) < self.width

    def start(self, job: Job) -> None:
        ours, theirs = self._context.Pipe()
        process = self._context.Process(target=serve, args=(job, self.cores, dict(os.environ), theirs), name=job.name)
        with theirs, script_hidden():
            process.start()
        self._children[job.name] = _Child(job, process, ours)

    def stop(self, job: Job) -> None:
        child = self._children.get(job.name)
        if child is not None and child.deadline == math.inf:
            child.deadline = time.monotonic() + SECONDS_TO_STOP
            with suppress(OSError):  # It has ended by itself.
                child.connection.send("stop")

    def poll(self, timeout: float) -> list[tuple[Job, Message]]:
        wait([child.connection for child in self._children.values()], timeout)
        return [(child.job, message) for child in list(self._children.values()) for message in self._read(child)]

    def close(self) -> None:
        try:
            for child in self._children.values():
                self.stop(child.job)
            while self._children:
                self.poll(0.1)
        finally:  # A second Ctrl-C does not wait.
            for child in list(self._children.values()):
                self._end(child, patience=0)

    def _read(self, child: _Child) -> list[Message]:
        messages: list[Message] = []
        is_alive = _is_alive(child)  # Asked first, since it may send its ending and exit at any moment.
        try:
            while child.connection.poll():
                messages.append(child.connection.recv())
                if isinstance(messages[-1], Ending):
                    self._end(child, _SECONDS_TO_EXIT)
                    return messages
        except (EOFError, OSError):
            is_alive = False
        if time.monotonic() > child.deadline or not is_alive:
            self._end(child, 0 if is_alive else _SECONDS_TO_EXIT)
            messages.append(Stopped() if child.deadline < math.inf else Failed("lost", _death_of(child)))
        return messages

    def _end(self, child: _Child, patience: float) -> None:
        child.process.join(patience)
        if child.process.is_alive():
            kill_descendants(child.process.pid)
            child.process.kill()
            child.process.join()
        child.connection.close()
        del self._children[child.job.name]


def _is_alive(child: _Child) -> bool:
    """`multiprocessing` asks the fork server, which a signal to all our processes ends while the jobs still save."""
    with suppress(psutil.Error):
        return bool(psutil.Process(child.process.pid).status() != psutil.STATUS_ZOMBIE)
    return False


def _death_of(child: _Child) -> str:
    code = child.process.exitcode
    cause = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"
    return f"Its process died ({cause}). What it printed is in its folder's {OUTPUT_FILE}."
