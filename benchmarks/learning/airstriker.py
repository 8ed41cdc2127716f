"""The Airstriker preset against random play, both with its three actions and with the whole pad."""

import tempfile
from contextlib import closing

import numpy as np
import psutil

from benchmarks.report import Result, at_least, at_most
from relive import Trainer, create_env, load_config
from relive.train.evaluation.stored_run import evaluate_run

PRESET, GAMES = "airstriker-dqn", 20


def run() -> list[Result]:
    env = load_config(PRESET).env
    with tempfile.TemporaryDirectory() as folder:
        Trainer(load_config(PRESET, {"train.seed": 0}), folder).train()
        minutes = sum(psutil.Process().cpu_times()[:4]) / 60  # With the emulators' processes.
        score = evaluate_run(folder, episodes=GAMES).mean_return
    same_actions = random_score(env.id, env.kwargs | {"life_loss_info": False})
    whole_pad = random_score(env.id, {})
    return [
        at_most("Airstriker, training", minutes, unit="CPU minutes", bar=15),
        at_least("Airstriker, random play with the whole pad", whole_pad, unit="points"),
        at_least("Airstriker, random play with the preset's actions", same_actions, unit="points"),
        at_least("Airstriker, trained", score, unit="points", bar=2 * max(same_actions, whole_pad)),
    ]


def random_score(game: str, kwargs: dict, games: int = GAMES) -> float:
    with closing(create_env({"id": game, "kwargs": kwargs}, seed=0)) as envs:
        envs.reset()
        envs.action_space.seed(0)
        total, ended = 0.0, 0
        while ended < games:
            _, reward, terminated, truncated, _ = envs.step(envs.action_space.sample())
            total += reward[0]
            ended += int(np.any(terminated | truncated))
    return total / games
