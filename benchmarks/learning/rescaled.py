"""CartPole and Pendulum in awkward units: observations × 100 + 5,000, and rewards × 1,000 or × 0.001."""

from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformObservation


def rescaled(env_id: str, reward_scale: float) -> gym.Env:
    env = gym.make(env_id)
    space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float32)
    env = TransformObservation(env, lambda obs: obs * 100 + 5_000, space)
    return _InOtherUnits(env, reward_scale)


class _InOtherUnits(gym.Wrapper):
    """Not a `RewardWrapper`, whose rewards relive would report as the game gave them."""

    def __init__(self, env: gym.Env, scale: float) -> None:
        super().__init__(env)
        self._scale = scale

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs, reward * self._scale, *rest


large_cartpole, small_cartpole = (partial(rescaled, "CartPole-v1", scale) for scale in (1e3, 1e-3))
large_pendulum, small_pendulum = (partial(rescaled, "Pendulum-v1", scale) for scale in (1e3, 1e-3))
