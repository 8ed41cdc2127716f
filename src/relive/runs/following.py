"""Keeps up with the newest policy of a run, which may be training."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from relive.core.errors import InputError
from relive.core.files import PathLike
from relive.runs.folder import RunFolder
from relive.runs.mailbox import SHARE_POLICY, send_command
from relive.runs.policies import read_policy

NEWEST = "newest"
_SECONDS_BETWEEN_LOOKS = 2.0
_SECONDS_FOR_AN_ANSWER = 3.0
"""A trainer answers only between steps, and so not while it starts up or evaluates."""


class Follower:
    """Holds the contents of a policy file in `stored`. A thread renews them while the run trains.

    `checkpoint` is "newest", or as for `read_policy`. The newest policy of a run that is training comes from the
    trainer itself, since its checkpoints may be many minutes apart. `on_wait` is called once if the run is too
    young to give one.
    """

    def __init__(self, path: PathLike, checkpoint: str, *, on_wait: Callable[[], object]) -> None:
        self._path = Path(path).expanduser()
        self._run = RunFolder(path)
        self._checkpoint = checkpoint.lower()
        self.stored = self._wait_for_first(on_wait)
        self._is_closed = threading.Event()
        threading.Thread(target=self._follow, name="relive-follower", daemon=True).start()

    @property
    def is_training(self) -> bool:
        with suppress(OSError):  # The folder of someone else's run may be read-only.
            return self._run.is_in_use()
        return False

    def close(self) -> None:
        self._is_closed.set()

    def _wait_for_first(self, on_wait: Callable[[], object]) -> dict[str, Any]:
        has_waited = False
        while self._checkpoint in (NEWEST, "best", "last") and self.is_training:
            with suppress(InputError):
                return self._read()
            if not has_waited:
                on_wait()
                has_waited = True
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        return self._read()

    def _follow(self) -> None:
        was_training = self.is_training
        while not self._is_closed.wait(_SECONDS_BETWEEN_LOOKS):
            is_training = self.is_training
            if is_training or was_training:  # One more look finds what the run saved at its end.
                with suppress(InputError, OSError):  # A file may be replaced as it is read. The next look gets it.
                    stored = self._read()
                    if stored["env_steps"] > self.stored["env_steps"]:
                        self.stored = stored
            was_training = is_training

    def _read(self) -> dict[str, Any]:
        if self._checkpoint != NEWEST:
            return read_policy(self._path, self._checkpoint)
        if self.is_training:
            with suppress(InputError, OSError):
                send_command(self._path, SHARE_POLICY, timeout=_SECONDS_FOR_AN_ANSWER)
                return read_policy(self._run.shared_policy_file)
        # The best policy of a run that was killed can be newer than its last checkpoint.
        names = ("last", "best") if self._run.numbered_checkpoints() else ("best",)
        return max((read_policy(self._path, name) for name in names), key=lambda stored: stored["env_steps"])
