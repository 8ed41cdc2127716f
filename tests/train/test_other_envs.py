"""Whole runs on envs with global state, and hindsight with goal methods as people write them."""

import pickle
from copy import deepcopy

import numpy as np
import pytest

from relive import Trainer
from tests.envs.test_goals import OneGoal
from tests.envs.test_sharing import InModule, Singleton
from tests.envs.test_workers import Dice
from tests.toys import Counter
from tests.train.helpers import rows_of, untimed

AGENT = {"name": "dqn", "hidden": [8], "batch_size": 8}


def train(folder, env, steps=200, *, resume=False, **sections):
    settings = {"total_timesteps": steps, "log_interval": 100, "eval_interval": 100, "eval_episodes": 1, "seed": 5}
    config = {"agent": AGENT, "system": {"num_envs": 1}} | sections | {"train": settings | sections.get("train", {})}
    with Trainer(config, folder, env=env, resume=resume) as trainer:
        trainer.train()
    return trainer


@pytest.mark.parametrize("env", [InModule, Singleton])
def test_evaluation_gets_a_process_of_its_own(env, tmp_path):
    with pytest.warns(UserWarning, match="process of its own"):
        train(tmp_path, env, train={"eval_interval": 15})
    assert {row["mean_length"] for row in rows_of(tmp_path)} == {10}


def test_a_seed_repeats_a_run_and_its_resumption_whether_or_not_it_evaluates(tmp_path):
    runs = []
    for name, episodes in (("first", 1), ("second", 0)):
        train(tmp_path / name, Dice, train={"eval_episodes": episodes})
        train(tmp_path / name, Dice, 400, resume=True, train={"eval_episodes": episodes})
        rows = untimed(rows_of(tmp_path / name))
        runs.append([{key: value for key, value in row.items() if not key.startswith("eval/")} for row in rows])
    assert len(runs[0]) == 4
    assert runs[0] == runs[1]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_hindsight_rewards_are_those_of_the_wrapped_training_env(mode, tmp_path, monkeypatch):
    monkeypatch.setattr(OneGoal, "copies", 0)
    config = {
        "env": {"id": f"{OneGoal.__module__}:OneGoal", "wrappers": [f"{OneGoal.__module__}:Doubled"], "mode": mode},
        "agent": AGENT,
        "system": {"num_envs": 1},
        "replay": {"buffer_name": "HindsightReplayBuffer", "n_step": 1},
        "train": {"total_timesteps": 100, "log_interval": 50, "eval_episodes": 0},
    }
    with pytest.warns(UserWarning, match=r"reads info\['effort'\]"):
        trainer = Trainer(config, tmp_path)
    for _ in trainer.steps():
        batch = trainer.agent.buffer.sample(64)
        goals = np.asarray(batch.next_obs["achieved_goal"] - batch.next_obs["desired_goal"])[:, 0]
        assert np.allclose(batch.reward, 2 * (np.abs(goals) < 0.25) - np.asarray(batch.action))
    assert OneGoal.copies == (mode == "sync")
    deepcopy(trainer.agent.policy)
    assert len(pickle.loads(pickle.dumps(trainer.agent.buffer)).sample(8).reward) == 8


def test_evaluation_does_not_shift_what_an_env_draws_only_rarely(tmp_path):
    class LateDice(Counter):
        steps = 0

        def step(self, action):
            obs, _, *rest = super().step(action)
            self.steps += 1
            return obs, np.random.rand() if self.steps > 150 else 0.0, *rest  # noqa: NPY002

    for name, episodes in (("first", 60), ("second", 0)):
        train(tmp_path / name, LateDice, 300, train={"eval_episodes": episodes, "eval_envs": 1})
    first, second = (rows_of(tmp_path / name)[-1]["mean_return"] for name in ("first", "second"))
    assert first == second > 0
