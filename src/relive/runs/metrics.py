"""Reports, and the files that they go to."""

import json
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass

from relive.runs.events import EventFile
from relive.runs.folder import RunFolder


@dataclass(frozen=True)
class Report:
    """A run's progress and metrics at one moment."""

    env_steps: int
    mean_return: float
    """Over the last 100 training episodes. NaN until one has ended."""
    metrics: dict[str, float]
    """The row that goes to `metrics.jsonl`. Only keys under `time/` differ between two runs of one seed."""


class MetricsLog:
    def __init__(self, run: RunFolder, env_steps: int, *, tensorboard: bool) -> None:
        """Rows after `env_steps` belong to work that was lost, and go."""
        self._file = run.metrics_file.open("a+b")
        self._file.seek(0)
        kept = 0
        self.last_step = 0.0
        """The env steps of the last row that was there already."""
        self.earlier_rows = 0
        """How many rows were there already."""
        for line in self._file:
            if not (step := _step_of(line)) <= env_steps:
                break
            self.last_step = step
            self.earlier_rows += 1
            kept += len(line)
        self._file.truncate(kept)
        self._events = EventFile(run, env_steps) if tensorboard else None

    def write(self, metrics: dict[str, float]) -> None:
        row = {key: value for key, value in metrics.items() if math.isfinite(value)}
        self._file.write(json.dumps(row).encode() + b"\n")
        self._file.flush()
        if self._events is not None:
            self._events.write(row)

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
        if self._events is not None:
            self._events.close()


def read_rows(run: RunFolder) -> Iterator[dict[str, float]]:
    """Yield the rows of a run whose trainer is open, and has therefore dropped any half-written row."""
    with run.metrics_file.open("rb") as file:
        yield from map(json.loads, file)


def _step_of(line: bytes) -> float:
    """Return a row's env steps, or NaN if the row is half written."""
    try:
        return float(json.loads(line)["env_steps"]) if line.endswith(b"\n") else math.nan
    except (ValueError, KeyError, TypeError):
        return math.nan
