"""`relive tune` for ten minutes from a poor config, and then its best.yaml on seeds that the study never used.

Records go to benchmarks/results/tuning/. `--seeds` are those of the studies.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.learning.presets import run_tasks

RECORDS = Path(__file__).parents[1] / "results" / "tuning"
MINUTES, EPISODES = 10, 100
FRESH_SEEDS = (11, 12, 13)
TASKS = {
    "lunarlander": {"env": "LunarLander-v3", "agent": {"name": "ppo", "learning_rate": 1e-5, "hidden": [4]}},
    "pendulum": {"env": "Pendulum-v1", "agent": {"name": "sac", "learning_rate": 0.1, "hidden": [4]}},
    "acrobot": {
        "env": "Acrobot-v1",
        "agent": {"name": "dqn", "learning_rate": 1e-6, "hidden": [4]},
        "train": {"total_timesteps": 100_000},
    },
}


def learn(name: str, seed: int, overrides: Mapping[str, Any]) -> dict[str, Any]:
    from relive.train.evaluation.stored_run import evaluate_run

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "poor.json").write_text(json.dumps(TASKS[name]))
        changes = [f"--set={key}={json.dumps(value)}" for key, value in overrides.items()]
        start = time.perf_counter()
        _relive(folder, "tune", "poor.json", "--minutes", MINUTES, "--seed", seed, "--run-dir", "study", *changes)
        seconds = time.perf_counter() - start
        with (folder / "study/trials.csv").open(encoding="utf-8") as file:
            trials = list(csv.DictReader(file))
        _relive(folder, "train", "study/best.yaml", "--seeds", *FRESH_SEEDS, "--run-dir", "fresh")
        runs = {each: folder / f"fresh/seed-{each}" for each in FRESH_SEEDS}
        scores = [evaluate_run(run, episodes=EPISODES, seed=each).mean_return for each, run in runs.items()]
        notes = [line for line in (folder / "study/best.yaml").read_text("utf-8").splitlines() if line.startswith("#")]
    return {
        "seconds": round(seconds),
        "trials": len(trials),
        "given": round(float(trials[0]["score"] or "nan"), 1),
        "second": round(float(trials[1]["score"] or "nan"), 1),
        "scores": [round(score, 1) for score in scores],
        "study": [note.lstrip("# ") for note in notes],
    }


def _relive(folder: Path, *arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "relive", *map(str, arguments)], cwd=folder, check=True, stdout=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning.tuning", description=__doc__)
    run_tasks(parser, TASKS, RECORDS, learn, lambda name, record: json.dumps(record))


if __name__ == "__main__":
    main()
