"""A user's own source, agent or buffer in the trainer."""

import warnings

import gymnasium as gym
import numpy as np
import pytest

from relive import InputError, Trainer, load_config
from relive.agents import PPO, AgentConfig, BaseAgent, Reinforce, register_agent
from relive.agents.common.base import POLICY_REGISTRY
from relive.core import Steps
from relive.core.errors import NotFiniteError
from relive.envs import VectorSource
from relive.replay import BUFFER_REGISTRY, BaseReplayBuffer, register_buffer
from relive.train import Block, Pacer, SourceInfo
from relive.train.episodes import WINDOW, EpisodeStats
from tests.league.games import Ambush
from tests.train.helpers import trainer

QUIET = {"tensorboard": False, "eval_episodes": 0}


class Clock:
    """Two streams that show the time, in episodes of five steps. It reuses its array, and returns lists."""

    observation_space, action_space = gym.spaces.Box(0, np.inf, (1,)), gym.spaces.Discrete(2)

    def __init__(self, **changes):
        self.obs, self.changes, self.is_closed = np.zeros((2, 1), np.float32), changes, False

    def collect(self, choose_actions):
        self.obs += 1
        action, ends = choose_actions(self.obs, np.arange(2)), self.obs[:, 0] % 5 == 0
        fields = {"obs": self.obs, "action": action, "reward": [1, 2], "next_obs": self.obs + 1, "env_ids": [0, 1]}
        return Steps(**fields | {"terminated": ends, "truncated": [0, 0]} | self.changes)

    def state_dict(self):
        return {"obs": self.obs}

    def load_state_dict(self, state):
        self.obs = state["obs"]

    def close(self):
        self.is_closed = True


def config(steps, agent="dqn", **train):
    return {"agent": {"name": agent, "hidden": [8]}, "train": {"total_timesteps": steps} | QUIET | train}


def test_an_own_source_trains_and_resumes(tmp_path):
    source = Clock()
    assert Trainer(config(24), tmp_path, source=source).train().mean_return == 7.5
    assert source.is_closed
    resumed = Trainer(config(40), tmp_path, source=Clock(), resume=True)
    resumed.train()
    stored = resumed.agent.buffer.get(resumed.agent.buffer.ids())
    assert stored.obs[:, 0].tolist() == np.arange(1, 21).repeat(2).tolist()


def test_a_vector_source_of_a_foreign_vector_env_trains(tmp_path):
    source = VectorSource(gym.make_vec("CartPole-v1", 2, "sync"))
    assert Trainer(config(200), tmp_path, source=source).train().metrics["episodes"] > 0


def test_a_block_source_is_told_how_many_steps_are_wanted(tmp_path):
    class Blocks(Clock):
        info = SourceInfo({"": (Clock.observation_space, Clock.action_space)}, "blocks")

        def prepare(self, agents):
            return Pacer()

        def start(self, learner, resumed):
            self.wanted = []

        def collect(self, learner, wanted):
            self.wanted.append(wanted)
            turns = [Clock.collect(self, learner.choose_actions) for _ in range(wanted // 2)]
            return Block(Steps.joined([arrays_of(turn) for turn in turns]), [2] * len(turns))

        def measure(self):
            return {"blocks": len(self.wanted)}

    source = Blocks()
    report = Trainer(config(70, update_frequency=20, log_interval=50), tmp_path, source=source).train()
    assert source.wanted == [20, 20, 10, 10, 10]
    assert (report.metrics["blocks"], report.metrics["episodes"], report.mean_return) == (5, 14, 7.5)


def arrays_of(steps):
    return Steps(*(np.array(getattr(steps, name)) for name in Steps.__slots__[:7]))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (Clock, "Call it first"),
        (gym.make("CartPole-v1"), "has no collect"),
        (Clock(reward=[1.0]), "reward: expected shape"),
        (Clock(next_obs=np.zeros((2, 3))), "next_obs: expected shape"),
        (Clock(obs=np.full((2, 1), np.nan)), "not finite"),
        (Clock(env_ids=[1, 1]), "different numbers"),
        (Clock(env_ids=[-1, 0]), "from 0 up"),
    ],
)
def test_a_bad_source_is_refused(source, cause, tmp_path):
    with pytest.raises((InputError, NotFiniteError), match=cause):
        Trainer(config(10), tmp_path, source=source).train()


def test_a_block_counts_the_same_episodes_as_its_turns():
    rng, turns = np.random.default_rng(0), []
    for _ in range(400):
        ids = np.flatnonzero(rng.random(6) < 0.7)
        reward, ends, lives = rng.integers(9, size=(3, len(ids))).astype(float)
        lives[lives < 5] = np.nan
        turns.append(Steps(ids, ids, reward, ids, ends == 0, ends == 1, ids, info={"lives": lives}))
    expected, running = [], {}
    for turn in turns:
        for row, stream in enumerate(turn.env_ids):
            total, length, info = running.pop(stream, (0, 0, {}))
            lives = turn.info["lives"][row]
            running[stream] = total + turn.reward[row], length + 1, info if np.isnan(lives) else {"lives": lives}
            if turn.terminated[row] or turn.truncated[row]:
                expected.append((stream, *running.pop(stream)))
    for parts in (turns, [Steps.joined(turns[:7]), Steps.joined(turns[7:])]):
        stats = EpisodeStats()
        for part in parts:
            stats.add(part)
        assert (stats.count, list(stats.recent)) == (len(expected), expected[-WINDOW:])


@pytest.fixture
def registries():
    """Forget the classes that a test registers."""
    with pytest.MonkeyPatch.context() as patch:
        for registry in (POLICY_REGISTRY, BUFFER_REGISTRY):
            for name, table in vars(registry).items():
                if isinstance(table, dict):
                    patch.setattr(registry, name, table.copy())
        yield


class IdleConfig(AgentConfig):
    live_keys = ("daring",)
    daring: float = 0.5
    epsilon: float = 0.1
    batch_size: int = 4


class Idle(BaseAgent):
    config_class = IdleConfig

    def select_action(self, obs, deterministic=False, *, env_ids=None):
        return np.zeros(len(obs), int)

    def store_transition(self, *_, **__):
        pass

    def update(self):
        return {"own_steps": self.env_steps}


def test_declared_and_usual_keys_are_live_and_resumable(tmp_path, registries):
    register_agent("idle")(Idle)
    run = Trainer(config(10, "idle"), tmp_path, source=Clock())
    assert (run.control("daring", 0.25), run.control("epsilon", 1)) == ("daring: 0.25", "epsilon: 1")
    run.train()
    changed = load_config(config(20, "idle"), {"agent.batch_size": 8, "agent.epsilon": 0.3})
    with Trainer(changed, tmp_path, source=Clock(), resume=True) as run:
        assert (run.agent.config.daring, run.agent.config.epsilon) == (0.25, 0.3)


def test_each_side_of_a_league_has_its_own_warm_up_and_schedules(tmp_path):
    settings = config(120, update_frequency=1) | {"league": {"alternation_steps": 200}}
    run = trainer(tmp_path, settings, env=Ambush, agent__learning_starts=50)
    run.train()
    first, second = run.agents.values()
    assert (first.env_steps, second.env_steps) == (100, 20)
    assert (first.updates > 0, second.updates, second.current_exploration().random) == (True, 0, True)


def test_a_resume_without_the_buffer_warms_up_again(tmp_path):
    settings = config(80, save_buffer=False) | {"env": {"id": "CartPole-v1"}}
    updates = trainer(tmp_path, settings, agent__learning_starts=50).train().metrics["updates"]
    with pytest.warns(UserWarning, match="holds no buffer"):
        run = trainer(tmp_path, settings, resume=True, agent__learning_starts=50, train__total_timesteps=120)
    assert run.train().metrics["updates"] == updates > 0


class Counting(BaseReplayBuffer):
    steps = 0

    def add_episode(self, states, actions=None, rewards=None, network_output=None, *, terminated=True):
        self.steps += len(rewards)

    def sample(self, batch_size):
        raise AssertionError("The run ends before learning starts.")

    def size(self):
        return self.steps


class WithState(Counting):
    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


class WithFile(Counting):
    def save(self, path):
        path.write_text(str(self.steps))

    def load(self, path):
        self.steps = int(path.read_text())


class WithConstructor(WithFile):
    @classmethod
    def load(cls, path):
        WithFile.load(buffer := cls(), path)
        return buffer


@pytest.mark.parametrize(
    ("buffer", "saves", "kept", "notes"),
    [
        (WithState, True, 30, 0),
        (WithFile, True, 30, 0),
        (WithConstructor, True, 30, 0),
        (WithState, False, 0, 0),
        (Counting, True, 0, 1),
    ],
)
def test_a_buffer_that_can_save_itself_is_checkpointed(buffer, saves, kept, notes, tmp_path, registries):
    register_buffer(buffer)
    settings = config(30, checkpoint_interval=10, save_buffer=saves) | {"replay": {"buffer_name": buffer.__name__}}
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        Trainer(settings, tmp_path, source=Clock()).train()
        with Trainer(settings, tmp_path, source=Clock(), resume=True) as run:
            assert len(run.agent.buffer) == kept
    assert sum("Checkpoints leave out" in str(each.message) for each in said) == notes
    assert any("holds no buffer" in str(each.message) for each in said) == (not kept)


@pytest.mark.parametrize(("cls", "method"), [(PPO, "advantages"), (Reinforce, "discounted_returns")])
def test_verify_fails_if_the_agent_mistakes_time_limits_for_ends(cls, method, relive, monkeypatch):
    arguments = "verify", "--set", "env.id=CartPole-v1", "--set", f"agent.name={cls.__name__.lower()}"
    assert "ok  returns" in relive(*arguments)
    right = getattr(cls, method)

    def wrong(self, steps, *values):
        steps.terminated = steps.ends
        return right(self, steps, *values)

    monkeypatch.setattr(cls, method, wrong)
    assert "FAILED" in relive(*arguments, status=1)
