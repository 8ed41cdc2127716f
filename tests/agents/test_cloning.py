"""`bc`, `iql`, and the parts that let another agent go on from a clone."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from relive.agents import BC, DQN, IQL, PPO, SAC, TQC
from relive.agents.common.demonstrations import Demonstrations
from relive.agents.common.handover import weights_from_clone
from relive.agents.common.imitation import mismatch
from relive.agents.common.kernels.cloning import LOSS, add_fused_gradient
from relive.agents.iql import advantage_weights, expectile_loss
from relive.core import nested
from relive.replay import ReplayBuffer
from relive.replay.storage.episode_table import EpisodeTable

OBSERVATIONS = Box(-1, 1, (3,))
MASKED = Dict(observation=OBSERVATIONS, action_mask=MultiBinary(3))
CONTROLS = Box(0, 4, (2,))
MIXED = Dict(move=CONTROLS, pick=Tuple([Discrete(3, start=-1), MultiBinary(2)]))
SMALL = {"hidden": [32], "normalize_observations": False}


def observations(count, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (count, 3)).astype(np.float32)


def teacher(codec, obs):
    """Each choice and each control is a plain function of the observation."""
    choices = (obs[:, : len(codec.sizes)] > 0) * (codec.sizes - 1)
    return codec.decode(choices, 0.8 * obs[:, : codec.control_count])


def one_step_episodes(obs, actions, rewards):
    count = len(rewards)
    return EpisodeTable.packed(obs.repeat(2, 0), actions, rewards, {}, np.ones(count, int), np.ones(count, bool))


def fitted(agent, episodes, updates, held_out=None):
    episodes.add_to(agent.buffer)
    if held_out is not None:
        held_out.add_to(buffer := ReplayBuffer(1_000))
        agent.hold_out(buffer)
    while agent.updates < updates and not agent.has_converged:
        agent.learn(agent.sample(agent.buffer))
        agent.updates += 1
    return agent


@pytest.mark.parametrize("actions", [MultiDiscrete([2, 3]), MIXED], ids=["choices", "mixed"])
def test_bc_copies_a_teacher_on_unseen_observations(actions):
    agent = BC(OBSERVATIONS, actions, SMALL | {"learning_rate": 0.03, "batch_size": 64}, seed=0)
    seen, unseen = (
        one_step_episodes(obs, teacher(agent.policy.codec, obs), np.zeros(len(obs)))
        for obs in (observations(500), observations(100, seed=1))
    )
    metrics = fitted(agent, seen, 200, unseen).held_out_metrics()
    codec = agent.policy.codec
    played = agent.policy.act(observations(100, seed=1))
    accuracy = (codec.choices(played) == codec.choices(unseen.actions)).all(1).mean()
    assert metrics["holdout_accuracy"] == pytest.approx(accuracy)
    assert accuracy > 0.85
    assert np.abs(codec.controls(played) - codec.controls(unseen.actions)).sum(1).mean() < 0.3


def test_bc_stops_once_it_only_memorises_and_keeps_the_earlier_weights():
    agent = BC(OBSERVATIONS, Discrete(2), SMALL | {"learning_rate": 0.03, "patience": 100}, seed=0)
    noise = np.random.default_rng(0).integers(2, size=230)
    seen = one_step_episodes(observations(30), noise[:30], np.zeros(30))
    fitted(agent, seen, 2_000, one_step_episodes(observations(200, seed=1), noise[30:], np.zeros(200)))
    assert agent.has_converged
    assert agent.updates <= 500
    assert agent.held_out_metrics()["holdout_loss"] < agent._held_out_metrics_of(agent.student)["holdout_loss"]


@pytest.mark.parametrize("actions", [Discrete(2), Box(-1, 1, (1,))], ids=["choice", "control"])
def test_iql_takes_the_rare_action_that_pays(actions):
    agent = IQL(OBSERVATIONS, actions, SMALL | {"learning_rate": 0.01, "batch_size": 64, "tau": 0.2}, seed=0)
    pays = np.arange(200) % 4 == 0
    recorded = agent.policy.codec.decode(pays[:, None].astype(int), np.where(pays, 0.8, -0.8)[:, None])
    fitted(agent, one_step_episodes(observations(200), recorded, pays.astype(float)), 80)
    assert np.min(agent.policy.act(observations(20, seed=1))) > 0.3


def test_iql_formulas():
    assert expectile_loss(torch.tensor([2.0, -2.0]), 0.75).tolist() == [3, 1]
    advantage = torch.tensor([-1.0, 1.0])
    assert advantage_weights(1e4 * advantage, 2).tolist() == pytest.approx([np.exp(-2), np.exp(2)])


@pytest.mark.parametrize(
    ("cls", "space", "actions"),
    [(PPO, OBSERVATIONS, MIXED), (DQN, MASKED, Discrete(3)), (SAC, OBSERVATIONS, CONTROLS)],
    ids=["ppo", "dqn", "sac"],
)
def test_the_fused_gradient_is_that_of_the_loss(cls, space, actions):
    assert LOSS.current_digest(None) == LOSS.digest, "update the kernel, and then its digest"
    agent, rng = cls(space, actions, SMALL, seed=0), np.random.default_rng(0)
    policy, optimizer = agent.policy, agent.actor_optimizer if cls is SAC else agent.optimizer
    optimizer.values += torch.randn(len(optimizer.values), generator=torch.Generator().manual_seed(0)) / 3
    obs = observations(40)
    # Some controls lie on a bound, and some choices are forbidden.
    action = policy.codec.decode(rng.integers(policy.codec.sizes, size=(40, len(policy.codec.sizes))), 2 * obs[:, :2])
    if space is MASKED:
        obs = {"observation": obs, "action_mask": rng.integers(2, size=(40, 3), dtype=np.int8)}
    weight = rng.random(40, np.float32)
    optimizer.gradients.fill_(1)
    found = add_fused_gradient(policy, optimizer, obs, action, weight)
    fused = optimizer.gradients.clone()
    optimizer.gradients.fill_(1)
    expected = mismatch(policy, obs, action)
    optimizer.add_gradient(torch.from_numpy(weight) @ expected.loss)
    torch.testing.assert_close(fused, optimizer.gradients, atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(tuple(found), tuple(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("cls", "actions", "settings"),
    [
        (PPO, MIXED, {"activation": "relu"}),
        (DQN, Discrete(3), {"value_quantiles": 4}),
        (TQC, CONTROLS, {}),
    ],
    ids=["ppo", "dqn", "tqc"],
)
def test_an_agent_that_takes_a_clones_weights_acts_as_it_does(cls, actions, settings):
    clone = BC(OBSERVATIONS, actions, SMALL, seed=0).policy
    with torch.no_grad():
        clone.actor.mlp.layers[-1].weight *= 100
    policy, obs = cls(OBSERVATIONS, actions, SMALL | settings, seed=1).policy, observations(50)
    policy.load_state_dict(weights_from_clone(policy, clone.state_dict()))
    nested.map_leaves(lambda *both: np.testing.assert_allclose(*both, atol=0.35), policy.act(obs), clone.act(obs))


def test_demonstrations_take_their_share_of_a_batch_and_only_the_best_are_imitated():
    settings = SMALL | {"batch_size": 32, "learning_starts": 0, "learning_rate": 0.01}
    agent, obs = DQN(OBSERVATIONS, Discrete(3), settings, seed=0), observations(100)
    one_step_episodes(obs, np.zeros(100, int), np.zeros(100)).add_to(agent.buffer)
    is_best = np.arange(100) % 5 == 4
    # By their rewards alone, both recorded actions are worse than the agent's own.
    shown = one_step_episodes(obs, np.where(is_best, 2, 1), np.where(is_best, -1.0, -2.0))
    agent.demonstrations = Demonstrations(agent, shown, share=0.25, weight=30.0, best_share=0.2)
    batch = agent.sample(agent.buffer)
    own_rows = agent.demonstrations.mix_into(batch)
    assert sorted(own_rows) == np.flatnonzero(batch.reward == 0).tolist()
    assert len(own_rows) == 24
    for _ in range(30):
        agent.update()
    assert (agent.policy.act(obs) == 2).all()
