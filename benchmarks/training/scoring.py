"""Scores every side's policy in the same way."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np

EPISODES = 100
_BEST_REWARD = {"CartPole-v1": 1.0, "Acrobot-v1": 0.0, "Pendulum-v1": 0.0}


def mean_return(act: Callable[[np.ndarray], np.ndarray], env_id: str, seed: int, least: float = -np.inf) -> float:
    """Play 100 fresh episodes side by side. Once `least` is out of reach, give up and return minus infinity."""
    envs = [gym.make(env_id, disable_env_checker=True) for _ in range(EPISODES)]
    obs = np.stack([env.reset(seed=10**9 + seed * EPISODES + rank)[0] for rank, env in enumerate(envs)])
    total, running = 0.0, set(range(EPISODES))
    for steps_left in reversed(range(envs[0].spec.max_episode_steps)):
        actions = act(obs)
        for rank in list(running):
            obs[rank], reward, terminated, truncated, _ = envs[rank].step(actions[rank])
            total += float(reward)
            if terminated or truncated:
                running.remove(rank)
        if total + len(running) * steps_left * _BEST_REWARD[env_id] < least * EPISODES:
            return -np.inf
        if not running:
            break
    return total / EPISODES
