"""Goal methods as people write them."""

import gymnasium as gym
import numpy as np
import pytest

from relive.core import InputError
from relive.envs.goals import GoalCaller
from tests.toys import UNIT


class OneGoal(gym.Env):
    """Its goal methods take one goal, read what `reset` set, and need `info`."""

    observation_space = gym.spaces.Dict({"observation": UNIT, "achieved_goal": UNIT, "desired_goal": UNIT})
    action_space = gym.spaces.Discrete(2)
    copies = 0

    def __init__(self):
        OneGoal.copies += 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.radius = 0.25
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        obs, info = self.observe(), {"effort": 0.5 * action}
        reward = self.compute_reward(obs["achieved_goal"], obs["desired_goal"], info)
        return obs, reward, False, self.time == 10, info

    def observe(self):
        position = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return {"observation": position, "achieved_goal": position, "desired_goal": np.zeros(1, np.float32)}

    def compute_reward(self, achieved, desired, info):
        return float(np.linalg.norm(achieved - desired) < self.radius) - info["effort"]


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward

    def compute_reward(self, achieved, desired, info):
        return 2 * self.env.compute_reward(achieved, desired, info)


@pytest.mark.parametrize(
    ("function", "takes_batches"),
    [
        (lambda achieved, desired, info: np.linalg.norm(achieved - desired, axis=-1), True),
        (lambda achieved, desired, info: np.linalg.norm(achieved - desired, axis=1), True),
        (lambda achieved, desired, info: np.linalg.norm(achieved - desired), False),
        # With as many goals as dimensions, this gives a value for each goal, and a wrong one.
        (lambda achieved, desired, info: np.hypot(*(achieved - desired)), False),
        (
            lambda achieved, desired, info: [
                each["one"] * np.hypot(*(achieved - desired)[row]) for row, each in enumerate(info)
            ],
            True,
        ),
    ],
)
def test_every_goal_gets_its_own_value(function, takes_batches):
    caller = GoalCaller("compute_reward")
    values = caller(function, np.array([[3.0, 4.0], [6.0, 8.0]]), np.zeros((2, 2)), {"one": np.ones(2)})
    assert (values.tolist(), caller.takes_batches) == ([5, 10], takes_batches)


def test_a_function_that_lacks_its_info_names_the_key_to_set():
    with pytest.raises(InputError, match=r"info\['effort'\], list that key in env.info_keys"):
        GoalCaller("compute_reward")(
            lambda achieved, desired, info: info["effort"], np.ones((2, 1)), np.ones((2, 1)), {}
        )
