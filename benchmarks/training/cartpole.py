"""`relive train cartpole-dqn` and `relive eval` as a user types them, beside Stable-Baselines3's zoo run."""

from benchmarks.peers.zoo import CARTPOLE_DQN
from benchmarks.processes import in_fresh_process
from benchmarks.report import Result, speedup
from benchmarks.training.commands import train_and_score
from benchmarks.training.same_settings import train

SEEDS = range(5)


def run() -> list[Result]:
    train_and_score("debug", 100)  # Fills the kernel cache on disk.
    runs = [train_and_score("cartpole-dqn", seed) for seed in SEEDS]
    seconds = [each["seconds"] for each in runs]
    scores = [each["return"] for each in runs]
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
