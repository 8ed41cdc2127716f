"""Kills a study 10 times at random moments, and resumes it each time by the command that began it."""

import csv
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.checks import require
from benchmarks.report import Result, at_most

KILLS, TRIALS, STEPS, INTERVAL = 10, 30, 1_200, 100
_SETTINGS = {"train.total_timesteps": STEPS, "train.log_interval": INTERVAL, "train.checkpoint_interval": 2 * INTERVAL}


def run() -> list[Result]:
    rng, children, output = np.random.default_rng(0), [], ""
    finished: dict[Path, bytes] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "study")
        for kill in range(KILLS):
            with _start(folder) as process:
                for start in ["Study folder", *["trial "] * rng.integers(3)]:
                    while (line := process.stdout.readline()) and not line.startswith(start):
                        pass
                    output += line
                time.sleep(rng.uniform(0, 1.5))
                require(process.poll() is None, "the study to go on until it is killed")
                own = psutil.Process(process.pid).children(recursive=True)
                # Every other time its runs die with it, as in a power cut.
                for victim in [process, *own * (kill % 2)]:
                    with suppress(psutil.NoSuchProcess):
                        victim.kill()
                children += own
                output += process.stdout.read()
            runs = (file.with_name("metrics.jsonl") for file in folder.glob("*/*/score.json"))
            finished = {file: file.read_bytes() for file in runs} | finished
        with _start(folder) as process:
            output += process.communicate()[0]
        require(process.returncode == 0 and (folder / "best.yaml").is_file(), "the last resume to finish")
        require(len(finished) > 3, "some trials to finish before a kill")
        with (folder / "trials.csv").open(encoding="utf-8") as file:
            states = {row["trial"]: row["state"] for row in csv.DictReader(file)}
        faults = sum(file.read_bytes() != content for file, content in finished.items())
        faults += sum(count > 1 for count in Counter(re.findall(r"^trial [^:]+(?=:)", output, re.MULTILINE)).values())
        faults += sum(
            states.get(number) != "finished" for number in re.findall(r"^trial (\d+): [-\d]", output, re.MULTILINE)
        )
        faults += abs(len(states) - TRIALS) + sum(state not in ("finished", "pruned") for state in states.values())
        for file in folder.glob("*/*/score.json"):
            steps = [json.loads(line)["env_steps"] for line in file.with_name("metrics.jsonl").read_text().splitlines()]
            faults += steps != sorted(set(steps)) or steps[-1] != STEPS
    orphans = [child for child in psutil.wait_procs(children, 5)[1] if child.status() != psutil.STATUS_ZOMBIE]
    workload = f"{KILLS} SIGKILLs of a study of {TRIALS} trials, {len(finished)} runs finished before a kill"
    return [
        at_most(workload, faults, unit="trials lost or run twice", bar=0),
        at_most(f"{KILLS} SIGKILLs, {len(children)} child processes", len(orphans), unit="orphans", bar=0),
    ]


def _start(folder: Path) -> subprocess.Popen:
    flags = [
        "--resume",
        "--run-dir",
        folder,
        f"--trials={TRIALS}",
        *(f"--set={key}={value}" for key, value in _SETTINGS.items()),
    ]
    return subprocess.Popen(
        [sys.executable, "-m", "relive", "tune", "debug", *flags], stdout=subprocess.PIPE, text=True
    )
