"""Loops that people write around a buffer."""

import warnings

import gymnasium as gym
import numpy as np
import pytest

from relive.envs import RecordReplay
from relive.replay import RecentTopReplayBuffer, ReplayBuffer, load

ENVS = ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "Taxi"]


def make_envs(name, count=4):
    name = max(key for key in gym.registry if key.startswith(name))
    envs = gym.make_vec(name, count, "sync", max_episode_steps=25)
    envs.action_space.seed(0)
    return envs


def plain_loop(envs, buffer, *, skips_resets=False):
    obs, _ = envs.reset(seed=0)
    ended = np.zeros(envs.num_envs, bool)
    for _ in range(150):
        action = envs.action_space.sample()
        next_obs, reward, terminated, truncated, _ = envs.step(action)
        step = (obs, action, reward, next_obs, terminated, truncated)
        if skips_resets:
            buffer.add(*(part[~ended] for part in step), env_ids=np.flatnonzero(~ended))
        else:
            buffer.add(*step)
        obs, ended = next_obs, terminated | truncated


@pytest.mark.parametrize("name", ENVS)
@pytest.mark.parametrize(("count", "capacity"), [(1, 10_000), (4, 100), (8, None)])
def test_stored_resets_get_one_warning(name, count, capacity):
    with pytest.warns(UserWarning, match="RecordReplay") as caught:
        plain_loop(make_envs(name, count), ReplayBuffer(capacity) if capacity else RecentTopReplayBuffer())
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("name", ENVS)
def test_right_loops_get_none(name):
    with warnings.catch_warnings(action="error"):
        plain_loop(make_envs(name), ReplayBuffer(10_000), skips_resets=True)
        envs = RecordReplay(make_envs(name), ReplayBuffer(10_000))
        envs.reset(seed=0)
        for _ in range(150):
            envs.step(envs.action_space.sample())


@pytest.mark.parametrize(
    "observations",
    [np.zeros(400), np.arange(400.0), np.arange(400.0) % 5, np.random.default_rng(0).normal(size=400).cumsum()],
    ids=["constant", "counter", "ends where it starts", "goes on after a lost life"],
)
def test_a_sparse_task_that_starts_where_it_ended_gets_none(observations):
    buffer = ReplayBuffer(1_000)
    with warnings.catch_warnings(action="error"):
        for step in range(399):
            ends = step % 5 == 4
            buffer.add_step(observations[step], 0, float(ends), observations[step + 1], ends, False)


def test_parts_go_by_key_in_any_order(tmp_path):
    def parts(keys, rows):
        return {key: np.full((rows, 2), ord(key), np.float32) for key in keys}

    def add(buffer, keys):
        one, flag = parts(keys, 1), np.zeros(1, bool)
        buffer.add(one, one, np.ones(1), one, flag, flag, extras=one)
        buffer.add_episode(parts(keys, 3), parts(keys, 2), np.ones(2), parts(keys, 2))
        steps = [{key: rows[0] for key, rows in parts(order, 1).items()} for order in (keys, keys[::-1], keys)]
        buffer.add_episode(steps, steps[:2], np.ones(2), steps[:2])

    buffer = ReplayBuffer(100)
    add(buffer, "ba")
    add(buffer, "ab")
    buffer.save(tmp_path / "buffer")
    buffer = load(tmp_path / "buffer")
    add(buffer, "ab")
    batch = buffer.get(buffer.ids())
    for field in (batch.obs, batch.next_obs, batch.action, batch.extras):
        assert {key: set(rows.ravel().tolist()) for key, rows in field.items()} == {"a": {97}, "b": {98}}
