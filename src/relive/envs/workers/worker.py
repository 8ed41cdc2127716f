"""The parent's handle on one worker process."""

import math
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.util import Finalize
from types import ModuleType
from typing import Any, Literal

from relive.envs.workers.channel import Channel
from relive.envs.workers.sendable import encode
from relive.envs.workers.worker_main import STOP_SIGNALS, Host, kill_descendants, serve

_LIVENESS_SECONDS = 0.5
_CLOSE_SECONDS = 3.0
_starting = threading.Lock()


class WorkerError(RuntimeError):
    """A worker raised, died or hung. The message holds its traceback."""


class Worker:
    """A process in which `host` answers one request at a time."""

    def __init__(self, host: Host, start_method: Literal["spawn", "fork"] = "spawn") -> None:
        context: Any = multiprocessing.get_context(start_method)
        connection, their_connection = context.Pipe()
        self._channel = Channel(connection)
        self._stack_dumps, their_stack_dumps = context.Pipe(duplex=False)
        self._process: multiprocessing.Process = context.Process(
            target=serve, args=(host, their_connection, their_stack_dumps), name="relive-env", daemon=True
        )
        self._asked_at: float | None = None
        self._timeout = math.inf
        with _starting, _launching(start_method), _stop_signals_held():
            self._process.start()
        # At exit, multiprocessing sends SIGTERM and waits, which a worker would outlast. This runs before that.
        self._stop_at_exit = Finalize(None, stop_workers, ([self],), exitpriority=0)
        their_connection.close()
        their_stack_dumps.close()

    def ask(self, name: str, *args: Any, timeout: float = math.inf) -> None:
        """Send a request, which has `timeout` seconds from now."""
        if self._asked_at is not None:
            # An interrupted call left its reply unread, and it must not pass for this one's.
            with suppress(Exception):
                self.reply()
        message = encode((name, args))
        self._asked_at, self._timeout = time.monotonic(), timeout
        try:  # noqa: SIM105 (`suppress` is slow for every step)
            self._channel.send(message)
        except OSError:
            pass  # `reply` reports a dead worker.

    def reply(self) -> Any:
        """Wait for the result, or raise the worker's `InputError` or a `WorkerError`."""
        assert self._asked_at is not None
        deadline = self._asked_at + self._timeout
        try:
            while not self._channel.wait(max(0.0, min(_LIVENESS_SECONDS, deadline - time.monotonic()))):
                if not self._process.is_alive():
                    raise EOFError
                if time.monotonic() >= deadline:
                    raise self._hung()
            message = self._channel.receive()
        except (EOFError, OSError):
            raise self._died() from None
        self._asked_at = None
        try:
            outcome, result = pickle.loads(message)
        except Exception as error:
            raise WorkerError(f"sent a reply that cannot be read here: {error!r}") from error
        if outcome == "ok":
            return result
        raise result if outcome == "refused" else WorkerError(f"raised an error:\n{result}")

    def request_exit(self) -> None:
        with suppress(OSError):
            self._channel.send(encode(("close", ())))
        self._channel.close()

    def wait_for_exit(self, deadline: float) -> None:
        """Kill the worker if it is still there at `deadline`, on the monotonic clock."""
        self._process.join(max(0.0, deadline - time.monotonic()))
        self._kill()
        self._stack_dumps.close()
        self._stop_at_exit.cancel()

    def _kill(self) -> None:
        if self._process.is_alive():
            assert self._process.pid is not None
            kill_descendants(self._process.pid)
            self._process.kill()
            self._process.join()

    def _hung(self) -> WorkerError:
        if os.name == "posix" and self._process.pid is not None:
            os.kill(self._process.pid, signal.SIGUSR1)
        stack = self._stack_dump(wait_seconds=1.0)
        self._kill()
        return WorkerError(f"did not answer within {self._timeout:g} s.\n{stack}")

    def _died(self) -> WorkerError:
        self._process.join(1.0)
        code = self._process.exitcode
        cause = f"signal {-code}, {signal.strsignal(-code)}" if code and code < 0 else f"exit status {code}"
        return WorkerError(f"died ({cause}).\n{self._stack_dump(wait_seconds=0.0)}")

    def _stack_dump(self, wait_seconds: float) -> str:
        text = b""
        while os.name == "posix" and self._stack_dumps.poll(0.05 if text else wait_seconds):
            if not (chunk := os.read(self._stack_dumps.fileno(), 65536)):
                break
            text += chunk
        return text.decode(errors="replace")


def stop_workers(workers: Sequence[Worker]) -> None:
    """Let the workers close their envs, and kill those that take too long."""
    for worker in workers:
        worker.request_exit()
    deadline = time.monotonic() + _CLOSE_SECONDS
    for worker in workers:
        worker.wait_for_exit(deadline)


@contextmanager
def _launching(start_method: str) -> Iterator[None]:
    if start_method == "fork":
        # Python warns that a fork may deadlock when there are threads. Requests to a fork have a timeout.
        with warnings.catch_warnings(action="ignore"):
            yield
        return
    if os.name == "posix":
        resource_tracker.ensure_running()  # Its first start would unblock the held signals.
    with script_hidden():
        yield


@contextmanager
def script_hidden() -> Iterator[None]:
    """Keep the worker from running the user's script again, which would need a `__main__` guard."""
    script = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


@contextmanager
def _stop_signals_held() -> Iterator[None]:
    """The worker inherits the blocked signals, which shields it while it is still importing."""
    if os.name != "posix":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
