"""`relive train cartpole-dqn` and `relive eval` as a user types them, beside Stable-Baselines3's zoo run."""

import json
import subprocess
import sys
import tempfile
import time

from benchmarks.peers.zoo import CARTPOLE_DQN
from benchmarks.processes import in_fresh_process
from benchmarks.report import Result, speedup
from benchmarks.training.same_settings import train

SEEDS = range(5)


def run() -> list[Result]:
    _train_and_score("debug", 100)  # Fills the kernel cache on disk.
    seconds, scores = zip(*(_train_and_score("cartpole-dqn", seed) for seed in SEEDS), strict=True)
    zoo = in_fresh_process(train, "Stable-Baselines3", CARTPOLE_DQN, 0)["seconds"]
    return [
        Result(
            workload="cartpole-dqn, worst of 5 seeds",
            ours=min(scores),
            unit="return",
            measure="over 100 fresh episodes",
            value=min(scores),
            direction=">=",
            bar=475,
        ),
        speedup("cartpole-dqn, slowest whole command", max(seconds), {"Stable-Baselines3": zoo}, unit="s", bar=2),
    ]


def _train_and_score(preset: str, seed: int) -> tuple[float, float]:
    def relive(*arguments: str) -> bytes:
        return subprocess.run([sys.executable, "-m", "relive", *arguments], check=True, stdout=subprocess.PIPE).stdout

    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        relive("train", preset, "--seed", str(seed), "--run-dir", folder)
        seconds = time.perf_counter() - start
        return seconds, json.loads(relive("eval", folder, "--episodes", "100", "--json"))["mean_return"]
