"""Train each preset on seeds that it was not tuned on, and score its best policy on fresh episodes.

Records go to benchmarks/results/learning/. `python -m benchmarks.learning.report` turns them into the docs' table.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

RECORDS = Path(__file__).parents[1] / "results" / "learning"
SEEDS = (0, 1, 2)
"""The presets were tuned on seeds from 100 up."""
_NO_PRIORITIES, _ONE_STEP = {"replay.buffer_name": "ReplayBuffer"}, {"replay.n_step": 1}


@dataclass(frozen=True)
class Task:
    preset: str
    overrides: Mapping[str, Any] = field(default_factory=dict)
    measure: str = "mean_return"
    episodes: int = 100


TASKS = {
    "cartpole-dqn": Task("cartpole-dqn"),
    "cartpole-reinforce": Task("cartpole-reinforce"),
    "cartpole-ppo": Task("cartpole-ppo"),
    "acrobot-dqn": Task("acrobot-dqn"),
    "mountaincar-dqn": Task("mountaincar-dqn"),
    "lunarlander-dqn": Task("lunarlander-dqn"),
    "lunarlander-dqn-no-per": Task("lunarlander-dqn", _NO_PRIORITIES),
    "lunarlander-dqn-one-step": Task("lunarlander-dqn", _ONE_STEP),
    "lunarlander-dqn-neither": Task("lunarlander-dqn", _NO_PRIORITIES | _ONE_STEP),
    "lunarlander-ppo": Task("lunarlander-ppo"),
    "pendulum-sac": Task("pendulum-sac", episodes=1_000),
    "pendulum-v-belief": Task("pendulum-v-belief", episodes=1_000),
    "pendulum-v-memoryless": Task("pendulum-v-belief", {"agent.name": "sac", "agent.batch_size": 256}, episodes=1_000),
    "hybrid-dqn": Task("hybrid-dqn", measure="share_of_best"),
    "gridroom-allo": Task("gridroom-allo", measure="cosine_similarity", episodes=1),
    "pointmaze-contrastive": Task("pointmaze-contrastive", measure="is_success"),
    "pointmaze-her": Task("pointmaze-her", measure="is_success"),
}


def learn(name: str, seed: int, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the score, the seconds of training and the curve of the run's own evaluations."""
    from relive import Trainer, load_config
    from relive.train.evaluation.stored_run import evaluate_run

    task = TASKS[name]
    config = load_config(task.preset, {**task.overrides, "train.seed": seed, "system.threads": 1, **overrides})
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        rows = [report.metrics for report in Trainer(config, folder).steps()]
        seconds = time.perf_counter() - start
        summary = evaluate_run(folder, episodes=task.episodes, seed=seed).summary()
    evaluations = [
        {key.removeprefix("eval/"): value for key, value in row.items() if key.startswith(("eval/", "env_steps"))}
        for row in rows
        if "eval/mean_return" in row
    ]
    if task.measure == "share_of_best":
        random_return, best_return = _turret_range()
        for row in (summary, *evaluations):
            row[task.measure] = (row["mean_return"] - random_return) / (best_return - random_return)
    return {
        "score": round(summary[task.measure], 4),
        "env_steps": rows[-1]["env_steps"],
        "seconds": round(seconds, 1),
        "curve": [[row["env_steps"], round(row[task.measure], 3)] for row in evaluations],
    }


def _turret_range() -> tuple[float, float]:
    """Return the mean return of random play over 10,000 episodes, and the best possible."""
    from relive import create_env

    envs = create_env("relive/Turret-v0", 10_000, mode="native", seed=0)
    envs.reset()
    steps = envs.spec.max_episode_steps
    return float(sum(envs.step(envs.action_space.sample())[1].mean() for _ in range(steps))), steps


def run_tasks(
    parser: argparse.ArgumentParser, names: Collection[str], records: Path, train: Callable, describe: Callable
) -> None:
    """Take names and seeds from the command line, and record each `train(name, seed, overrides)`."""
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(names)} (default: all)")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--set", type=json.loads, default={}, metavar="JSON", help="overrides; nothing is recorded")
    parser.add_argument("--records", type=Path, default=records, metavar="DIR")
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in names:
            parser.error(f"unknown task {name!r}; choose from {', '.join(names)}")
    for name in arguments.names or names:
        for seed in arguments.seeds:
            record = train(name, seed, arguments.set)
            print(f"{name}, seed {seed}: {describe(name, record)}", flush=True)
            if not arguments.set:
                arguments.records.mkdir(parents=True, exist_ok=True)
                (arguments.records / f"{name}.{seed}.json").write_text(json.dumps(record) + "\n")


def _describe(name: str, record: Mapping[str, Any]) -> str:
    curve = " ".join(f"{score:.3g}" for _, score in record["curve"])
    return f"{record['score']} in {record['seconds']} s ({curve})"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning", description=__doc__)
    run_tasks(parser, TASKS, RECORDS, learn, _describe)
