"""Carries commands to a running trainer through its run folder, so that no port has to be open."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from relive.core.errors import InputError
from relive.core.files import PathLike, write_text
from relive.runs.folder import RunFolder

Answer = Callable[[dict[str, Any]], None]
"""Takes {"result": ...} or {"error": text}."""
SHARE_POLICY = "share-policy"
"""The command that makes a trainer write its current policy to the run's `shared_policy_file`."""
_FOLDER = ".control"


class Mailbox:
    def __init__(self, run: RunFolder) -> None:
        self._folder = run.path / _FOLDER
        self._local: SimpleQueue[tuple[str, str | None, Answer]] = SimpleQueue()
        shutil.rmtree(self._folder, ignore_errors=True)  # Those were meant for a process that is gone.

    def post(self, name: str, value: str | None, answer: Answer) -> None:
        """Any thread may call this."""
        self._local.put((name, value, answer))

    def take(self) -> Iterator[tuple[str, str | None, Answer]]:
        while not self._local.empty():
            yield self._local.get()
        for file in sorted(self._folder.glob("*.request")) if self._folder.exists() else ():
            with suppress(OSError, ValueError, TypeError):
                text = file.read_bytes()
                file.unlink()
                name, value = json.loads(text)
                yield str(name), value, partial(_reply, file.with_suffix(".reply"))


def send_command(run_dir: PathLike, name: str, value: str | None = None, timeout: float = 60.0) -> Any:
    """Return the trainer's answer, once the command has taken effect."""
    run = RunFolder(run_dir)
    request = run.path / _FOLDER / f"{time.time_ns()}-{os.getpid()}.request"
    reply, deadline = request.with_suffix(".reply"), time.monotonic() + timeout
    if not run.is_in_use():
        raise InputError(f"Nothing is training in {run.path}.")
    write_text(request, json.dumps([name, value]))
    while not reply.exists():
        if not run.is_in_use() and not reply.exists():
            request.unlink(missing_ok=True)
            raise InputError(f"The run in {run.path} has ended.")
        if time.monotonic() > deadline:
            request.unlink(missing_ok=True)
            raise InputError(f"The run in {run.path} did not answer within {timeout:g} s.")
        time.sleep(0.02)
    answer = json.loads(reply.read_bytes())
    reply.unlink()
    if "error" in answer:
        raise InputError(answer["error"])
    return answer["result"]


def _reply(file: Path, answer: dict[str, Any]) -> None:
    write_text(file, json.dumps(answer))
