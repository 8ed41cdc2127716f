"""`relive train PRESET` as a user types it: the wall time of the whole command, and what its best policy scores."""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial

from benchmarks.report import Result, at_least
from benchmarks.training.comparing import Run, median_run, runs_by_side
from benchmarks.training.time_to_solve import TASKS


def run() -> list[Result]:
    results = []
    for task in TASKS:
        train_and_score(task.preset, 100, "--set", "train.total_timesteps=3000")  # Fills the kernel cache on disk.
        median = median_run(runs_by_side("commands", {task.preset: partial(train_and_score, task.preset)})[task.preset])
        results.append(at_least(f"relive train {task.preset}", median["seconds"], unit="s"))
        results.append(at_least(f"relive train {task.preset}, that run's best policy", median["return"], unit="return"))
    return results


def train_and_score(preset: str, seed: int, *flags: str) -> Run:
    """Return the seconds of `relive train`, and then `relive eval`'s mean return over 100 fresh episodes."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        _relive("train", preset, "--seed", str(seed), "--run-dir", folder, *flags)
        seconds = time.perf_counter() - start
        summary = json.loads(_relive("eval", folder, "--episodes", "100", "--json"))
    return {"seconds": seconds, "return": summary["mean_return"]}


def _relive(*arguments: str) -> bytes:
    return subprocess.run([sys.executable, "-m", "relive", *arguments], check=True, stdout=subprocess.PIPE).stdout
