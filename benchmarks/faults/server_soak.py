"""Ten minutes of `rowdy_games`, with every stored step checked against what the games were told."""

import os
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

from benchmarks.checks import require
from benchmarks.faults.rowdy_games import OBS_SIZE, run_riot
from benchmarks.processes import in_fresh_process
from benchmarks.report import Result, at_least, at_most
from relive import Trainer

SECONDS, CAPACITY = float(os.environ.get("BENCHMARK_SECONDS", 600)), 100_000
_SPACES = {"observation_space": {"type": "box", "shape": [OBS_SIZE]}, "action_space": {"type": "discrete", "n": 4}}
_CONFIG = {
    "server": _SPACES | {"port": 0},
    "agent": {"name": "dqn", "hidden": [32], "gamma": 0.5, "normalize_observations": True},
    "replay": {"capacity": CAPACITY, "n_step": 3},
    "train": {"total_timesteps": 10**9, "update_frequency": 32, "log_interval": 10_000, "checkpoint_seconds": 30},
}


def run() -> list[Result]:
    stored, memory, mixed, checked = Counter(), [], 0, 0
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        trainer = Trainer(_CONFIG, folder)
        buffer = trainer.agent.buffer

        def audit() -> None:
            nonlocal mixed, checked
            require(buffer.added - checked <= CAPACITY, "every step to be seen before it is evicted")
            rows, checked = buffer.get(np.arange(checked, buffer.added)), buffer.added
            life, span = rows.obs[:, 0], rows.next_obs[:, 1] - rows.obs[:, 1]
            is_sound = (rows.next_obs[:, 0] == life) & (rows.reward == life % 10 * (2 - 2 * 0.5**span))
            mixed += np.count_nonzero(~is_sound | (span < 1) | (span > 3))
            stored.update(life.astype(int).tolist())

        riot = pool.submit(in_fresh_process, run_riot, trainer.source.port, SECONDS)
        riot.add_done_callback(lambda _: trainer.mailbox.post("quit", None, lambda _: None))
        for report in trainer.steps():
            audit()
            if report.env_steps > 2 * CAPACITY:
                memory.append(psutil.Process().memory_info().rss / 2**20)
        audit()
    # A game may be killed after its frame has arrived, and before it reads the reply.
    surplus = np.array([stored[life] - steps for life, steps in enumerate(riot.result())])
    refusals, quarter = report.metrics["server/refusals"], len(memory) // 4
    return [
        at_least(f"soak, {len(surplus):,} lives, {refusals:,} refusals", checked, unit="steps"),
        at_most("soak", np.count_nonzero((surplus < 0) | (surplus > 1)), unit="lives with a wrong count", bar=0),
        at_most("soak", mixed, unit="mixed steps", bar=0),
        at_most(
            f"soak, from {np.median(memory[:quarter]):.0f} MiB with a full buffer",
            100 * (np.median(memory[-quarter:]) / np.median(memory[:quarter]) - 1),
            unit="% more memory",
            bar=2,
        ),
    ]
