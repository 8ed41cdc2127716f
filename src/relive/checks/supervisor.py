"""Runs checks in a process of their own, so that an env which hangs or crashes is reported like any other."""

import faulthandler
import multiprocessing
import os
import re
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from ctypes import c_double
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeAlias

from relive.checks.findings import OUT_OF_TIME, Finding, Report, Result, describe_error, user_place
from relive.core.errors import InputError
from relive.envs.compiled.batch import SWITCH

_DUMP_SECONDS = 0.3
"""How long the process gets, after the deadline, to write where it is stuck."""


class Clock:
    """The deadline of the checks, and how long the env's calls take. Both processes see it."""

    def __init__(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds
        self._call_began = multiprocessing.RawValue(c_double, 0.0)
        self._longest_call = multiprocessing.RawValue(c_double, 0.0)

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def tick(self) -> None:
        """Mark the start of a call into the env."""
        now = time.monotonic()
        if self._call_began.value:
            self._longest_call.value = max(self._longest_call.value, now - self._call_began.value)
        self._call_began.value = now

    def is_stuck(self) -> bool:
        """Say whether the running call has taken far longer than any before it."""
        return time.monotonic() - self._call_began.value > max(2.0, 3 * self._longest_call.value)


Checks: TypeAlias = Callable[[Clock], Iterator[Result]]


def run_supervised(checks: Checks, seconds: float) -> Report:
    """Return what `checks`, which must pickle, found within `seconds`. An `InputError` of theirs is raised here."""
    context = multiprocessing.get_context("spawn")
    clock = Clock(seconds)
    report = Report()
    results, their_results = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, results:
        stacks = Path(folder, "stacks.txt")
        stacks.touch()
        process = context.Process(target=_serve, args=(checks, clock, their_results, stacks), name="relive-check")
        process.start()
        their_results.close()
        # Imported only now, while the other process starts, so that it adds nothing to the time.
        from relive.envs.workers.worker_main import kill_descendants

        try:
            while clock.seconds_left() > -_DUMP_SECONDS:
                if results.poll(0.1):
                    message = results.recv()
                    if message is None:
                        return report
                    if isinstance(message, InputError):
                        raise message
                    report.add(message)
                elif not process.is_alive():  # A process that the env started may be holding the pipe open.
                    raise EOFError
            report.add(report.if_stopped or _out_of_time(report, clock, seconds, _place(stacks)))
        except EOFError:
            process.join(0.5)
            report.add(report.if_stopped or _crash(process.exitcode, _place(stacks)))
        finally:
            if process.is_alive():
                assert process.pid is not None
                kill_descendants(process.pid)
                process.kill()
            process.join()
    return report


def _serve(checks: Checks, clock: Clock, results: Connection, stacks: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    if os.environ.get(SWITCH) != "0":
        os.environ[SWITCH] = "checked"  # Compiled envs get bounds checks.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with stacks.open("w") as dumps, open(os.devnull, "w") as nowhere:
        # What an env prints at every step would bury the report.
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
        faulthandler.enable(dumps, all_threads=False)
        faulthandler.dump_traceback_later(max(clock.seconds_left(), 0.01), file=dumps)
        try:
            for result in checks(clock):
                results.send(result)
        except InputError as error:
            results.send(InputError(str(error)))  # The user's own subclass may not unpickle.
        except (Exception, SystemExit) as error:
            problem = f"The env could not be loaded: {describe_error(error)}."
            results.send(Finding("error", "exception", problem, "Mend that line, and check again."))
        results.send(None)
        # Stay until the parent has ended whatever the env started.
        threading.Event().wait()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    from relive.envs.workers.worker_main import kill_descendants

    kill_descendants(os.getpid())
    os._exit(1)


def _place(stacks: Path) -> str:
    """The main thread's stack is the last one in a dump."""
    main_thread = stacks.read_text("utf-8").rpartition("most recent call first")[2]
    return user_place((file, int(line)) for file, line in re.findall(r'File "(.+)", line (\d+)', main_thread))


def _out_of_time(report: Report, clock: Clock, seconds: float, place: str) -> Finding:
    if "steps" in report.facts and not clock.is_stuck():
        return OUT_OF_TIME
    problem = f"The env hangs, or is very slow: a call had not returned when the {seconds:g} seconds were up{place}."
    advice = "Look there for an endless loop or a wait. If it only needs longer, allow more with --seconds."
    return Finding("error", "hang", problem, advice)


def _crash(code: int | None, place: str) -> Finding:
    cause = f"signal {-code}, {signal.strsignal(-code)}" if code and code < 0 else f"exit status {code}"
    problem = f"The env crashed its process with {cause}{place}."
    return Finding("error", "crash", problem, "Look for a call that exits, or a fault in compiled code that it uses.")
