import gymnasium as gym
import numpy as np
import pytest

import relive.envs  # noqa: F401


def with_the_swing(obs):
    """Push the way that the last joint moves, which reaches the goal and the limits of speed."""
    return 2 * int(obs[-1] > 0)


@pytest.mark.parametrize(
    ("name", "kwargs", "policy", "ending"),
    [
        ("CartPole-v1", {}, None, "terminated"),
        ("CartPole-v1", {"sutton_barto_reward": True}, None, "terminated"),
        ("Pendulum-v1", {"g": 9}, None, "truncated"),
        ("Pendulum-v1", {}, lambda obs: 3 * np.sign(obs[2:]), "truncated"),
        ("Acrobot-v1", {}, with_the_swing, "terminated"),
        ("MountainCar-v0", {}, with_the_swing, "terminated"),
        ("MountainCar-v0", {"goal_velocity": 1}, with_the_swing, "truncated"),
    ],
)
def test_a_twin_steps_as_gymnasiums(name, kwargs, policy, ending):
    ours, theirs = gym.make(f"relive/{name}", **kwargs), gym.make(name, **kwargs)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert ours.spec.max_episode_steps == theirs.spec.max_episode_steps
    assert ours.spec.reward_threshold == theirs.spec.reward_threshold
    assert ours.metadata["render_fps"] == theirs.metadata["render_fps"]
    obs = ours.reset(seed=4)[0]
    np.testing.assert_array_equal(obs, theirs.reset(seed=4)[0])
    ours.action_space.seed(0)
    endings = set()
    for _ in range(600):
        action = policy(obs) if policy else ours.action_space.sample()
        # Chaos would magnify the last digit.
        theirs.unwrapped.state = np.array(ours.unwrapped.state)
        (obs, reward, *flags), expected = ours.step(action), theirs.step(action)
        np.testing.assert_allclose(obs, expected[0], atol=1e-6)
        assert (reward, *flags) == (pytest.approx(expected[1]), *expected[2:])
        if flags[0] or flags[1]:
            endings.add("terminated" if flags[0] else "truncated")
            obs = ours.reset()[0]
            np.testing.assert_allclose(obs, theirs.reset()[0], atol=1e-7)
    assert ending in endings


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0"])
def test_a_twin_looks_like_gymnasiums(name):
    envs = [gym.make(each, render_mode="rgb_array") for each in (name, f"relive/{name}")]
    for env in envs:
        env.reset(seed=0)
        env.action_space.seed(0)
        for _ in range(5):
            env.step(env.action_space.sample())
    np.testing.assert_array_equal(envs[0].render(), envs[1].render())
