"""The trainer's side of its trackers: it starts their processes, and passes on what they say."""

import json
import os
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from queue import SimpleQueue

from relive.config.schema import Config
from relive.config.values import readable
from relive.core.imports import how_to_install
from relive.runs.trackers.description import name_and_group, without_secrets
from relive.runs.trackers.job import FOLDER, SECONDS_TO_FINISH, TITLES, Ending, Job

PATIENCE_SECONDS = 20.0
_SECONDS_BEFORE_NOTICE = 3.0
_SECONDS_TO_EXIT = 10.0


class Trackers:
    """The trackers that a config names. `show` is given lines for the user, such as the address of the run."""

    def __init__(self, config: Config, run_dir: Path, earlier_rows: int, show: Callable[[str], object]) -> None:
        name, group = name_and_group(run_dir)
        self._wanted = len(config.train.trackers)
        self._processes: list[_Process] = []
        for tracker in config.train.trackers:
            shared = without_secrets(readable(config.plain()))
            job = Job(tracker, str(run_dir.resolve()), earlier_rows, name, group, shared, PATIENCE_SECONDS)
            process = _Process(job, run_dir, show)
            if process.start():
                self._processes.append(process)

    def pass_on_messages(self) -> None:
        for process in self._processes:
            process.pass_on_messages()

    def close(self, ending: Ending) -> bool:
        """Let the trackers send what is left, side by side. Return whether all of them have the whole run."""
        deadline = time.monotonic() + SECONDS_TO_FINISH + _SECONDS_TO_EXIT
        for process in self._processes:
            process.end(ending)
        for process in self._processes:
            process.wait(deadline)
        return sum(process.is_done for process in self._processes) == self._wanted


class _Process:
    def __init__(self, job: Job, run_dir: Path, show: Callable[[str], object]) -> None:
        self._job = job
        self._run_dir = run_dir
        self._show = show
        self._title = TITLES[job.tracker]
        self._messages: SimpleQueue[dict[str, str]] = SimpleQueue()
        self._has_warned = False
        self.is_done = False

    def start(self) -> bool:
        """Return whether the process runs."""
        spec = find_spec(self._job.tracker)
        if spec is None or spec.origin is None:  # A folder of that name, such as W&B's own ./wandb, has no origin.
            self._warn(f"It is not installed. {how_to_install(self._job.tracker)}")
            return False
        # -P keeps the working folder off the import path, unless it is on ours.
        command = [sys.executable, "-P", "-m", "relive.runs.trackers.sender"]
        try:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Ctrl-C must not reach it, and a login prompt finds no terminal.
            )
        except OSError as error:
            self._warn(f"Its process did not start: {error}.")
            return False
        with suppress(OSError):  # If it has died already, the reader notices.
            self._tell(self._job)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        return True

    def pass_on_messages(self) -> None:
        has_exited = not self._reader.is_alive()
        while not self._messages.empty():
            message = self._messages.get()
            if "place" in message:
                self._show(f"{self._title}: {message['place']}")
            elif "problem" in message:
                self._warn(message["problem"])
            else:
                self.is_done = True
                if self._has_warned:
                    self._show(f"{self._title} has the whole run after all.")
        if has_exited and not self.is_done:
            self._warn("Its process has ended too soon.")

    def end(self, ending: Ending) -> None:
        assert self._child.stdin is not None
        with suppress(OSError), self._child.stdin:
            self._tell(ending)

    def wait(self, deadline: float) -> None:
        self._reader.join(_SECONDS_BEFORE_NOTICE)
        if self._reader.is_alive():
            self._show(f"Waiting for {self._title} to take the rest of the run.")
            self._reader.join(deadline - time.monotonic())
        self._child.kill()
        self._child.wait()
        self._reader.join(_SECONDS_TO_EXIT)
        self.pass_on_messages()

    def _tell(self, message: Job | Ending) -> None:
        assert self._child.stdin is not None
        self._child.stdin.write(json.dumps(asdict(message)).encode() + b"\n")
        self._child.stdin.flush()

    def _read(self) -> None:
        assert self._child.stdout is not None
        with self._child.stdout as lines:
            for line in lines:
                with suppress(ValueError):
                    self._messages.put(json.loads(line))

    def _warn(self, problem: str) -> None:
        if self._has_warned:
            return
        self._has_warned = True
        log = self._run_dir / FOLDER / f"{self._job.tracker}.log"
        warnings.warn(
            f"{self._title} is not tracking this run. {problem}\n"
            f"Training is not affected, and {self._run_dir / 'metrics.jsonl'} has every metric. "
            "Once that is fixed, resuming the run sends what is missing, even if it has finished."
            + (f" Details are in {log}." if log.exists() else ""),
            stacklevel=2,
        )
