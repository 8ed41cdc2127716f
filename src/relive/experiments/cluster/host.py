"""The Ray actor that runs jobs on one machine, one at a time, each in a folder of its own there."""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from relive.core.files import remove
from relive.experiments.cluster.transfer import Piece, Stamps, append_piece, read_pieces, stamps_of
from relive.experiments.jobs import Job, Message
from relive.experiments.pools import ProcessPool

POLICY_FILE = "initial.safetensors"


class Host:
    """The driver calls `prepare`, sends the folder with `receive`, calls `start`, and then polls and fetches."""

    def __init__(self, cores: int, code_paths: Sequence[str], variables: Mapping[str, str]) -> None:
        for name, value in variables.items():
            os.environ.setdefault(name, value)
        sys.path[:0] = [str(Path(folder).resolve()) for folder in code_paths]
        self._pool = ProcessPool(1, cores)
        self._scratch = tempfile.TemporaryDirectory(prefix="relive-")
        self._root = Path(self._scratch.name, "job")
        self._pieces: Iterator[Piece] = iter(())

    def prepare(self, job: Job, initial_policy: bytes | None) -> None:
        remove(self._root)
        self._root.mkdir()
        init_from = None
        if initial_policy is not None:
            init_from = self._root / POLICY_FILE
            init_from.write_bytes(initial_policy)
        # Trackers name a run after the last parts of its path.
        self._job = replace(job, folder=self._root.joinpath(*job.folder.parts[1:][-3:]), init_from=init_from)

    def receive(self, piece: Piece) -> None:
        append_piece(self._job.folder, piece)

    def start(self) -> Stamps:
        """Start the job, and return its files as they were before."""
        stamps = stamps_of(self._job.folder)
        self._pool.start(self._job)
        return stamps

    def poll(self, timeout: float, must_stop: bool) -> list[Message]:
        if must_stop:
            self._pool.stop(self._job)
        return [message for _, message in self._pool.poll(timeout)]

    def offer(self, known: Stamps) -> Stamps:
        """Return the job's files. `fetch` then gives those that differ from `known`."""
        stamps = stamps_of(self._job.folder)
        self._pieces = read_pieces(self._job.folder, [name for name in stamps if stamps[name] != known.get(name)])
        return stamps

    def fetch(self) -> Piece | None:
        return next(self._pieces, None)

    def close(self) -> None:
        self._pool.close()
        self._scratch.cleanup()
