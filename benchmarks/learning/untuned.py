"""`relive train --env ID --minutes M` and nothing else, scored over 100 fresh episodes.

A name that ends in `.sb3` gives Stable-Baselines3's default PPO the same seconds instead. The ids of MiniGrid and
POPGym need `pip install minigrid popgym`. Records go to benchmarks/results/untuned/.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks.learning.presets import run_tasks

RECORDS = Path(__file__).parents[1] / "results" / "untuned"
EPISODES = 100
_SB3 = ".sb3"
_HERE = Path(__file__).parent


class Task(NamedTuple):
    env: str
    minutes: float
    reward_scale: float = 1.0


TASKS = {
    "cartpole": Task("CartPole-v1", 0.5),
    "acrobot": Task("Acrobot-v1", 0.5),
    "pendulum": Task("Pendulum-v1", 0.5),
    "mountaincar": Task("MountainCar-v0", 2),
    "mountaincar-continuous": Task("MountainCarContinuous-v0", 2),
    "lunarlander": Task("LunarLander-v3", 2),
    "taxi": Task("Taxi", 2),
    "breakout": Task("MinAtar/Breakout-v1", 2),
    "snake": Task(f"{_HERE}/hobby_snake.py:Snake", 2),
    "doorkey": Task("MiniGrid-DoorKey-5x5-v0", 2),
    "repeat-previous": Task("popgym-RepeatPreviousEasy-v0", 2),
    "bipedal": Task("BipedalWalker-v3", 10),
    "hopper": Task("Hopper-v5", 10),
    "halfcheetah": Task("HalfCheetah-v5", 10),
    "cartpole-large": Task(f"{_HERE}/rescaled.py:large_cartpole", 0.5, 1e3),
    "cartpole-small": Task(f"{_HERE}/rescaled.py:small_cartpole", 0.5, 1e-3),
    "pendulum-large": Task(f"{_HERE}/rescaled.py:large_pendulum", 0.5, 1e3),
    "pendulum-small": Task(f"{_HERE}/rescaled.py:small_pendulum", 0.5, 1e-3),
}


def learn(name: str, seed: int, overrides: Mapping[str, Any]) -> dict[str, Any]:
    from relive.core.cores import usable_cores

    task = TASKS[name.removesuffix(_SB3)]
    record = _with_sb3(task, seed) if name.endswith(_SB3) else _with_relive(task, seed, overrides)
    return record | {"score": round(record["score"] / task.reward_scale, 3), "cores": usable_cores()}


def _with_relive(task: Task, seed: int, overrides: Mapping[str, Any]) -> dict[str, Any]:
    from relive import load_config
    from relive.train.evaluation.stored_run import evaluate_run

    with tempfile.TemporaryDirectory() as folder:
        flags = ["--env", task.env, "--minutes", str(task.minutes), "--seed", str(seed), "--run-dir", folder]
        flags += [part for key, value in overrides.items() for part in ("--set", f"{key}={json.dumps(value)}")]
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "relive", "train", *flags], check=True, stdout=sys.stderr)
        seconds = time.perf_counter() - start
        last = json.loads(Path(folder, "metrics.jsonl").read_text().splitlines()[-1])
        score = evaluate_run(folder, episodes=EPISODES, seed=seed, trust=True).mean_return
        agent = load_config(Path(folder, "config.yaml")).agent.name
    return {"score": score, "agent": agent, "env_steps": last["env_steps"], "seconds": round(seconds, 1)}


def _with_sb3(task: Task, seed: int) -> dict[str, Any]:
    """The better of its greedy and its sampled policy counts, as for ours."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

    torch.set_num_threads(1)
    model = PPO("MlpPolicy", _flat_env(task.env), seed=seed)
    deadline = time.perf_counter() + 60 * task.minutes
    model.learn(10**9, callback=lambda *_: time.perf_counter() < deadline)
    envs = VecMonitor(DummyVecEnv([lambda: gym.wrappers.TimeLimit(_flat_env(task.env), 5_000)] * 20))
    envs.seed(1_000 + seed)
    scores = [evaluate_policy(model, envs, EPISODES, deterministic=greedy)[0] for greedy in (True, False)]
    return {"score": float(np.max(scores)), "agent": "ppo", "env_steps": model.num_timesteps}


def _flat_env(env_id: str) -> gym.Env:
    from relive.envs.making.lookup import find_env

    found = find_env(env_id)
    env = found() if callable(found) else gym.make(found)
    if isinstance(env.observation_space, gym.spaces.Dict):  # Stable-Baselines3 cannot read MiniGrid's text.
        env = gym.wrappers.FilterObservation(env, ["image", "direction"])
    return gym.wrappers.FlattenObservation(env)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning.untuned", description=__doc__)
    names = [*TASKS, *(name + _SB3 for name, task in TASKS.items() if task.reward_scale == 1)]
    run_tasks(parser, names, RECORDS, learn, lambda name, record: json.dumps(record))


if __name__ == "__main__":
    main()
