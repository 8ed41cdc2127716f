"""Kills a run with workers 50 times at random moments, resuming it each time."""

import json
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil

from benchmarks.checks import require
from benchmarks.report import Result, at_most

KILLS, INTERVAL = 50, 100
_SETTINGS = {"env.mode": "async", "train.checkpoint_interval": INTERVAL, "train.log_interval": INTERVAL}


def run() -> list[Result]:
    rng, workers = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        metrics = Path(folder, "metrics.jsonl")
        for _ in range(KILLS):
            with _start(folder, 10**9) as process:
                process.stdout.readline()
                time.sleep(rng.uniform(0, 1.2))
                require(process.poll() is None, "the run to go on until it is killed")
                workers += psutil.Process(process.pid).children(recursive=True)
                process.kill()
        total = (len(metrics.read_text().splitlines()) + 10) * INTERVAL
        with _start(folder, total) as process:
            process.communicate()
        require(process.returncode == 0, "the last resume to finish")
        steps = [0, *(json.loads(line)["env_steps"] for line in metrics.read_text().splitlines())]
    faults = sum(after - before != INTERVAL for before, after in pairwise(steps)) + (steps[-1] != total)
    orphans = [worker for worker in psutil.wait_procs(workers, 5)[1] if worker.status() != psutil.STATUS_ZOMBIE]
    return [
        at_most(f"{KILLS} SIGKILLs of a run of {total:,} steps", faults, unit="rows lost or repeated", bar=0),
        at_most(f"{KILLS} SIGKILLs, {len(workers)} child processes", len(orphans), unit="orphans", bar=0),
    ]


def _start(folder: str, total: int) -> subprocess.Popen:
    settings = [f"--set={key}={value}" for key, value in (_SETTINGS | {"train.total_timesteps": total}).items()]
    command = [sys.executable, "-m", "relive", "train", "debug", "--resume", "--run-dir", folder, *settings]
    return subprocess.Popen(command, stdout=subprocess.PIPE)
