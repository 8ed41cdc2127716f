"""Lets Ctrl-C, SIGTERM and a closed terminal wait for a moment at which the run can be saved."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_HANGUP: int | None = getattr(signal, "SIGHUP", None)
_ECHO_SECONDS = 0.2
"""`timeout` and other launchers deliver one SIGTERM twice, this close together."""
_PATIENCE_SECONDS = 1.0

# A process has one handler for each signal, so all of its trainers share it.
_listeners: list["Interrupts"] = []
_replaced: dict[int, Callable[[int, FrameType | None], object] | int | None] = {}


class Interrupts:
    """The signals that ask a process to stop.

    While `listening`, they raise `KeyboardInterrupt`, unless the program has a handler of its own. While also
    `deferring`, the first one only sets `requested`, and a second one raises.
    """

    def __init__(self) -> None:
        self.requested = False
        self._requested_at = 0.0
        self._defers = False

    def is_overdue(self) -> bool:
        """Return whether a signal has waited so long that work which can be cut short should be."""
        return self.requested and time.monotonic() - self._requested_at > _PATIENCE_SECONDS

    @contextmanager
    def listening(self) -> Iterator[None]:
        if not _is_main_thread():
            yield
            return
        _listeners.append(self)
        try:
            _install_handler()
            yield
        finally:
            _listeners.remove(self)
            if not _listeners and _is_main_thread():
                _restore_handlers()

    @contextmanager
    def deferring(self, defers: bool = True) -> Iterator[None]:
        """Only a flag changes, so there is no moment at which a signal finds no handler."""
        before = self._defers
        try:
            self._defers = defers
            yield
        finally:
            self._defers = before

    def _is_echo(self, number: int) -> bool:
        """A closing terminal sends SIGHUP more than once, and nobody is there to mean it as "hurry"."""
        is_quick = number == signal.SIGTERM and time.monotonic() - self._requested_at < _ECHO_SECONDS
        return self.requested and (is_quick or number == _HANGUP)


def _handle(number: int, frame: FrameType | None) -> None:
    if number == _HANGUP:
        _silence_lost_terminal()
    if any(listener._is_echo(number) for listener in _listeners):
        return
    is_deferred = any(listener._defers for listener in _listeners)
    if not is_deferred and callable(own_handler := _replaced[number]):
        own_handler(number, frame)
        return
    is_second = any(listener.requested for listener in _listeners)
    for listener in _listeners:
        listener._requested_at = time.monotonic()
        listener.requested = True
    if is_second or not is_deferred:
        raise KeyboardInterrupt


def _install_handler() -> None:
    # These two are left to a program that handles them, or ignores them as under `nohup`.
    optional = [getattr(signal, name) for name in ("SIGHUP", "SIGBREAK") if hasattr(signal, name)]
    unclaimed = [number for number in optional if signal.getsignal(number) is signal.SIG_DFL]
    for number in (signal.SIGINT, signal.SIGTERM, *unclaimed):
        if (handler := signal.getsignal(number)) is not _handle:
            _replaced[number] = handler
            signal.signal(number, _handle)


def _restore_handlers() -> None:
    for number, handler in _replaced.items():
        if signal.getsignal(number) is _handle:
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _silence_lost_terminal() -> None:
    """Send output nowhere once the terminal is gone, since a `print` that fails could stop the save."""
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"")
        except OSError:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), descriptor)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
