"""What the trainer and a tracker's process tell each other, as lines of JSON."""

from dataclasses import dataclass
from typing import Any, Literal

TITLES = {"wandb": "Weights & Biases", "mlflow": "MLflow"}
DEFAULT_PROJECT = "relive"
FOLDER = "trackers"
"""In the run folder. It holds each tracker's log, and which of its runs this one is."""
SECONDS_TO_FINISH = 60.0
"""The longest that a tracker may go on sending after training has ended."""

Status = Literal["finished", "stopped", "failed", "killed"]


@dataclass(frozen=True)
class Job:
    """The trainer's first line. Its second and last is an `Ending`."""

    tracker: str
    run_dir: str
    earlier_rows: int
    """The rows that `metrics.jsonl` had when training began. Any that were sent beyond them have been dropped."""
    name: str
    group: str | None
    config: dict[str, Any]
    patience: float
    """The seconds without an answer after which a tracker counts as hung."""


@dataclass(frozen=True)
class Ending:
    status: Status
    summary: dict[str, float]
