"""Whole runs on one core with convolutions, a GRU and LayerNorm, against `agent.fused: false`. Needs MinAtar."""

import statistics
import sys
import tempfile
import time

from benchmarks.report import Result, speedup
from relive import Trainer, load_config

SEEDS = range(3)
RUNS = {
    "DQN on MinAtar": ("MinAtar/Breakout-v1", {"name": "dqn"}, 6_000),
    "PPO with a GRU": ("CartPole-v1", {"name": "ppo", "gru_size": 64}, 16_384),
    "SAC with LayerNorm": ("Pendulum-v1", {"name": "sac", "hidden": [64, 64], "critic_layer_norm": True}, 4_000),
}
"""The env, the agent and the steps. All else is default."""
_STEPS_TO_WARM_UP = 2_048


def run() -> list[Result]:
    results = []
    for name, (env, agent, steps) in RUNS.items():
        cpu_seconds(env, agent, _STEPS_TO_WARM_UP, seed=0, fused=True)  # Compiles or loads the kernels.
        pairs = [[cpu_seconds(env, agent, steps, seed, fused) for fused in (True, False)] for seed in SEEDS]
        print(f"{name}, fused and not, by seed: {pairs}", file=sys.stderr)
        ours, plain = map(statistics.median, zip(*pairs, strict=True))
        results.append(speedup(f"other-layers, {name}", ours, {"PyTorch": plain}, unit="s", bar=2.5))
    return results


def cpu_seconds(env: str, agent: dict[str, object], steps: int, seed: int, fused: bool) -> float:
    config = {
        "env": {"id": env},
        "agent": agent | {"fused": fused},
        "system": {"threads": 1},
        "train": {"total_timesteps": steps, "seed": seed},
    }
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(load_config(config), folder)
        start = time.process_time()
        trainer.train()
        return time.process_time() - start
