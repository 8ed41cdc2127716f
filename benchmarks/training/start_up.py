"""How long a new process keeps its user waiting."""

import statistics
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

from benchmarks.report import Result, at_most

RUNS = 7

FIRST_SAMPLE = """
import os

import numpy as np

from relive.replay import PrioritizedReplayBuffer

buffer = PrioritizedReplayBuffer(2**20, n_step=5, seed=0)
obs, no = np.zeros((16, 32), np.float32), np.zeros(16, bool)
buffer.add(obs, np.zeros(16, np.int64), np.ones(16, np.float32), obs + 1, no, no)
assert buffer.sample(256).obs.shape == (256, 32)
os._exit(0)  # The wait ends with the batch, not with the interpreter's shutdown.
"""


def run() -> list[Result]:
    relive = Path(sysconfig.get_path("scripts"), "relive")
    return [
        _wait("relive --help", [str(relive), "--help"], bar=0.5),
        _wait("first sample, warm kernel cache", [sys.executable, "-c", FIRST_SAMPLE], bar=1.5),
    ]


def _wait(workload: str, command: list[str], bar: float) -> Result:
    _seconds(command)  # Fills the kernel, bytecode and file caches.
    median = statistics.median(_seconds(command) for _ in range(RUNS))
    return at_most(workload, median, unit="s", bar=bar, strict=True)


def _seconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start
