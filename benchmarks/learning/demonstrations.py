"""From recorded play to an agent, with the commands that a user types and no settings.

`snake`: a script is recorded, cloned and fine-tuned. `hopper`: `bc` and `iql` learn from a mix of poor and good play.
Scores are over fresh episodes, of each run's last policy. Records go to benchmarks/results/demonstrations/.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.learning.hobby_snake import Snake
from benchmarks.learning.presets import run_tasks
from benchmarks.learning.snake_script import greedy
from relive.cli.app import app
from relive.replay import load
from relive.replay.storage.export import episodes_of
from relive.runs.folder import RunFolder
from relive.train.evaluation.stored_run import evaluate_run

_HERE = Path(__file__).parent
RECORDS = _HERE.parent / "results" / "demonstrations"
SNAKE, SCRIPT = f"{_HERE}/hobby_snake.py:Snake", f"{_HERE}/snake_script.py:greedy"
SNAKE_STEPS, SNAKE_EPISODES, FINE_TUNING_MINUTES = 10_000, 200, 1
HOPPER = "Hopper-v5"
TEACHER_STEPS, POOR_TEACHER_STEPS, STEPS_OF_A_TEACHER = 60_000, 15_000, 20_000
IQL_UPDATES, HOPPER_EPISODES = 4_000, 20


def relive(*arguments: Any, settings: Mapping[str, Any] | None = None) -> float:
    """Run a command, and return its CPU seconds."""
    settings = {"system.threads": 1, **(settings or {})}
    flags = [part for key, value in settings.items() for part in ("--set", f"{key}={json.dumps(value)}")]
    start = time.process_time()
    with redirect_stdout(sys.stderr):
        app([*map(str, arguments), *flags], standalone_mode=False)
    return round(time.process_time() - start, 1)


def score(run: Path, episodes: int, seed: int) -> float:
    fast = {"train.eval_envs": 20, "env.mode": "sync"}
    result = evaluate_run(run, checkpoint="last", overrides=fast, episodes=episodes, seed=seed, trust=True)
    return round(result.mean_return, 2)


def rows_of(run: Path) -> list[dict[str, float]]:
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def returns_of(file: Path) -> np.ndarray:
    return np.array([episode.rewards.sum() for episode in episodes_of(load(file))], float)


def script_score(seed: int) -> float:
    env, total = Snake(), 0.0
    for episode in range(SNAKE_EPISODES):
        grid, _ = env.reset(seed=SNAKE_EPISODES * seed + episode)
        is_over = False
        while not is_over:
            grid, reward, terminated, truncated, _ = env.step(greedy(grid))
            total += reward
            is_over = terminated or truncated
    return round(total / SNAKE_EPISODES, 2)


def snake(folder: Path, seed: int, overrides: Mapping[str, Any]) -> dict[str, Any]:
    data, clone, tuned = (folder / name for name in ("data.relive", "clone", "tuned"))
    relive("record", "--env", SNAKE, "--script", SCRIPT, "--steps", SNAKE_STEPS, "--seed", seed, "--output", data)
    train = ("train", "--env", SNAKE, "--seed", seed)
    seconds = relive(*train, "--data", data, "--run-dir", clone)
    relive(*train, "--init-from", clone, "--minutes", FINE_TUNING_MINUTES, "--run-dir", tuned, settings=overrides)
    rows = rows_of(tuned)
    return {
        "script": script_score(seed),
        "clone": score(clone, SNAKE_EPISODES, seed),
        "holdout_accuracy": round(rows_of(clone)[-1]["holdout_accuracy"], 3),
        "cloning_seconds": seconds,
        "fine_tuned": score(tuned, SNAKE_EPISODES, seed),
        "evaluations": [round(row["eval/mean_return"], 1) for row in rows if "eval/mean_return" in row],
        # The first episodes to end are the short ones, so only full windows count.
        "lowest_training_return": round(min(row["mean_return"] for row in rows if row["episodes"] >= 100), 2),
        "env_steps": rows[-1]["env_steps"],
    }


@cache
def hopper_data(folder: Path) -> Path:
    """Train one teacher, and record its sampled actions early in the run and at its end."""
    teacher, data = folder / "teacher", folder / "hopper"
    settings = {
        "train.total_timesteps": TEACHER_STEPS,
        "train.checkpoint_interval": POOR_TEACHER_STEPS,
        "train.keep_checkpoints": TEACHER_STEPS // POOR_TEACHER_STEPS,
        "train.eval_episodes": 0,
        "train.save_buffer": False,
    }
    relive("train", "--env", HOPPER, "--agent", "tqc", "--run-dir", teacher, settings=settings)
    checkpoints = RunFolder(teacher).numbered_checkpoints()
    for name, checkpoint in {"poor": min(checkpoints), "good": max(checkpoints)}.items():
        player = ("--policy", teacher, "--checkpoint", checkpoint, "--sample")
        relive("record", *player, "--steps", STEPS_OF_A_TEACHER, "--seed", 0, "--output", data / f"{name}.relive")
    return data


def hopper(folder: Path, data: Path, seed: int, overrides: Mapping[str, Any]) -> dict[str, Any]:
    poor, good = (returns_of(data / f"{name}.relive") for name in ("poor", "good"))
    means = {"poor": poor.mean(), "good": good.mean(), "data": np.append(poor, good).mean()}
    record = {name: round(mean, 1) for name, mean in means.items()}
    # bc stops by itself. Neither sees the env before it is scored.
    for agent, budget in {"bc": {}, "iql": {"offline.updates": IQL_UPDATES}}.items():
        settings = {"train.eval_episodes": 0, **budget, **overrides}
        flags = ("--env", HOPPER, "--agent", agent, "--data", data, "--seed", seed, "--run-dir", folder / agent)
        record[f"{agent}_seconds"] = relive("train", *flags, settings=settings)
        record[agent] = score(folder / agent, HOPPER_EPISODES, seed)
    return record


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning.demonstrations", description=__doc__)
    with tempfile.TemporaryDirectory() as shared:

        def learn(name: str, seed: int, overrides: Mapping[str, Any]) -> dict[str, Any]:
            folder = Path(tempfile.mkdtemp(dir=shared))
            if name == "snake":
                return snake(folder, seed, overrides)
            return hopper(folder, hopper_data(Path(shared)), seed, overrides)

        run_tasks(parser, ("snake", "hopper"), RECORDS, learn, lambda name, record: json.dumps(record))


if __name__ == "__main__":
    main()
