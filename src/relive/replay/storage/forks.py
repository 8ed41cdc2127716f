"""What keeps a buffer whole on both sides of `os.fork`: its lock, and its claim to mapped files."""

import os
import select
import threading
import weakref
from typing import Protocol

from relive.core.jit import is_compiling

_PATIENCE_SECONDS = 2.0


class Locked(Protocol):
    """Something whose methods are atomic under its `_lock`."""

    _lock: threading.RLock

    def _before_fork(self) -> None:
        """Prepare for a child process that will see the same state."""

    def _write_count(self) -> int:
        """Return a number that grows with every step written. It is read without the lock."""


_owners: weakref.WeakValueDictionary[int, Locked] = weakref.WeakValueDictionary()
_owners_lock = threading.RLock()
_forking: list[tuple[Locked, bool]] = []
"""During a fork, each owner and whether its lock was acquired."""


def fork_safe_lock(owner: Locked) -> None:
    """Give `owner` its `_lock`. A fork waits for writes under it, and leaves it free in the child."""
    owner._lock = threading.RLock()
    with _owners_lock:
        _owners[id(owner)] = owner


class Sharing:
    """Tells whether another process still reads the files that were mapped at a fork.

    Every process that inherits them also inherits the writing end of a pipe, which closes when it exits or lets go.
    """

    def __init__(self) -> None:
        reader, writer = os.pipe()
        self._reader = os.fdopen(reader, "rb", buffering=0)
        self._writer = os.fdopen(writer, "wb", buffering=0)

    def has_others(self) -> bool:
        """Call this only in the process that made the files: from here on, it is not counted itself."""
        self._writer.close()
        poll = select.poll()
        poll.register(self._reader, select.POLLIN)
        return not poll.poll(0)

    def is_counting(self) -> bool:
        """Say whether a child that is forked now would be counted."""
        return not self._writer.closed

    def __del__(self) -> None:
        self._writer.close()
        self._reader.close()


def _acquire_between_writes(owner: Locked) -> bool:
    """Wait for the lock as long as its holder writes. One that only reads may take any time, or wait for us."""
    while True:
        written = owner._write_count()
        was_compiling = is_compiling()
        if owner._lock.acquire(timeout=_PATIENCE_SECONDS):
            return True
        if owner._write_count() == written and not (was_compiling or is_compiling()):
            return False


def _before() -> None:
    _owners_lock.acquire()
    for owner in list(_owners.values()):
        _forking.append((owner, _acquire_between_writes(owner)))
        owner._before_fork()


def _after(*, in_child: bool) -> None:
    while _forking:
        owner, is_acquired = _forking.pop()
        if is_acquired:
            owner._lock.release()
        elif in_child:  # The thread that holds it does not exist here.
            owner._lock = threading.RLock()
    _owners_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=lambda: _after(in_child=False), after_in_child=lambda: _after(in_child=True)
    )
