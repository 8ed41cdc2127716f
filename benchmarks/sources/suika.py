"""Suika's speed in one env, and its baselines over 100 games."""

import time

import gymnasium as gym
import numpy as np

from benchmarks.report import Result, at_least, at_most
from relive import create_env
from relive.envs.suika import HeuristicPlayer, RandomPlayer

GAMES = 100


def run() -> list[Result]:
    create_env("relive/Suika-v0").close()  # Registers it.
    points, drops, rate = _play(RandomPlayer, GAMES, observation="features")
    *_, image_rate = _play(RandomPlayer, GAMES // 5, observation="image")
    good_points, good_drops, good_rate = _play(HeuristicPlayer, GAMES, observation="features")
    return [
        at_least("suika, features, random play", rate, unit="drops/s", bar=250),
        at_least("suika, images, random play", image_rate, unit="drops/s", bar=150),
        at_least("suika, features, heuristic play", good_rate, unit="drops/s"),
        at_least(f"suika, random, ± {_error(points)}", points.mean(), unit="points", bar=1_200),
        at_most("suika, random", points.mean(), unit="points", bar=1_650),
        at_least(f"suika, random, ± {_error(drops)}", drops.mean(), unit="drops", bar=150),
        at_most("suika, random", drops.mean(), unit="drops", bar=200),
        at_least(f"suika, heuristic, ± {_error(good_points)}", good_points.mean(), unit="points"),
        at_least(f"suika, heuristic, ± {_error(good_drops)}", good_drops.mean(), unit="drops"),
    ]


def _play(player_class: type, games: int, **options: str) -> tuple[np.ndarray, np.ndarray, float]:
    """Return each game's points and drops, and the drops a second of the env alone."""
    env = gym.make("relive/Suika-v0", **options)
    player, (points, drops), seconds = player_class(env.observation_space, env.action_space), np.zeros((2, games)), 0.0
    for game in range(games):
        (obs, _), lost = env.reset(seed=game), False
        while not lost:
            action, start = player.act({key: np.asarray(x)[None] for key, x in obs.items()})[0], time.perf_counter()
            obs, reward, lost, _, _ = env.step(action)
            seconds += time.perf_counter() - start
            points[game], drops[game] = points[game] + reward, drops[game] + 1
    return points, drops, drops.sum() / seconds


def _error(values: np.ndarray) -> str:
    return f"{values.std(ddof=1) / len(values) ** 0.5:.0f}"
