"""The recurrent DQN's targets by hand, its windows against its acting, and a task that needs a memory."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

from relive import InputError, evaluate, load_config
from relive.agents import RecurrentDQN
from relive.agents.recurrent_dqn import n_step_targets
from tests.agents.helpers import build, feed
from tests.toys import UNIT, Cue

SMALL = {"gru_size": 16, "hidden": [16], "learning_starts": 64, "learning_rate": 0.01, "epsilon": 0.5}
MASKED = spaces.Dict(observation=UNIT, action_mask=spaces.MultiBinary(3))


@pytest.mark.parametrize(
    ("n_step", "expected"),
    [
        (1, [[9, 18, 36, 72], [9, 2], [9, 18]]),
        (2, [[10, 20, 40, 72], [2, 2], [10, 18]]),
        (3, [[11, 22, 40, 72], [2, 2], [10, 18]]),
        (9, [[12, 22, 40, 72], [2, 2], [10, 18]]),
    ],
)
def test_returns_stop_at_the_end_of_a_window_or_an_episode(n_step, expected):
    # A full window, a termination after two steps, and a time limit after two steps.
    mask = torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0], [1, 1, 0, 0]]).bool()
    reward, discount = torch.tensor([1.0, 2, 4, 8]) * mask, 0.5 * mask
    discount[1, 1] = 0
    next_value = torch.tensor([16.0, 32, 64, 128]).expand(3, -1)
    targets = n_step_targets(reward, discount, next_value, mask, n_step)
    assert [row[real].tolist() for row, real in zip(targets, mask, strict=True)] == expected


def put_out(network, values):
    """Make a network give these outputs whatever it sees."""
    with torch.no_grad():
        network.head.layers[-1].weight.zero_()
        network.head.layers[-1].bias.copy_(torch.tensor(values))


@pytest.mark.parametrize(("double", "next_value"), [(True, 8), (False, 16)])
@pytest.mark.parametrize("terminated", [True, False])
def test_errors_loss_and_priorities_of_a_padded_window(double, next_value, terminated):
    replay = {"length": 4, "burn_in": 2, "alpha": 1, "eps": 1e-9}
    config = {"gamma": 0.5, "n_step": 2, "double": double, "learning_starts": 0, "batch_size": 64, "replay": replay}
    agent = RecurrentDQN(MASKED, spaces.Discrete(3, start=5), config, seed=0)
    # Three advantages, then the state's value. The last action looks best to both, but is illegal.
    put_out(agent.policy.network, [0.0, 1, 5, 2])
    put_out(agent.target.module, [16.0, 8, 36, 20])
    obs = {"observation": np.zeros((1, 1), np.float32), "action_mask": np.int8([[1, 1, 0]])}
    for action, reward, ends in [(5, 1.0, False), (6, 2.0, False), (5, 4.0, True)]:
        agent.buffer.add(obs, [action], [reward], obs, [ends and terminated], [ends and not terminated])

    batch = agent.buffer.get(agent.buffer.ids()[:1])
    assert batch.mask.tolist() == [[False, False, True, True, True, False]]
    last_value = 0 if terminated else next_value
    targets = np.array([1 + 2 / 2 + next_value / 4, 2 + 4 / 2 + last_value / 4, 4 + last_value / 2])
    expected = targets - [0, 1, 0]
    batch.weight[:] = 0.5
    loss, errors, mean_q = agent.loss(batch)
    assert errors[0].tolist() == pytest.approx([*expected, 0])
    assert loss.item() == pytest.approx(0.5 * (expected - 0.5).mean())
    assert mean_q.item() == pytest.approx(1 / 3)

    agent.config.learning_rate = 0.0
    put_out(agent.policy.network, [0.0, 1, 5, 2])
    agent.update()
    priorities = [0.9 * expected[first:].max() + 0.1 * expected[first:].mean() for first in range(3)]
    weights = agent.buffer.get(agent.buffer.ids(), beta=1).weight
    assert weights / weights[0] == pytest.approx(priorities[0] / np.array(priorities), rel=1e-4)


@pytest.mark.parametrize("burn_in", [0, 3])
def test_a_window_has_the_values_that_acting_had(burn_in):
    seen = spaces.Dict(level=spaces.Discrete(2, start=3), position=UNIT)
    agent = RecurrentDQN(seen, spaces.Discrete(2), SMALL | {"replay": {"length": 2, "burn_in": burn_in}}, seed=0)
    rng = np.random.default_rng(0)
    observations = [{"level": rng.integers(3, 5, 1), "position": rng.random((1, 1), np.float32)} for _ in range(13)]
    acted = []
    for time in range(12):
        if time % 6 == 0:
            state = agent.policy.initial_state(1)
        obs, next_obs = observations[time : time + 2]
        values, state = agent.policy.predict(obs, state)
        acted.append(values[0])
        agent.store_transition(obs, agent.select_action(obs), np.ones(1), next_obs, [time % 6 == 5], [False])
    replayed = agent.unroll(agent.policy.network, agent.buffer.get(agent.buffer.ids()))
    np.testing.assert_allclose(replayed[:, 0].detach(), acted, atol=1e-5)


@pytest.mark.parametrize(
    ("config", "replay"),
    [({}, {}), ({"fused": False, "dueling": False, "tau": 0.2}, {"buffer_name": "RecentTopReplayBuffer"})],
)
def test_it_remembers_a_cue(config, replay):
    env = partial(Cue, UNIT, spaces.Discrete(3), delay=2, masked=True)
    replay = replay | {"length": 3, "burn_in": 1}
    agent, source = build("recurrent_dqn", env, **SMALL | config, target_update_interval=20, replay=replay)
    feed(agent, source, 800, update_every=8)
    # Without a memory the mean is 0.5.
    assert evaluate(agent.policy, env, episodes=20, seed=0).summary()["mean_return"] == 1


@pytest.mark.parametrize("key", ["agent.value_quantiles", "agent.munchausen_weight", "replay.n_step"])
def test_keys_of_dqn_that_it_would_ignore_are_refused(key):
    with pytest.raises(InputError, match=key):
        RecurrentDQN(UNIT, spaces.Discrete(2), load_config({"agent": {"name": "recurrent_dqn"}}, {key: 1}))
