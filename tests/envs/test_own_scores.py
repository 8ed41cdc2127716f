"""Reported returns are the game's own, and native envs end their episodes where they should."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.registration import EnvSpec

from relive.envs import VectorSource, create_env
from relive.envs.making.factory import EnvFactory
from relive.envs.vector.infos import GAME_REWARD, NOTES
from relive.train.episodes import EpisodeStats


class Pays(gym.Env):
    """Pays 5 at each of 4 steps."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.zeros(1, np.float32), 5.0, self.time == 4, False, {}


def doubled():
    return wrappers.TransformReward(Pays(), lambda reward: 2 * reward)


def played(env, count, **options):
    rng = np.random.default_rng(0)
    with closing(VectorSource(create_env(env, 2, seed=0), **options)) as source:
        return [source.collect(lambda obs, env_ids: rng.integers(source.action_space.n, size=2)) for _ in range(count)]


def episodes_of(steps):
    stats = EpisodeStats()
    return [episode for each in steps for episode in stats.add(each)]


@pytest.mark.parametrize(
    "make",
    [
        doubled,
        lambda: wrappers.NormalizeReward(Pays()),
        lambda: wrappers.MaxAndSkipObservation(wrappers.NormalizeReward(wrappers.ClipReward(Pays(), 0, 1)), 2),
    ],
)
def test_the_learner_gets_the_wrappers_reward_and_reports_get_the_games(make):
    steps = played(make, 8)
    assert steps[0].reward[0] not in (5, steps[0].info[GAME_REWARD][0])
    assert {(episode.total_reward, len(episode.info)) for episode in episodes_of(steps)} == {(20, 0)}


def test_a_reward_wrapper_within_a_registered_env_is_part_of_the_game(monkeypatch):
    monkeypatch.setitem(gym.registry, "Doubled-v0", EnvSpec("Doubled-v0", doubled))
    steps = played({"id": "Doubled-v0", "wrappers": ["NormalizeReward"]}, 4)
    assert [episode.total_reward for episode in episodes_of(steps)] == [40, 40]


def test_running_statistics_of_observations_are_noted():
    env = EnvFactory(lambda: wrappers.NormalizeReward(wrappers.NormalizeObservation(Pays())), {}, [], [])(0)
    (note,) = env.metadata[NOTES]
    assert note.startswith("NormalizeObservation")
    assert "agent.normalize_observations" in note


def test_native_cartpole_resets_only_the_masked_env():
    with closing(VectorSource(create_env("CartPole-v1", 2, mode="native", seed=0))) as source:
        for _ in range(4):
            last = source.collect(lambda obs, env_ids: np.ones(2, int))
        source.reset_streams([0])
        steps = source.collect(lambda obs, env_ids: np.ones(2, int))
    assert abs(steps.obs[0]).max() <= 0.05
    assert steps.next_obs[1, 1] == pytest.approx(last.next_obs[1, 1] + 0.195, abs=0.01)


def atari(game, **kwargs):
    return {"id": f"ALE/{game}-v5", "mode": "native", "kwargs": kwargs}


def test_native_atari_is_clipped_only_if_asked_and_keeps_its_score():
    plain, clipped = (played(atari("SpaceInvaders", **kwargs), 150) for kwargs in ({}, {"reward_clipping": True}))
    rewards = np.array([each.reward for each in plain])
    assert rewards.max() >= 5
    assert np.array_equal([each.reward for each in clipped], rewards.clip(0, 1))
    assert np.array_equal([each.info[GAME_REWARD] for each in clipped], rewards)


def test_a_lost_life_ends_an_episode_with_its_own_frame_and_lives():
    with pytest.warns(UserWarning, match="one life"):
        steps = played(atari("Breakout", life_loss_info=True), 300, log_info=["lives"])
    assert [episode.info["lives"] for episode in episodes_of(steps) if episode.stream == 0][:6] == [4, 3, 2, 1, 0, 4]
    for each in steps:
        assert np.array_equal(each.obs[:, 1:], each.next_obs[:, :-1])
