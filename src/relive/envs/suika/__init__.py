"""Suika, the watermelon game, as `relive/Suika-v0`."""

from relive.envs.suika.baselines import HeuristicPlayer, RandomPlayer
from relive.envs.suika.env import Suika

__all__ = ["HeuristicPlayer", "RandomPlayer", "Suika"]
