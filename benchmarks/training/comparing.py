"""Runs each side of a comparison on several seeds, and reports whole runs, never a mix of their figures."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence

from benchmarks.processes import in_fresh_process

SEEDS = range(int(os.environ.get("BENCHMARK_SEEDS", 3)))

Run = dict[str, float]
"""What one run measured. It always has `seconds`."""


def runs_by_side(name: str, sides: Mapping[str, Callable[[int], Run]]) -> dict[str, list[Run]]:
    """Call each side with each seed, in a process of its own. The sides take turns, so that all meet the same noise."""
    runs: dict[str, list[Run]] = {side: [] for side in sides}
    for seed in SEEDS:
        for side, train in sides.items():
            runs[side].append(in_fresh_process(train, seed))
            print(f"{name}, {side}, seed {seed}: {runs[side][-1]}", file=sys.stderr)
    return runs


def median_run(runs: Sequence[Run]) -> Run:
    """Return the run with the median time; of an even number, the slower of the middle two."""
    return sorted(runs, key=lambda run: run["seconds"])[len(runs) // 2]


def use_cores(count: int) -> None:
    """Confine this process. Call it before torch, JAX or Numba is imported, since they size their thread pools then."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-count:])
