"""Runs use the masks that an env gives, unless their policy is older, and pass on the notes about an env."""

import gymnasium as gym
import numpy as np
import pytest

from relive import Trainer, create_env, evaluate, load_policy
from relive.config.loading import load_config
from relive.train.evaluation.stored_run import evaluate_run
from relive.train.sources.envs import Envs
from tests.envs.test_found_masks import ByMethod, InObservation, Turns


def config(steps):
    train = {"total_timesteps": steps, "eval_episodes": 1, "eval_envs": 1}
    return {"env": {"id": "Turns-v0", "mode": "sync"}, "agent": {"name": "dqn", "learning_starts": 16}, "train": train}


def register(monkeypatch, env):
    monkeypatch.setitem(gym.registry, "Turns-v0", gym.envs.registration.EnvSpec("Turns-v0", env))


@pytest.mark.parametrize("env", [ByMethod, InObservation])
def test_no_illegal_action_is_taken(env, tmp_path, monkeypatch):
    actions = []

    class Watched(env):
        def step(self, action):
            actions.append(self.legal()[action])
            return super().step(action)

    register(monkeypatch, Watched)
    Trainer(config(64), tmp_path).train()
    assert len(actions) > 64
    assert np.all(actions)


def test_a_run_that_had_no_mask_resumes_and_evaluates(tmp_path, monkeypatch):
    register(monkeypatch, Turns)
    Trainer(config(32), tmp_path / "old").train()
    register(monkeypatch, ByMethod)
    for use in (
        lambda: Trainer(config(64), tmp_path / "old", resume=True).train(),
        lambda: Trainer(config(32), tmp_path / "new", init_from=tmp_path / "old").train(),
        lambda: evaluate_run(tmp_path / "old", episodes=1),
        lambda: evaluate(load_policy(tmp_path / "old"), ByMethod, 1),
    ):
        with pytest.warns(UserWarning, match="takes no action mask"):
            assert use() is not None


def test_notes_about_an_env_become_warnings():
    with pytest.warns(UserWarning, match=r"agent\.normalize_observations"):
        create_env({"id": "CartPole-v1", "wrappers": ["NormalizeObservation"]}).close()


def test_evaluation_plays_whole_games_of_atari():
    env = {"id": "ALE/Breakout-v5", "mode": "native", "kwargs": {"episodic_life": True}}
    source = Envs(load_config({"env": env, "train": {"log_info": ["lives"]}})).for_evaluation(1)
    while not (steps := source.collect(lambda obs, env_ids: np.ones(1, int))).terminated[0]:
        pass
    source.close()
    assert steps.info["lives"] == 0
