"""A tracker's process. One thread sends the rows of `metrics.jsonl`, and the main thread watches that it moves."""

import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TextIO

import psutil
from filelock import FileLock

from relive.core.files import PathLike, write_text
from relive.runs.trackers.connection import Connection, Row, State
from relive.runs.trackers.description import without_secrets
from relive.runs.trackers.job import FOLDER, SECONDS_TO_FINISH, Ending, Job

_SECONDS_BETWEEN_READS = 1.0
_SECONDS_BETWEEN_TRIES = (1.0, 15.0, 60.0, 300.0)
_SECONDS_BETWEEN_LOOKS = 0.25
_ROWS_AT_ONCE = 100
_BUSY_SHARE_OF_A_CORE = 0.05
_SHARE_OF_PATIENCE_FOR_A_LAST_TRY = 0.25


class Sender:
    def __init__(self, job: Job, to_trainer: TextIO) -> None:
        self._job = job
        self._to_trainer = to_trainer
        self._folder = Path(job.run_dir, FOLDER)
        self._state_file = self._folder / f"{job.tracker}.json"
        self._lock = FileLock(self._folder / f"{job.tracker}.lock", thread_local=False)
        self._state: State = {}
        self._connection: Connection | None = None
        self._is_open = False
        self._ending = Ending("killed", {})
        self._has_ended = threading.Event()
        self._failures = 0
        self._has_complained = False
        self._is_calling = False
        self._waiting_since = 0.0
        """When the call that is under way last showed a sign of life."""

    def await_ending(self, from_trainer: TextIO) -> None:
        """A trainer that was killed only closes the pipe."""
        with suppress(ValueError):
            self._ending = Ending(**json.loads(from_trainer.readline()))
        self._has_ended.set()

    def send(self) -> None:
        """Send rows until the run has ended. After a failure, try again from the first row that is missing."""
        with Path(self._job.run_dir, "metrics.jsonl").open("rb") as metrics:
            while True:
                is_last = self._has_ended.is_set()
                try:
                    self._catch_up(metrics, is_last=is_last)
                except Exception as error:
                    print(without_secrets(traceback.format_exc()), file=sys.stderr, flush=True)
                    self._failures += 1
                    # One failure may be a moment's trouble, such as two runs that create one experiment.
                    if self._failures > 1:
                        cause = " ".join(str(error).split())[:300].rstrip(".")
                        self._complain(f"{type(error).__name__}: {cause}.")
                        if is_last:
                            return
                    self._has_ended.wait(_SECONDS_BETWEEN_TRIES[min(self._failures, len(_SECONDS_BETWEEN_TRIES)) - 1])
                else:
                    if is_last:
                        return self._tell(done="")
                    self._failures = 0
                    self._has_ended.wait(_SECONDS_BETWEEN_READS)

    def watch(self, sending: threading.Thread) -> None:
        """Return once everything is sent, or the run has ended and the tracker hangs or is too slow."""
        deadline = None
        while sending.is_alive():
            cpu_before = time.process_time()
            sending.join(_SECONDS_BETWEEN_LOOKS)
            now = time.monotonic()
            # A library that is loading, or setting up its database, is slow but not hung.
            if time.process_time() - cpu_before > _BUSY_SHARE_OF_A_CORE * _SECONDS_BETWEEN_LOOKS:
                self._waiting_since = now
            if self._has_ended.is_set():
                deadline = deadline or now + SECONDS_TO_FINISH
            is_last_try = deadline is not None and self._failures > 1
            patience = self._job.patience * (_SHARE_OF_PATIENCE_FOR_A_LAST_TRY if is_last_try else 1)
            if self._is_calling and now - self._waiting_since > patience:
                self._complain(f"It has not answered for {patience:g} seconds.")
                if deadline is not None:
                    return
            if deadline is not None and now > deadline:
                return self._complain(f"It was still sending {SECONDS_TO_FINISH:g} seconds after the end.")

    def _catch_up(self, metrics: BinaryIO, *, is_last: bool) -> None:
        if not os.fstat(metrics.fileno()).st_size:
            return  # A run that is refused at its first step leaves nothing behind.
        connection = self._connection or self._connect()
        if not self._is_open:
            with self._calling():
                connection.open(self._state)
            self._is_open = True
            self._tell(place=without_secrets(connection.place()))
            metrics.seek(0)
            for _ in range(self._state.setdefault("rows", 0)):
                metrics.readline()
        while True:
            start = metrics.tell()
            rows = _whole_rows(metrics)
            if not rows:
                break
            try:
                with self._calling():
                    connection.log(rows, self._state)
                    self._state["rows"] += len(rows)
            except Exception:
                metrics.seek(start)
                raise
        if is_last:
            with self._calling():
                connection.finish(self._ending, self._state)

    def _connect(self) -> Connection:
        self._folder.mkdir(exist_ok=True)
        _redirect_output(self._folder / f"{self._job.tracker}.log")
        self._lock.acquire()  # The sender of a trainer that was killed may still be at work.
        with suppress(OSError, ValueError):
            self._state = dict(json.loads(self._state_file.read_bytes()))
        self._state["rows"] = min(self._state.get("rows", 0), self._job.earlier_rows)
        with self._calling():
            if self._job.tracker == "wandb":
                from relive.runs.trackers.to_wandb import WandbRun

                self._connection = WandbRun(self._job)
            else:
                from relive.runs.trackers.to_mlflow import MlflowRun

                self._connection = MlflowRun(self._job)
        return self._connection

    @contextmanager
    def _calling(self) -> Iterator[None]:
        """Let `watch` time a call of the library, and keep the state that it leaves."""
        self._waiting_since = time.monotonic()
        self._is_calling = True
        try:
            yield
        finally:
            self._is_calling = False
            write_text(self._state_file, json.dumps(self._state))

    def _complain(self, problem: str) -> None:
        if not self._has_complained:
            self._has_complained = True
            advice = self._connection.advice() if self._connection else ""
            self._tell(problem=without_secrets(f"{problem} {advice}".strip()))

    def _tell(self, **message: str) -> None:
        with suppress(OSError):  # The trainer may be gone.
            print(json.dumps(message), file=self._to_trainer, flush=True)


def _whole_rows(metrics: BinaryIO) -> list[Row]:
    """Read the next rows, and stop before one that is still being written."""
    rows: list[Row] = []
    while len(rows) < _ROWS_AT_ONCE:
        line = metrics.readline()
        if not line.endswith(b"\n"):
            metrics.seek(-len(line), os.SEEK_CUR)
            break
        rows.append(json.loads(line))
    return rows


def _redirect_output(file: PathLike) -> None:
    with open(file, "ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)


def main() -> None:
    # The trainer gets these signals too, and then says how the run has ended.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    # The pipes move out of the way, so that a library can neither print into one nor wait for input on the other.
    from_trainer = os.fdopen(os.dup(0))
    to_trainer = os.fdopen(os.dup(1), "w")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    _redirect_output(os.devnull)
    sender = Sender(Job(**json.loads(from_trainer.readline())), to_trainer)
    threading.Thread(target=sender.await_ending, args=(from_trainer,), daemon=True).start()
    sending = threading.Thread(target=sender.send, daemon=True)
    sending.start()
    sender.watch(sending)
    for child in psutil.Process().children(recursive=True):  # W&B has a process of its own.
        with suppress(psutil.Error):
            child.kill()
    os._exit(0)  # A library that hangs would also hang in its exit handlers.


if __name__ == "__main__":
    main()
