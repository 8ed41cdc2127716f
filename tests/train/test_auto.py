"""What a new run chooses for an env, and what it leaves alone."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from benchmarks.learning.hobby_snake import Snake
from relive import InputError, Trainer, load_config, load_policy
from relive.runs.report.groups import group_by_config
from relive.runs.report.runs import read_runs
from relive.train.auto.settings import settle
from tests.train.helpers import rows_of, untimed

MILLION = {"train.total_timesteps": 1_000_000}


class Recall(gym.Env):
    """Pays for naming the card that was shown `back` steps ago."""

    observation_space = action_space = spaces.Discrete(3)

    def __init__(self, back):
        self.back = back

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cards = [self.np_random.integers(3)]
        return self.cards[-1], {}

    def step(self, action):
        reward = float(action == self.cards[max(len(self.cards) - 1 - self.back, 0)])
        self.cards.append(self.np_random.integers(3))
        return self.cards[-1], reward, len(self.cards) > 30, False, {}


class Scaled(gym.Wrapper):
    def __init__(self, scale):
        super().__init__(gym.make("Pendulum-v1"))
        self.scale = scale

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs, self.scale * reward, *rest


@pytest.fixture
def past_never_helps(monkeypatch):
    """Finding out whether an env needs a memory trains two networks, which tests of other choices can spare."""
    monkeypatch.setattr("relive.train.auto.task.gain_from_the_past", lambda *_: 0.0)


def chosen(env, **overrides):
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    if isinstance(env, str):
        return settle(load_config({"env": env}, overrides)).config
    return settle(load_config({}, overrides), env).config


class Turning(Snake):
    """Snake whose actions turn it, on a flattened grid of fractions."""

    def __init__(self):
        self.observation_space, self.action_space = spaces.Box(0, 1, (100,)), spaces.Discrete(3)

    def reset(self, **options):
        self.heading = 1
        return super().reset(**options)

    def step(self, action):
        self.heading = (self.heading + action - 1) % 4
        return super().step(self.heading)

    def grid(self):
        return (super().grid().ravel() / 3).astype(np.float32)


class Bouncing(gym.Env):
    """A ball that leaves no trail, and a paddle."""

    observation_space, action_space = spaces.Box(0, 2, (9, 9), np.int64), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ball, self.speed, self.paddle = self.np_random.integers(1, 7, 2), self.np_random.choice([-1, 1], 2), 4
        return self.step(1)[0], {}

    def step(self, action):
        self.paddle = np.clip(self.paddle + action - 1, 0, 8)
        self.speed = np.where((self.ball == 0) | (self.ball == 7), np.sign(4 - self.ball), self.speed)
        self.ball = self.ball + self.speed
        grid = np.zeros((9, 9), np.int64)
        grid[tuple(self.ball)], grid[8, self.paddle] = 1, 2
        return grid, float(self.ball[0] == 7 and self.ball[1] == self.paddle), self.np_random.random() < 0.02, False, {}


class SharesItsState(gym.Env):
    observation_space, action_space = spaces.Box(0, 1e9, (1,)), spaces.Discrete(2)
    position = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position[:] = 0
        return self.position.copy(), {}

    def step(self, action):
        self.position += 1 + action
        return self.position.copy(), float(action), bool(self.position > 20), False, {}


@pytest.mark.parametrize(("env", "values"), [(Snake, [0, 1, 2, 3]), (Turning, [0, 1 / 3, 2 / 3, 1])])
def test_a_grid_becomes_planes_seen_from_the_player(env, values):
    agent = chosen(env).agent
    assert (agent.name, agent.centre.plane) == ("dqn", 2)
    assert agent.planes[0].values == pytest.approx(values)


def test_a_ball_without_a_trail_needs_a_memory():
    agent = chosen(Bouncing, **MILLION).agent
    assert (agent.centre.plane, agent.gru_size) == (2, 64)


def test_envs_that_cannot_simply_be_copied_get_few_copies(past_never_helps):
    assert chosen(SharesItsState, **MILLION).system.num_envs == 4
    assert chosen(lambda port: Recall(0), env__kwargs={"port": "5000 + rank"}).system.num_envs == 1


def test_goals_are_replayed_in_hindsight():
    assert chosen("relive/PointMaze-v0", train__total_timesteps=5_000).replay.buffer_name == "HindsightReplayBuffer"


def test_a_memory_is_chosen_only_where_the_past_helps():
    assert chosen(lambda: Recall(2), **MILLION).agent.gru_size
    assert not chosen(lambda: Recall(0), **MILLION).agent.gru_size


def test_a_rare_reward_gets_more_exploration(past_never_helps):
    assert chosen("MountainCar-v0", **MILLION).agent.diversity
    assert chosen("MountainCarContinuous-v0", train__total_timesteps=9_000).agent.random_runs
    assert not chosen("CartPole-v1", train__total_timesteps=9_000).agent.random_runs


def test_rewards_are_learned_at_one_size_whatever_their_unit():
    large, small = (chosen(lambda scale=scale: Scaled(scale), train__total_timesteps=5_000) for scale in (1e3, 1e-3))
    assert large.agent.name == "tqc"
    assert large.agent.reward_scale * 1e3 == pytest.approx(small.agent.reward_scale * 1e-3)


def test_what_the_user_sets_is_kept_and_decides_the_agent(past_never_helps):
    config = chosen("CartPole-v1", agent__epochs=3, agent__learning_rate=0.01, system__num_envs=3)
    assert (config.agent.name, config.agent.epochs, config.agent.learning_rate) == ("ppo", 3, 0.01)
    assert config.system.num_envs == 3
    config = chosen("CartPole-v1", replay__alpha=0.3, train__total_timesteps=5_000)
    assert (config.replay.buffer_name, config.replay.alpha) == ("PrioritizedReplayBuffer", 0.3)


def test_keys_that_the_default_agent_reads_differently_reach_the_chosen_one(past_never_helps):
    config = chosen("CartPole-v1", train__update_frequency=2e3, **MILLION)
    assert (config.agent.name, config.train.update_frequency, config.agent.batch_size) == ("ppo", 2_000, 256)
    config = chosen("Pendulum-v1", replay__alpha=0.3, train__total_timesteps=500)
    assert (config.agent.name, config.replay.buffer_name, config.replay.alpha) == (
        "tqc",
        "PrioritizedReplayBuffer",
        0.3,
    )
    named = {"replay.buffer_name": "PrioritizedReplayBuffer", "train.total_timesteps": 500}
    assert chosen("Pendulum-v1", **named).replay.buffer_name == "PrioritizedReplayBuffer"


def test_a_short_probe_does_not_take_rewards_for_rare():
    assert not chosen("Pendulum-v1", train__total_timesteps=40).agent.random_runs


def test_the_printed_network_is_the_one_that_is_built():
    settled = settle(load_config({}, {"agent.centre": None, "train.total_timesteps": 2_000}), Snake)
    assert settled.config.agent.features == 0
    assert any("agent.features 0:" in line for line in settled.choices)
    assert chosen(Snake, agent__centre=None, agent__hidden=[], train__total_timesteps=2_000).agent.features == 128


def test_all_seeds_get_the_settings_of_the_first_and_resume_with_them(tmp_path, relive):
    command = ("train", "--env", "Pendulum-v1", "--agent", "auto", "--run-dir", "all", "--set", "train.eval_episodes=1")
    assert relive(*command, "--seeds", 0, 1, "--set", "train.total_timesteps=50").count("Chosen for") == 1
    assert relive(*command, "--seeds", 0, 1, 2, "--resume").count("finished already") == 2
    assert len(group_by_config(read_runs([tmp_path / "all"]))) == 1


def test_a_named_agent_gets_the_rules_under_a_budget_in_time_and_a_preset_never():
    assert chosen(Snake, agent__name="ppo", train__max_seconds=10).agent.planes
    assert not chosen(Snake, agent__name="ppo").agent.planes
    assert not settle(load_config("cartpole-dqn", {"train.max_seconds": 10})).choices


def test_auto_with_a_preset_keeps_only_its_env():
    settled = settle(load_config("pendulum-sac", {"agent.name": "auto", "train.total_timesteps": 500}))
    assert (settled.config.env.id, settled.config.agent.name) == ("Pendulum-v1", "tqc")


def test_auto_without_an_env_to_probe_is_refused():
    with pytest.raises(InputError, match="Name an agent"):
        settle(load_config({"offline": {"path": "data.npz"}, "agent": {"name": "auto"}}))


def test_the_written_config_repeats_the_run_and_the_first_command_resumes_it(tmp_path):
    config = {"env": "CartPole-v1", "agent": "auto", "train": {"total_timesteps": 600, "eval_episodes": 2}}
    first = Trainer(config, tmp_path / "first")
    first.train()
    assert first.choices[0].startswith("agent.name dqn: ")
    again = Trainer(tmp_path / "first" / "config.yaml", tmp_path / "again")
    again.train()
    assert not again.choices
    keys = ("env_steps", "loss", "eval/mean_return")
    assert [[row.get(key) for key in keys] for row in untimed(rows_of(tmp_path / "again"))] == [
        [row.get(key) for key in keys] for row in untimed(rows_of(tmp_path / "first"))
    ]
    resumed = Trainer(load_config(config, {"train.total_timesteps": 9_000}), tmp_path / "first", resume=True)
    with resumed:
        assert (resumed.env_steps, resumed.choices, resumed.config.agent) == (600, [], first.config.agent)


def test_a_run_that_starts_from_weights_takes_their_agent_and_network(tmp_path):
    short = {"total_timesteps": 100, "eval_episodes": 1}
    agent = {"name": "ppo", "hidden": [8], "convolutions": False}
    Trainer({"agent": agent, "train": short}, tmp_path / "old", env=Snake).train()
    with Trainer({"train": {"total_timesteps": 5_000}}, tmp_path / "new", env=Snake, init_from=tmp_path / "old") as new:
        obs = np.random.default_rng(0).integers(0, 4, (20, 10, 10), np.uint8)
        np.testing.assert_array_equal(new.agent.policy.act(obs), load_policy(tmp_path / "old").act(obs))
