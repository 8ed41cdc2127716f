"""Random play's return, and the warnings of a run that is not learning."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from relive.cli.scoreboard import Scoreboard
from relive.core import Steps
from relive.train import Trainer
from relive.train.diagnosis.returns import Level, ReturnCurve
from tests.toys import Counter, Cue
from tests.train.helpers import rows_of, trainer, untimed

STREAMS = np.arange(100)


class Scripted:
    """One-step episodes, whose rewards and stored actions are functions of the share of 10,000 steps that is gone."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, reward, action=None, action_space=None):
        self.reward, self.action, self.action_space = reward, action, action_space or spaces.Discrete(3)
        self.rng, self.turns = np.random.default_rng(0), 0

    def collect(self, choose_actions):
        obs, ends = np.zeros((100, 1), np.float32), np.ones(100, bool)
        choose_actions(obs, STREAMS)
        action = self.rng.integers(3, size=100) if self.action is None else np.repeat([self.action], 100, axis=0)
        reward = np.zeros(100) + self.reward(self.turns / 100, self.rng.normal(size=100))
        self.turns += 1
        return Steps(obs, action, reward, obs, ends, ~ends, STREAMS)

    def close(self):
        pass


def warnings_of(tmp_path, source, *, agent="dqn", mean_q=None, **train):
    settings = {"name": agent, "hidden": [4], "batch_size": 64} | ({"epsilon": 0.0} if agent == "dqn" else {})
    train = {"total_timesteps": 10_000, "update_frequency": 1_000, "log_interval": 200, "tensorboard": False} | train
    run = Trainer({"agent": settings, "train": train}, tmp_path, source=source)
    run.agent.update = lambda: {} if mean_q is None else {"mean_q": mean_q}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run.train()
    return [str(each.message) for each in caught if " Try " in str(each.message)]


def improving(share, noise):
    return 10 * min(share, 0.3) + noise


@pytest.mark.parametrize(
    ("source", "options", "finding", "key"),
    [
        (Scripted(lambda share, noise: 0, action=1), {}, "No reward has been seen", "agent.diversity"),
        (Scripted(lambda share, noise: -1), {}, "have paid -1", "--minutes"),
        (Scripted(lambda share, noise: noise - share), {}, "no better than random play", "agent.learning_rate"),
        (Scripted(lambda share, noise: noise + 5 * (0.2 < share < 0.5)), {}, "has fallen", "agent.learning_rate"),
        (Scripted(improving, action=2), {}, "always takes action 2", "agent.learning_rate"),
        (Scripted(improving, [-2.0], spaces.Box(-2, 2, (1,))), {"agent": "ppo"}, "bounds", "agent.entropy_weight"),
        (Scripted(improving), {"mean_q": -1e5, "log_interval": 1_000}, "values diverge", "agent.gamma"),
    ],
)
def test_each_symptom_gets_one_warning_with_a_key(tmp_path, source, options, finding, key):
    (message,) = warnings_of(tmp_path, source, **options)
    assert finding in message
    assert key in message


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (Scripted(improving), {"mean_q": 500.0}),
        (Scripted(improving, [1.0], spaces.Box(-2, 2, (1,))), {"agent": "ppo"}),
        (Scripted(lambda share, noise: 0, action=1), {"total_timesteps": 4_000}),
    ],
)
def test_converged_and_short_runs_get_none(tmp_path, source, options):
    assert warnings_of(tmp_path, source, **options) == []


@pytest.mark.parametrize(("top", "goal", "is_stuck"), [(150, 475, True), (150, None, False), (500, 475, False)])
def test_a_level_return_is_a_plateau_only_well_short_of_a_goal(top, goal, is_stuck):
    curve = ReturnCurve(goal)
    curve.levels = [Level(1_000 * step, min(20 + 100 * step, top), 5.0) for step in range(20)]
    assert (curve.plateau(20) is not None) is is_stuck
    assert curve.collapse(20) is curve.like_random(20) is None
    curve.add_evaluation(Level(5_000, 500, 0))
    curve.add_evaluation(Level(19_000, 150, 0))
    assert curve.plateau(20) is None


def test_random_return_comes_from_the_warm_up_and_survives_a_resume(tmp_path):
    run = trainer(tmp_path, agent__learning_starts=400, train__total_timesteps=420)
    report = run.train()
    assert run.random_return == report.metrics["random_return"] == pytest.approx(22, abs=6)
    assert f"(random {run.random_return:.1f})" in Scoreboard(run).scores()
    assert "random_return" not in rows_of(tmp_path)[0]
    resumed = trainer(tmp_path, resume=True, train__total_timesteps=440)
    assert resumed.train().metrics["random_return"] == run.random_return


def first_rows(run_dir, env, known=None, **overrides):
    options = {"agent__learning_starts": 2, "train__total_timesteps": 10**5, "train__log_interval": 20} | overrides
    run = trainer(run_dir, env=env, train__eval_interval=40, env__mode="sync", **options)
    run.random_return = known
    for report in run.steps():
        if report.env_steps >= 40:
            break
    run.close()
    return untimed(rows_of(run_dir))


def test_playing_for_it_leaves_the_run_as_it_was(tmp_path):
    measured = first_rows(tmp_path / "a", lambda: gym.make("CartPole-v1"))
    given = first_rows(tmp_path / "b", lambda: gym.make("CartPole-v1"), known=7)
    assert [row.pop("random_return") for row in measured] == pytest.approx([22, 22], abs=7)
    assert [row.pop("random_return") for row in given] == [7, 7]
    assert measured == given


def test_random_play_is_legal_and_needs_an_episode_that_ends(tmp_path):
    masked = first_rows(tmp_path / "a", lambda: Cue(action_space=spaces.Discrete(3), masked=True))
    assert masked[0]["random_return"] == pytest.approx(0.5, abs=0.3)
    endless = first_rows(tmp_path / "b", lambda: Counter(length=-1), train__eval_max_steps=5)
    assert "random_return" not in endless[-1]
