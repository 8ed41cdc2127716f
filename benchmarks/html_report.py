"""The time and size of `relive report`'s page for long or many runs: `python -m benchmarks.html_report`."""

import json
import tempfile
import time
from pathlib import Path

import numpy as np

from relive.runs.report import write_report

METRICS = ["mean_return", "eval/mean_return", "time/total", *(f"info/{number}" for number in range(27))]
CASES = ((1, 1, 100), (1, 1, 100_000), (20, 5, 1_000))
"""Groups, seeds in each, and rows in each run."""


def write_runs(folder: Path, groups: int, seeds: int, rows: int) -> None:
    """Write run folders whose metrics are random walks."""
    rng = np.random.default_rng(0)
    for group, seed in np.ndindex(groups, seeds):
        run = folder / f"{group}/seed-{seed}"
        run.mkdir(parents=True)
        config = {"env": {"id": "Game-v0"}, "agent": {"batch_size": 8 * (group + 1)}, "train": {"seed": seed}}
        (run / "config.yaml").write_text(json.dumps(config))
        walks = rng.normal(size=(rows, len(METRICS))).cumsum(0)
        with (run / "metrics.jsonl").open("w") as file:
            for row, values in enumerate(walks.tolist()):
                metrics = dict(zip(METRICS, values, strict=True)) | {"env_steps": 1_000 * row, "time/total": row / 7}
                print(json.dumps(metrics), file=file)


def main() -> None:
    for groups, seeds, rows in CASES:
        with tempfile.TemporaryDirectory() as folder:
            write_runs(Path(folder), groups, seeds, rows)
            start = time.process_time()
            size = write_report([folder]).stat().st_size
            seconds = time.process_time() - start
        print(f"{groups} × {seeds} runs of {rows:,} rows: {seconds:.1f} CPU-seconds, {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
