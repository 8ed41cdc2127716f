"""Where a run's time goes."""

import time
from contextlib import suppress

import psutil

from relive.core.jit import compiling, running_time

PARTS = ("env", "act", "replay", "learn", "eval", "save")


class Clock:
    """Seconds by part, summed over all sittings of a run."""

    def __init__(self, saved: dict[str, float] | None = None) -> None:
        self.seconds = dict.fromkeys((*PARTS, "total", "cpu"), 0.0) | (saved or {})
        self.find_workers()
        self._wall = running_time()
        self._replay = 0.0

    def find_workers(self) -> None:
        """Count the CPU time of the processes that are running now."""
        self._workers = psutil.Process().children(recursive=True)
        self._cpu = self._cpu_seconds()

    def report(self, new_steps: int, replay_seconds: float) -> dict[str, float]:
        """`replay_seconds` is the agent's running count of what it has so far reported as learning."""
        wall, cpu, seconds = running_time(), self._cpu_seconds(), self.seconds
        elapsed, replay = wall - self._wall, replay_seconds - self._replay
        seconds["total"] += elapsed
        seconds["cpu"] += max(0.0, cpu - self._cpu)
        seconds["replay"] += replay
        seconds["learn"] -= replay
        self._wall, self._cpu, self._replay = wall, cpu, replay_seconds
        return {f"time/{part}": seconds[part] for part in (*PARTS, "total")} | {
            "time/steps_per_second": new_steps / max(elapsed, 1e-9),
            "time/cpu_cores": seconds["cpu"] / seconds["total"],
        }

    def _cpu_seconds(self) -> float:
        total = time.process_time()
        for process in self._workers:
            with suppress(psutil.Error):
                total += sum(process.cpu_times()[:2])
        return total - compiling.cpu_seconds
