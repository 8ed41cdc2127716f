"""Sends one SIGTERM or SIGHUP to each of 200 runs, at a random moment, and counts those that save."""

import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.checks import require
from benchmarks.report import Result, at_least
from relive.cli import main
from relive.runs.folder import RunFolder

RUNS = 200
_LONGEST_WAIT_SECONDS = 0.15
# Reports every 2 steps make the run pass between the trainer and the caller's loop as often as it can.
_SETTINGS = {"train.log_interval": 2, "train.eval_interval": 100, "agent.learning_starts": 10, "env.mode": "sync"}


def run() -> list[Result]:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        # The runs are forked from this process, so that none has to import or compile anything.
        with suppress(SystemExit):
            _train(Path(folder, "warm-up"), 200)
        saved = sum(
            _saves(Path(folder, str(number)), (signal.SIGTERM, signal.SIGHUP)[number % 2], wait)
            for number, wait in enumerate(rng.uniform(0, _LONGEST_WAIT_SECONDS, RUNS))
        )
    return [at_least(f"{RUNS} SIGTERMs and SIGHUPs, log_interval 2", saved, unit="checkpoints", bar=RUNS)]


def _saves(run_dir: Path, number: int, wait: float) -> bool:
    """Return whether the run exits with 1, and leaves a checkpoint that is no older than its last report."""
    folder = RunFolder(run_dir)
    process = multiprocessing.get_context("fork").Process(target=_train_silently, args=(run_dir,))
    process.start()
    while not (folder.metrics_file.exists() and folder.metrics_file.stat().st_size):
        require(process.is_alive(), "the run to start")
        time.sleep(0.005)
    time.sleep(wait)
    os.kill(process.pid, number)
    process.join(60)
    process.kill()
    last_report = json.loads(folder.metrics_file.read_text().splitlines()[-1])["env_steps"]
    return process.exitcode == 1 and max(folder.numbered_checkpoints(), default=0) >= last_report


def _train_silently(run_dir: Path) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The benchmark itself may run under `nohup`.
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    _train(run_dir, 10**9)


def _train(run_dir: Path, total: int) -> None:
    settings = [f"--set={key}={value}" for key, value in (_SETTINGS | {"train.total_timesteps": total}).items()]
    sys.argv = ["relive", "train", "debug", "--run-dir", str(run_dir), *settings]
    main()
