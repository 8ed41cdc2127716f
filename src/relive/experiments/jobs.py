"""A job, which trains and scores one run, and what it tells the process that started it. Nothing here needs torch."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias

from relive.envs.workers.shipping import registered_specs


@dataclass(frozen=True)
class Scoring:
    """How a finished run is scored: by its best policy's mean return over fresh episodes, or by a logged metric."""

    seed: int
    episodes: int
    most_episodes: int = 0
    """Up to this many are played instead, as far as they add little to the run's time."""
    metric: str | None = None


@dataclass(frozen=True)
class Job:
    """One run to train to its end, from its last checkpoint if its folder has one."""

    name: str
    folder: Path
    sections: dict[str, Any]
    """A whole config, with nothing left to choose."""
    overrides: dict[str, Any]
    scoring: Scoring
    init_from: Path | None = None
    keeps_buffer: bool = True
    """Whether the last checkpoint needs the replay buffer, because the finished run may be extended."""
    env_specs: list[bytes] = field(default_factory=registered_specs, repr=False)
    """Gymnasium's registry, to which the calling program may have added."""


@dataclass(frozen=True)
class Progress:
    """How far a job's run has come. Values that are not known yet are NaN."""

    env_steps: int
    share: float
    """The part of the run's budget that is spent, from 0 to 1."""
    mean_return: float
    score: float
    """The best evaluation so far, or else `mean_return`. With `Scoring.metric`, that metric's latest value."""
    compiling_seconds: float = 0.0


@dataclass(frozen=True)
class Status:
    """A line on what a job is busy with, such as a long evaluation."""

    text: str


@dataclass(frozen=True)
class Note:
    """A warning of the job's."""

    text: str


@dataclass(frozen=True)
class Done:
    """The run is finished and scored."""

    score: float
    env_steps: int
    seconds: float
    """Of training and scoring, over all starts of the run."""
    mean_evaluation: float = math.nan
    """The mean over the run's evaluations, which is higher for a run that learned sooner and more steadily."""
    summary: dict[str, float] = field(default_factory=dict)
    """The statistics of the fresh episodes."""
    was_finished: bool = False
    """Whether the run was finished before this job began."""
    stage: int = 1
    """The stage of its curriculum in which the run ended."""
    has_lost_tracker: bool = False


@dataclass(frozen=True)
class Stopped:
    """The run was saved and stopped before its end."""


@dataclass(frozen=True)
class Failed:
    """The job ended in an error. `lost` means that its process or its machine went away."""

    kind: Literal["refused", "diverged", "crashed", "lost"]
    text: str


Ending: TypeAlias = Done | Stopped | Failed
Message: TypeAlias = Progress | Status | Note | Ending


class Pool(Protocol):
    """Where jobs run. The last message of each job is an `Ending`."""

    cores: int
    """How many each job has."""

    @property
    def width(self) -> int:
        """How many jobs can run at once."""

    @property
    def has_room(self) -> bool: ...

    def start(self, job: Job) -> None: ...

    def stop(self, job: Job) -> None:
        """Ask a job to save and end. One that does not is killed after a while."""

    def poll(self, timeout: float) -> list[tuple[Job, Message]]:
        """Return the messages that have come, after waiting up to `timeout` seconds for the first."""

    def close(self) -> None:
        """Stop all jobs, and wait until they have saved."""
