"""The tests' stand-in for a Godot game, with 8 agents and mixed heads: speed beside `godot-rl`, and learning.

The peer installs with `pip install --no-deps godot-rl==0.8.2`, since it pins older versions of its dependencies.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import psutil

from benchmarks.report import Result, at_least, at_most, ratio
from tests.godot import stand_in

SEEDS = (0, 1, 2)
AGENTS = 8
WARM_UP_STEPS, TIMED_STEPS = 2_048, 12_288
EPISODES = 100


class Settings(NamedTuple):
    rollout: int
    batch_size: int
    epochs: int


SETTINGS = {"godot-rl's defaults": Settings(32 * AGENTS, 64, 10), "larger batches": Settings(2_048, 256, 10)}


def run() -> list[Result]:
    return speed() + learning()


def speed() -> list[Result]:
    results = []
    for name, settings in SETTINGS.items():
        rates = [[train(settings, seed) for train in (_ours, _theirs)] for seed in SEEDS]
        ours, theirs = map(median, zip(*rates, strict=True))
        results.append(ratio(f"Godot, {name}", ours, ("godot-rl with SB3", theirs), unit="steps/s", bar=3))
    return results


def learning() -> list[Result]:
    """Train for a minute with no settings, export, and play the file as the plugin would."""
    relive = sys.executable, "-m", "relive"
    results = []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as folder, _game(seed) as (port, _):
            run_dir, file = Path(folder, "run"), Path(folder, "policy.onnx")
            flags = f"--env godot --minutes 1 --seed {seed} --set env.kwargs.port={port}".split()
            subprocess.run([*relive, "train", *flags, "--run-dir", run_dir], check=True, stdout=sys.stderr)
            last = json.loads((run_dir / "metrics.jsonl").read_text().splitlines()[-1])
            score, difference = _play_export(run_dir, file)
        workload = f"Godot, 1 minute, seed {seed}"
        results += [
            at_least(workload, last["env_steps"], unit="steps"),
            at_least(workload, last["random_return"], unit="return of random play"),
            at_least(workload, last["mean_return"], unit="return in training"),
            ratio(workload, score, ("a script", _mean_return(_scripted)), unit="return of the export", bar=0.5),
            at_most(workload, difference, unit="largest difference in an action", bar=1e-3),
        ]
    return results


@contextmanager
def _game(seed: int) -> Iterator[tuple[int, Callable[[], float]]]:
    """Yield its port and a clock. Game and trainer take turns, so their CPU seconds add up to the time taken."""
    port = stand_in.free_port()
    with psutil.Popen([sys.executable, stand_in.__file__, f"--port={port}", f"--env_seed={seed}"]) as game:
        try:
            yield port, lambda: time.process_time() + sum(game.cpu_times()[:2])
        finally:
            game.kill()


def _ours(settings: Settings, seed: int) -> float:
    from relive import Trainer

    agent = {"name": "ppo", "hidden": [64, 64], "batch_size": settings.batch_size, "epochs": settings.epochs}
    agent |= {"learning_rate": 3e-4, "entropy_weight": 1e-4, "normalize_observations": False}
    train = {"update_frequency": settings.rollout, "log_interval": WARM_UP_STEPS, "seed": seed}
    with tempfile.TemporaryDirectory() as folder, _game(seed) as (port, clock):
        env = {"id": "godot", "kwargs": {"port": port}}
        marks = {}
        with Trainer({"env": env, "agent": agent, "train": train, "system": {"threads": 1}}, folder) as trainer:
            for report in trainer.steps():
                marks[report.env_steps] = clock()
                if report.env_steps >= WARM_UP_STEPS + TIMED_STEPS:
                    break
    return TIMED_STEPS / (marks[WARM_UP_STEPS + TIMED_STEPS] - marks[WARM_UP_STEPS])


def _theirs(settings: Settings, seed: int) -> float:
    import torch
    from godot_rl.wrappers.stable_baselines_wrapper import StableBaselinesGodotEnv
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecMonitor

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    with _game(seed) as (port, clock), redirect_stdout(sys.stderr):
        env = VecMonitor(StableBaselinesGodotEnv(port=port))
        sizes = {"n_steps": settings.rollout // AGENTS, "batch_size": settings.batch_size, "n_epochs": settings.epochs}
        model = PPO("MultiInputPolicy", env, ent_coef=1e-4, device="cpu", **sizes).learn(WARM_UP_STEPS)
        start = clock()
        model.learn(TIMED_STEPS, reset_num_timesteps=False)
        seconds = clock() - start
        env.close()
    return TIMED_STEPS / seconds


def _play_export(run_dir: Path, file: Path) -> tuple[float, float]:
    """Export the run. Return the file's mean return, and how far its actions ever are from the policy's."""
    import onnxruntime

    from relive import load_policy
    from relive.integrations.onnx import export_godot

    policy = load_policy(run_dir)
    export_godot(policy, file)
    session = onnxruntime.InferenceSession(file)
    differences = []

    def act(agent: stand_in.Collector) -> dict[str, Any]:
        obs = np.float32([agent.observe()["obs"]])
        output, _ = session.run(["output", "state_outs"], {"obs": obs, "state_ins": np.float32([1])})
        action = stand_in.actions_from_output(output[0], agent.action_space())
        differences.extend(np.abs(own[0] - action[head]).max() for head, own in policy.act(obs).items())
        return action

    return _mean_return(act), float(max(differences))


def _scripted(agent: stand_in.Collector) -> dict[str, Any]:
    """Walk straight to the coin, and grab it as soon as it is in reach."""
    *offset, colour = agent.observe()["obs"]
    move = np.clip(np.divide(offset, 0.2), -1, 1)
    return {"tool": colour, "move": move.tolist(), "grab": int(np.linalg.norm(offset - 0.2 * move) < 0.25)}


def _mean_return(act: Callable[[stand_in.Collector], dict[str, Any]]) -> float:
    agent = stand_in.Collector(random.Random(10**6))
    total = 0.0
    for _ in range(EPISODES * agent.steps_in_episode):
        reward, done, _ = agent.act(act(agent))
        total += reward
        if done:
            agent.reset()
    return total / EPISODES
