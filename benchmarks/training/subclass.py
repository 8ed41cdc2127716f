"""What it costs to change an algorithm: a `DQN` subclass whose `td_target` runs in torch, against the stock agent."""

import statistics
import tempfile
import time

from torch import Tensor

from benchmarks.checks import require
from benchmarks.report import Result
from relive import Trainer
from relive.agents import DQN, register_agent
from relive.replay import TransitionBatch

STEPS = 20_000
SEEDS = range(5)


@register_agent("torch_target")
class TorchTarget(DQN):
    """Computes the stock target in torch, so that both sides learn the same."""

    calls = 0

    def td_target(self, batch: TransitionBatch) -> Tensor:
        self.calls += 1
        return super().td_target(batch)


def run() -> list[Result]:
    seconds: dict[str, list[float]] = {"dqn": [], "torch_target": []}
    for name in seconds:
        _train(name, 0, steps=1_200)  # Loads the kernels.
    for seed in SEEDS:
        for name, times in seconds.items():
            times.append(_train(name, seed, STEPS))
    stock, ours = map(statistics.median, seconds.values())
    figures = {"ours": ours, "peers": {"stock DQN": stock}, "value": ours / stock}
    return [Result(workload="subclass", unit="s", measure="times as long", direction="<=", bar=1.6, **figures)]


def _train(name: str, seed: int, steps: int) -> float:
    config = {
        "env": {"id": "CartPole-v1"},
        "system": {"num_envs": 4},
        "agent": {"name": name, "hidden": [128, 128], "batch_size": 128},
        "train": {"total_timesteps": steps, "seed": seed, "eval_episodes": 0},
    }
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(config, folder)
        start = time.perf_counter()
        trainer.train()
        seconds = time.perf_counter() - start
    agent = trainer.agent
    require(name == "dqn" or agent.calls == agent.updates > 0, "the subclass's target in every update")
    return seconds
