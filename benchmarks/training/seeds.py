"""Two seeds side by side against one after the other, as whole commands with their reports."""

import subprocess
import sys
import tempfile
import time
from statistics import median

from benchmarks.report import Result, speedup

PRESETS = ("cartpole-dqn", "acrobot-dqn")
ROUNDS = 3


def run() -> list[Result]:
    results = []
    for preset in PRESETS:
        _seconds(preset, "--set", "train.total_timesteps=3000")  # Fills the kernel cache.
        rounds = [(_seconds(preset), _seconds(preset, "--jobs", "1")) for _ in range(ROUNDS)]
        beside, after = map(median, zip(*rounds, strict=True))
        results.append(speedup(f"{preset}, seeds 0 and 1", beside, {"--jobs 1": after}, unit="s", bar=1.7))
    return results


def _seconds(preset: str, *flags: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "relive", "train", preset, "--seeds", "0", "1", "--run-dir", folder, *flags]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start
