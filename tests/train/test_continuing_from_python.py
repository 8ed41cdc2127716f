"""A `Trainer` takes up stored settings, and the stored order of a Dict's parts."""

import gymnasium as gym
import numpy as np
import pytest

from relive import Trainer, load_config, load_policy
from relive.core import InputError
from tests.train.test_continuing import CHANGED, add_a_key, preset  # noqa: F401


class TwoParts(gym.Env):
    """Each part keeps to a range of its own, so a swap shows."""

    def __init__(self, keys):
        self.keys = keys
        self.observation_space = gym.spaces.Dict([(key, gym.spaces.Box(-9, 9, (1,))) for key in keys])
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {key: np.float32([{"a": -3, "b": 5}[key]]) for key in self.keys}, {}

    def step(self, action):
        return self.reset()[0], float(action), True, False, {}


def test_only_what_the_user_chose_overrides_a_resumed_run(preset, tmp_path):  # noqa: F811
    Trainer("tiny", tmp_path / "run").train()
    preset.write_text(CHANGED)
    config = load_config(load_config("tiny", {"train.total_timesteps": 40}), {"train.log_interval": 7})
    config.agent.batch_size = 3
    with Trainer(config, tmp_path / "run", resume=True) as resumed:
        agent, train = resumed.config.agent, resumed.config.train
    assert (agent.name, agent.learning_rate, agent.batch_size) == ("dqn", 0.01, 3)
    assert (train.total_timesteps, train.log_interval, train.seed) == (40, 7, 0)
    config.agent.gamma = 0.5
    with pytest.raises(InputError, match=r"agent\.gamma"):
        Trainer(config, tmp_path / "run", resume=True)


def test_old_weights_keep_their_meaning(preset, tmp_path, monkeypatch):  # noqa: F811
    Trainer("tiny", tmp_path / "old").train()
    add_a_key(monkeypatch)
    with Trainer("tiny", tmp_path / "new", init_from=tmp_path / "old") as run:
        assert run.agent.config.axes == "old"


@pytest.mark.parametrize("resume", [True, False], ids=["resume", "init-from"])
def test_parts_go_by_key(resume, preset, tmp_path):  # noqa: F811
    Trainer("tiny", tmp_path / "old", env=lambda: TwoParts("ab")).train()
    old = load_policy(tmp_path / "old", checkpoint="last")
    config, start = load_config("tiny", {"train.total_timesteps": 40}), None if resume else tmp_path / "old"
    folder = tmp_path / ("old" if resume else "new")
    run = Trainer(config, folder, env=lambda: TwoParts("ba"), resume=resume, init_from=start)
    assert list(run.agent.observation_space) == list(old.observation_space) == ["a", "b"]
    run.train()
    stored = run.agent.buffer.sample(200).obs
    assert (set(stored["a"].flat), set(stored["b"].flat)) == ({-3}, {5})


def test_the_latest_run_of_the_same_env_and_agent_is_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = {"env": "CartPole-v1", "train": {"total_timesteps": 20, "eval_episodes": 0, "tensorboard": False}}
    Trainer(config).train()
    Trainer(config | {"env": "Acrobot-v1"}).train()
    monkeypatch.setattr("relive.config.loading.DEFAULT_AGENT", "sac")
    with Trainer(config, resume=True) as run:
        assert (run.config.name, run.env_steps) == ("CartPole-v1-dqn", 20)
