"""The pool that runs jobs on a Ray cluster, and keeps a copy of each run folder on the driver."""

import math
import os
import queue
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from relive.config.schema import Config
from relive.core.errors import InputError
from relive.envs.workers.worker import WorkerError
from relive.experiments.cluster.host import Host
from relive.experiments.cluster.transfer import Piece, Stamps, read_pieces, stamps_of, update_copy
from relive.experiments.jobs import Ending, Failed, Job, Message
from relive.experiments.pools import SECONDS_TO_STOP
from relive.remote.cluster.ray_uploads import code_paths_on_hosts
from relive.runs.folder import RunFolder
from relive.runs.policies import policy_file

_SECONDS_OF_A_POLL = 0.25
_SECONDS_BETWEEN_COPIES = 5.0
_TRACKER_VARIABLES = (
    *(f"WANDB_{name}" for name in ("MODE", "PROJECT", "ENTITY", "BASE_URL")),
    *(f"MLFLOW_{name}" for name in ("TRACKING_URI", "EXPERIMENT_NAME", "EXPERIMENT_ID")),
)
"""They say where a run is tracked, so a machine that has none takes the driver's. Logins stay where they are."""


class ClusterPool:
    """Keeps an actor for each job that may run at once, and replaces those that are lost.

    The runs share the CPUs that `ray.actors` actors would reserve. If the user left that key out, they share all.
    """

    def __init__(self, ray: Any, config: Config, most_jobs: int, *, is_exact: bool) -> None:
        """With `is_exact`, `most_jobs` is the user's own number, and so goes before `ray.actors`."""
        assert config.ray is not None
        self._ray, self._settings = ray, config.ray
        threads = 1 if config.system.threads == "auto" else config.system.threads
        least = config.ray.cpus_per_actor * threads
        slots = sum(int(cpus // (least or 1)) for cpus in self._cpus_by_node())
        actors = config.ray.actors if "actors" in config.ray.model_fields_set else max(slots, 1)
        self._wanted = most_jobs if is_exact else min(actors, most_jobs)
        self._cpus = self._largest_share(least, actors * config.ray.cpus_per_actor / self._wanted)
        self.cores = max(1, int(self._cpus))
        self._arguments = (
            self.cores,
            code_paths_on_hosts(config),
            {name: os.environ[name] for name in _TRACKER_VARIABLES if name in os.environ},
        )
        self._class = ray.remote(num_cpus=self._cpus, scheduling_strategy="SPREAD")(Host)
        self._starting: dict[Any, Any] = {}
        """Actors by the call that ends once they are up."""
        self._idle: list[Any] = []
        self._running: dict[str, _RemoteJob] = {}
        self._messages: queue.SimpleQueue[tuple[Job, Message]] = queue.SimpleQueue()
        self._had_host_at = time.monotonic()
        self._failed_starts = 0
        for _ in range(self._wanted):
            self._add_host()

    @property
    def width(self) -> int:
        fitting = sum(cpus // self._cpus for cpus in self._cpus_by_node()) if self._cpus else math.inf
        return max(1, int(min(self._wanted, fitting)))

    @property
    def has_room(self) -> bool:
        return bool(self._idle)

    def start(self, job: Job) -> None:
        run = RunFolder(job.folder)
        run.acquire(resume=True)
        self._running[job.name] = _RemoteJob(
            self._ray, self._idle.pop(), job, run, self._settings.timeout, self._messages
        )

    def stop(self, job: Job) -> None:
        if job.name in self._running:
            self._running[job.name].must_stop = True

    def poll(self, timeout: float) -> list[tuple[Job, Message]]:
        self._take_started_hosts()
        messages: list[tuple[Job, Message]] = []
        with suppress(queue.Empty):
            while True:
                messages.append(self._messages.get(timeout=0 if messages else timeout))
        for job, message in messages:
            if isinstance(message, Ending):
                remote = self._running.pop(job.name)
                if remote.host_is_sound:
                    self._idle.append(remote.host)
                else:
                    self._ray.kill(remote.host)
                    self._add_host()
                    # Idle actors may have been on the same machine.
                    self._starting |= {host.__ray_ready__.remote(): host for host in self._idle}
                    self._idle.clear()
        return messages

    def close(self) -> None:
        try:
            for remote in self._running.values():
                remote.must_stop = True
            for remote in self._running.values():
                remote.thread.join(2 * SECONDS_TO_STOP)
        finally:
            hosts = [*self._idle, *(remote.host for remote in self._running.values())]
            self._ray.wait([host.close.remote() for host in hosts], num_returns=len(hosts), timeout=5)
            for host in [*hosts, *self._starting.values()]:
                self._ray.kill(host)

    def _cpus_by_node(self) -> list[float]:
        return [node["Resources"].get("CPU", 0.0) for node in self._ray.nodes() if node["Alive"]]

    def _largest_share(self, least: float, most: float) -> float:
        """Return the most CPUs that each job can have, given that a job has to fit on one machine."""
        nodes = self._cpus_by_node()
        shares = range(int(most), math.ceil(least), -1) if least else ()
        return next((share for share in shares if sum(cpus // share for cpus in nodes) >= self._wanted), least)

    def _add_host(self) -> None:
        host = self._class.remote(*self._arguments)
        self._starting[host.__ray_ready__.remote()] = host

    def _take_started_hosts(self) -> None:
        ready, _ = self._ray.wait(list(self._starting), num_returns=len(self._starting), timeout=0)
        for call in ready:
            host = self._starting.pop(call)
            try:
                self._ray.get(call)
            except self._ray.exceptions.RayError as error:
                self._failed_starts += 1
                if self._failed_starts > 2 * self._wanted:
                    raise WorkerError(f"No run can start on the cluster. {error}") from None
                self._add_host()
            else:
                self._failed_starts = 0
                self._idle.append(host)
        if self._idle or self._running:
            self._had_host_at = time.monotonic()
        elif time.monotonic() - self._had_host_at > self._settings.timeout:
            raise InputError(
                f"ray: for {self._settings.timeout:g} s (ray.timeout), no machine of the cluster had {self._cpus:g} "
                "CPUs free for a run. Free or add some, and continue with --resume."
            )


class _RemoteJob:
    """The driver's side of one job. It has a thread, so that a slow or silent machine holds up no other job."""

    def __init__(
        self, ray: Any, host: Any, job: Job, run: RunFolder, timeout: float, messages: queue.SimpleQueue[Any]
    ) -> None:
        self.host = host
        self.must_stop = False
        self.host_is_sound = False
        self._ray, self._job, self._run, self._timeout, self._messages = ray, job, run, timeout, messages
        self.thread = threading.Thread(target=self._follow, daemon=True)
        self.thread.start()

    def _follow(self) -> None:
        ending: Ending
        try:
            self._begin()
            ending = self._relay()
            self.host_is_sound = True
        except (self._ray.exceptions.RayActorError, self._ray.exceptions.GetTimeoutError):
            ending = Failed("lost", "Its machine was lost, or did not answer within ray.timeout.")
        except Exception:
            ending = Failed("crashed", traceback.format_exc().rstrip())
        self._run.release()
        self._messages.put((self._job, ending))

    def _begin(self) -> None:
        job = self._job
        initial_policy = None if job.init_from is None else policy_file(job.init_from).read_bytes()
        self._call("prepare", replace(job, folder=job.folder.absolute()), initial_policy)
        for piece in read_pieces(job.folder, stamps_of(job.folder)):
            self._call("receive", piece)
        self._known: Stamps = self._call("start")

    def _relay(self) -> Ending:
        """Pass on the job's messages, and return its ending once the whole folder is here."""
        copy_due = time.monotonic() + _SECONDS_BETWEEN_COPIES
        while True:
            for message in self._call("poll", _SECONDS_OF_A_POLL, self.must_stop):
                if isinstance(message, Ending):
                    self._copy()
                    return message
                self._messages.put((self._job, message))
            if (start := time.monotonic()) >= copy_due:
                with suppress(FileNotFoundError):  # The run has removed a checkpoint meanwhile, so it has a newer one.
                    self._copy()
                copy_due = time.monotonic() + max(_SECONDS_BETWEEN_COPIES, 4 * (time.monotonic() - start))

    def _copy(self) -> None:
        now = self._call("offer", self._known)
        pieces: Iterator[Piece] = iter(lambda: self._call("fetch"), None)
        update_copy(self._job.folder, pieces, now, self._known)
        self._known = now

    def _call(self, method: str, *arguments: Any) -> Any:
        return self._ray.get(getattr(self.host, method).remote(*arguments), timeout=self._timeout)
