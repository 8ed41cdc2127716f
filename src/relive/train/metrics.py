"""Reports, and the files that they go to."""

import json
import math
import os
from dataclasses import dataclass

from relive.train.events import EventFile
from relive.train.run_folder import RunFolder


@dataclass(frozen=True)
class Report:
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
        for line in self._file:
            if not _is_row_up_to(line, env_steps):
                break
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


def _is_row_up_to(line: bytes, env_steps: int) -> bool:
    try:
        return line.endswith(b"\n") and bool(json.loads(line)["env_steps"] <= env_steps)
    except (ValueError, KeyError, TypeError):
        return False
