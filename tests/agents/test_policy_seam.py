"""A policy acts with explicit state, apart from its learner, and an agent keeps its own counts."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch
from gymnasium import spaces

from relive import InputError, evaluate
from relive.agents import DQN, PPO, SAC, BasePolicy, BeliefSAC, Exploration, QPolicy
from relive.agents.common.remote_actor import ActorSpec, PolicyUpdate, RemoteActor
from relive.agents.common.streams import StreamTable
from tests.agents.helpers import build, feed
from tests.toys import UNIT

WIDE, FOUR = spaces.Box(-1, 1, (8,)), spaces.Discrete(4)


@pytest.mark.parametrize(
    "agent", [DQN(WIDE, FOUR, seed=0), SAC(WIDE, UNIT, seed=0), PPO(WIDE, UNIT, {"gru_size": 8}, seed=0)]
)
def test_threads_that_share_a_policy_get_their_own_actions(agent):
    def act(number):
        return agent.policy.act(batches[number], env_ids=np.arange(16) + 16 * number)

    batches = np.random.default_rng(0).normal(0, 3, (300, 16, 8)).astype(np.float32)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(act, range(300)))
    agent.policy.reset()
    np.testing.assert_allclose(together, list(map(act, range(300))), atol=1e-6)


@pytest.mark.parametrize(
    "agent", [PPO(WIDE, UNIT, {"gru_size": 8, "initial_log_std": -3}, seed=0), BeliefSAC(WIDE, UNIT, seed=0)]
)
def test_a_step_depends_only_on_its_arguments(agent):
    policy, obs = agent.policy, np.ones((2, 8), np.float32)
    first, state, _ = policy.step(obs, policy.initial_state(2), np.random.default_rng(0), Exploration())
    again = [policy.step(obs, deepcopy(state), np.random.default_rng(0), Exploration())[0] for _ in range(2)]
    assert np.array_equal(*again)
    assert not np.array_equal(first, again[0])


@pytest.mark.parametrize(("name", "config"), [("dqn", {"learning_starts": 16}), ("ppo", {"gru_size": 4, "epochs": 1})])
def test_using_the_policy_in_mid_run_changes_nothing(name, config):
    def run(evaluates):
        agent, source = build(name, "CartPole-v1", **config)
        feed(agent, source, 64, update_every=16)
        if evaluates:
            evaluate(agent.policy, "CartPole-v1", 2, deterministic=False)
            agent.policy.act(np.ones((4, 4), np.float32), deterministic=False)
        return feed(agent, source, 64, update_every=16)

    assert run(True) == run(False)


def test_warm_up_follows_the_buffer():
    agent, source = build("dqn", "CartPole-v1", learning_starts=100, replay={"capacity": 50})
    assert feed(agent, source, 104, update_every=4)
    resumed, _ = build("dqn", "CartPole-v1", learning_starts=100, replay={"capacity": 50})
    resumed.load_state_dict(agent.state_dict())
    assert feed(resumed, source, 96, update_every=4) == {}
    assert not resumed.current_exploration().random, "a trained policy refills the buffer itself"
    assert feed(resumed, source, 4, update_every=4)


def test_a_remote_actor_builds_no_learner(monkeypatch):
    agent = DQN(WIDE, FOUR, {"learning_starts": 0, "epsilon": 0}, seed=0)
    monkeypatch.setattr(DQN, "__init__", None)
    actor, obs = RemoteActor(ActorSpec.of(agent), 0), np.eye(8, dtype=np.float32)
    actor.follow(PolicyUpdate.of(agent, 0, greedy=False))
    assert np.array_equal(actor.act(obs, np.arange(8)), agent.policy.act(obs))


def test_an_agent_that_explores_in_its_own_way_does_so_remotely():
    class Stubborn(DQN):
        def explore(self, obs, env_ids):
            return np.full(len(env_ids), 3)

    agent = Stubborn(WIDE, FOUR)
    actor = RemoteActor(ActorSpec.of(agent), 0)
    actor.follow(PolicyUpdate.of(agent, 0, greedy=False))
    assert actor.act(np.zeros((2, 8), np.float32), np.arange(2)).tolist() == [3, 3]


def test_a_policy_may_still_define_choose_alone():
    class Counting(BasePolicy):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.network = torch.nn.Linear(1, 1)

        def choose(self, obs, deterministic, env_ids, reward):
            self.remember(env_ids, self.recall(env_ids, 1) + 1)
            return self.recall(env_ids, 1)[:, 0].astype(int)

    agent = type("Own", (DQN,), {"policy_class": Counting})(WIDE, FOUR, {"learning_starts": 0})
    obs = np.zeros((2, 8), np.float32)
    action = agent.select_action(obs)
    agent.store_transition(obs, action, np.zeros(2), obs, [True, False], [False, False])
    assert agent.select_action(obs).tolist() == [1, 2]


def test_a_stream_table_is_a_dict_of_rows():
    rng, table, model = np.random.default_rng(0), StreamTable(), {}
    for _ in range(300):
        ids = rng.choice([-5, 0, 1, 2, 7, 10**12], rng.integers(1, 5), replace=False)
        assert table.get(ids, {"x": np.zeros(len(ids))})["x"].tolist() == [model.get(each, 0) for each in ids]
        if rng.random() < 0.6:
            table.put(ids, {"x": (values := rng.random(len(ids)))})
            model |= dict(zip(ids, values, strict=True))
        else:
            table.drop(ids)
            model = {key: value for key, value in model.items() if key not in ids}


def test_old_overrides_that_cannot_be_honoured_are_refused_by_name():
    with pytest.raises(InputError, match="old `epsilon_greedy` with the new `outputs`"):
        type("Mixed", (QPolicy,), {"epsilon_greedy": QPolicy.epsilon_greedy, "outputs": QPolicy.outputs})
    picky = type("Picky", (PPO,), {"pick": lambda self, steps, name, rows=None: None})
    with pytest.raises(InputError, match=r"now `pick\(column, rows\)`"):
        picky(spaces.Box(-1, 1, (2,)), spaces.Discrete(2))


def test_recall_refuses_a_state_that_it_cannot_see():
    policy, streams = PPO(WIDE, UNIT, {"gru_size": 8}, seed=0).policy, np.arange(2)
    policy.act(np.ones((2, 8), np.float32))
    with pytest.raises(InputError, match="call `step`"):
        policy.recall(streams, 8)
    with pytest.raises(InputError, match="call `step`"):
        policy.remember(streams, np.ones((2, 8), np.float32))
