"""Hands jobs to a pool, and starts those again whose failure was not their own."""

import time
from collections import Counter, deque
from collections.abc import Iterator

from relive.core.errors import InputError
from relive.envs.workers.worker import WorkerError
from relive.experiments.jobs import Done, Ending, Failed, Job, Message, Note, Pool, Progress, Stopped

_SECONDS_OF_A_POLL = 0.1


class Runner:
    """A queue of jobs before a pool. A lost job goes on from its last checkpoint, `max_restarts` times at most.

    Some games hold a port or a licence, so that two runs cannot start side by side. A job that fails to start beside
    another is therefore tried alone, and if that works, all later jobs run alone too.
    """

    def __init__(self, pool: Pool, max_restarts: int, summary: str, *, gives_actors: bool = False) -> None:
        self.summary = summary
        """Where the jobs run, in words."""
        self.gives_actors = gives_actors
        """Whether each run is to keep the config's `ray` section, and so have actors of its own."""
        self.cores = pool.cores
        self._pool = pool
        self._max_restarts = max_restarts
        self._waiting: deque[Job] = deque()
        self._running: dict[str, Job] = {}
        self._heard_at: dict[str, float] = {}
        self._training: set[str] = set()
        self._crowded: set[str] = set()
        """The running jobs that have had company."""
        self._stopping: set[str] = set()
        self._restarts = Counter[str]()
        self._first_failures: dict[str, Failed] = {}
        """Of the jobs that are being tried alone."""
        self._can_share: bool | None = None

    @property
    def width(self) -> int:
        """How many jobs run at once."""
        return 1 if self._can_share is False else self._pool.width

    @property
    def jobs(self) -> list[Job]:
        """Those that have not ended."""
        return [*self._running.values(), *self._waiting]

    @property
    def has_room(self) -> bool:
        """Whether a new job would start at once."""
        return not self._waiting and self._can_start

    def silences(self) -> list[tuple[Job, float]]:
        """Return each running job, with the seconds since its last message."""
        return [(job, time.monotonic() - self._heard_at[name]) for name, job in self._running.items()]

    def submit(self, job: Job) -> None:
        self._waiting.append(job)
        self._start_waiting()

    def stop(self, job: Job) -> None:
        self._stopping.add(job.name)
        if job.name in self._running:
            self._pool.stop(job)

    def poll(self) -> Iterator[tuple[Job, Message]]:
        """Wait a moment, and yield what the jobs have to say."""
        for job in [job for job in self._waiting if job.name in self._stopping]:
            self._waiting.remove(job)
            self._stopping.remove(job.name)
            self._first_failures.pop(job.name, None)
            yield job, Stopped()
        self._start_waiting()
        for job, message in self._pool.poll(_SECONDS_OF_A_POLL):
            for each in self._handle(job, message):
                yield job, each

    @property
    def _can_start(self) -> bool:
        must_be_alone = self._can_share is False or bool(self._first_failures)
        return self._pool.has_room and not (must_be_alone and self._running)

    def _start_waiting(self) -> None:
        while self._waiting and self._can_start:
            job = self._waiting.popleft()
            self._pool.start(job)
            self._running[job.name] = job
            self._heard_at[job.name] = time.monotonic()
            if len(self._running) > 1:
                self._crowded |= self._running.keys()

    def _handle(self, job: Job, message: Message) -> Iterator[Message]:
        name = job.name
        self._heard_at[name] = time.monotonic()
        if isinstance(message, Progress | Done) and (failure := self._first_failures.pop(name, None)):
            self._can_share = False
            cause = failure.text.splitlines()[-1]
            yield Note(f"It could not start beside another run, so the runs go one after the other. The error: {cause}")
        if isinstance(message, Progress):
            self._training.add(name)
            if len(self._training) > 1:
                self._can_share = True
        if not isinstance(message, Ending):
            yield message
            return
        may_have_clashed = name in self._crowded and name not in self._training and self._can_share is not True
        is_wanted = name not in self._stopping
        del self._running[name]
        for names in (self._training, self._crowded, self._stopping):
            names.discard(name)
        self._first_failures.pop(name, None)
        if not (isinstance(message, Failed) and is_wanted):
            yield message
        elif message.kind == "lost" and self._restarts[name] < self._max_restarts:
            self._restarts[name] += 1
            self._waiting.appendleft(job)
            yield Note(f"{message.text} It goes on from its last checkpoint, or else starts again.")
        elif may_have_clashed and message.kind in ("refused", "crashed"):
            self._first_failures[name] = message
            self._waiting.appendleft(job)
        else:
            yield message


def error_of(failure: Failed, context: str) -> Exception:
    """Return the error with which a job's failure ends a command."""
    return (InputError if failure.kind == "refused" else WorkerError)(f"{context} {failure.text}")
