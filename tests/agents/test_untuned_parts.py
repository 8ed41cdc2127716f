"""Quantiles, Munchausen, the KL limit and held actions, each against a known answer."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from relive.agents.common.exploration import RandomRuns
from relive.agents.common.formulas import huber, quantile_loss
from relive.agents.common.remote_actor import ActorSpec, PolicyUpdate, RemoteActor
from relive.nets.optimizer import Adam
from relive.replay import TransitionBatch
from relive.spaces.codec import ActionCodec
from tests.agents.helpers import build, feed
from tests.toys import UNIT, AlwaysPays, Cue


def batch_of(action, reward, discount):
    obs = np.ones((1, 1), np.float32)
    reward, discount = np.float32([reward]), np.float32([discount])
    return TransitionBatch(obs, action, reward, obs, discount, discount == 0, np.ones(1, np.float32), None, {})


def put_out(layer, values):
    with torch.no_grad():
        layer.weight.zero_()
        layer.bias.copy_(torch.tensor(values))


def test_one_quantile_has_the_huber_loss():
    values, targets = torch.tensor([[0.0], [1.0]]), torch.tensor([[3.0], [0.5]])
    torch.testing.assert_close(quantile_loss(values, targets), huber(targets - values)[:, 0])


def test_the_quantile_loss_is_lowest_at_the_quantiles():
    draws = torch.linspace(0, 1_000, 1_001)
    true = torch.tensor([125.0, 375, 625, 875])
    assert all(quantile_loss(true, draws) < quantile_loss(true + 20 * each, draws) for each in [*torch.eye(4), -1])


def test_the_munchausen_target_by_hand():
    settings = {"munchausen_weight": 0.5, "munchausen_temperature": 1.0, "dueling": False}
    agent, _ = build("dqn", partial(AlwaysPays, spaces.Discrete(2)), **settings)
    put_out(agent.target.module.mlp.layers[-1], [np.log(3), 0.0])  # The policy is then 3/4 and 1/4.
    assert agent.td_target(batch_of(np.array([0]), 2, 0.9)).item() == pytest.approx(
        2 + np.log(0.75) / 2 + 0.9 * np.log(4)
    )
    assert agent.td_target(batch_of(np.array([1]), 2, 0)).item() == pytest.approx(2 - 1 / 2)  # Clipped at -1.


def test_tqc_leaves_out_the_highest_quantiles_of_both_critics():
    agent, _ = build("tqc", partial(AlwaysPays, UNIT), value_quantiles=2, dropped_quantiles=2, temperature=1e-9)
    for critics, outputs in ((agent.target.module, ([1.0, 50], [90.0, 3])), (agent.critics, ([0.0, 0], [0.0, 0]))):
        for head, values in zip(critics.heads, outputs, strict=True):
            put_out(head.layers[-1], values)
    batch = batch_of(np.zeros((1, 1), np.float32), 1, 0.5)
    _, errors = agent.critic_loss(batch, torch.ones(1, 1), torch.zeros(1, 1), torch.zeros(1, 1))
    assert errors.item() == pytest.approx(1 + 0.5 * (1 + 3) / 2)


@pytest.mark.parametrize("compiled", [True, False])
def test_a_huge_gradient_of_the_critic_leaves_the_actors_as_it_is(compiled):
    module = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1), nn.Linear(1, 1))
    optimizer = Adam(module, 1.0, compiled=compiled)
    optimizer.clipped_apart = module[1]
    optimizer.gradients.copy_(torch.tensor([0.1, 0.2, 3e4, 4e4, 0.3, 0.4]))
    optimizer.step(0.0)
    torch.testing.assert_close(optimizer.gradients, torch.tensor([0.1, 0.2, 0.6, 0.8, 0.3, 0.4]))


def test_the_kl_limit_ends_an_update_early():
    def updates(limit):
        agent, source = build("ppo", "CartPole-v1", kl_limit=limit, learning_rate=0.02, epochs=10)
        feed(agent, source, 256, update_every=256)
        return agent.updates

    assert updates(1e-4) < 10 < updates(None) == 40


def test_ppo_counts_each_step_once_and_saves_the_counts():
    agent, source = build("ppo", partial(Cue, delay=2), diversity={"weight": 1})
    feed(agent, source, 64, update_every=64)
    assert agent.state_dict()["visit_counts"]["counts"].sum() == 64


def test_held_actions_take_their_share_of_the_steps_and_stay_legal():
    runs, rng, streams = RandomRuns(10, ActionCodec(spaces.Discrete(5))), np.random.default_rng(0), np.arange(50)
    obs = {"observation": np.zeros((50, 1)), "action_mask": np.tile(np.int8([0, 1, 1, 0, 1]), (50, 1))}
    actions = np.array([runs.apply(obs, np.full(50, -1), streams, 0.3, rng) for _ in range(400)])
    is_held = actions >= 0
    assert is_held.mean() == pytest.approx(0.3, abs=0.04)
    assert set(actions[is_held]) == {1, 2, 4}
    assert (actions[1:] == actions[:-1])[is_held[:-1]].mean() == pytest.approx(0.9, abs=0.02)


def test_a_remote_actor_holds_actions_as_long_as_the_learner_would():
    runs = {"length": 1_000, "share": {"start": 1, "end": 0, "steps": 100}}
    agent, _ = build("dqn", partial(AlwaysPays, spaces.Discrete(9)), random_runs=runs, epsilon=1, learning_starts=0)

    def distinct_actions(paced_steps):
        agent.paced_steps = paced_steps
        actor = RemoteActor(ActorSpec.of(agent), seed=0)
        actor.follow(PolicyUpdate.of(agent, 0, greedy=False))
        return len({int(actor.act(np.ones((1, 1), np.float32), np.arange(1))[0]) for _ in range(30)})

    assert distinct_actions(0) == 1 < distinct_actions(100)
