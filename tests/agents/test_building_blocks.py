import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch import nn

from relive import InputError
from relive.agents import DQN, OffPolicyAgent, QPolicy
from relive.nets import Adam, Target

SPACES = Box(0, 1, (2,)), Discrete(2)


def test_a_target_refuses_an_optimiser_of_more_than_its_module():
    both = nn.ModuleList([nn.Linear(3, 3), nn.Linear(3, 3)])
    with pytest.raises(ValueError, match="just its module"):
        Target(both[1], Adam(both))


def test_a_policy_that_chooses_itself_keeps_its_own_names_and_warms_up_at_random():
    class AlwaysOne(QPolicy):
        def initial_state(self, count):
            return torch.zeros(count, 8)

        def choose(self, obs, deterministic, env_ids, reward):
            return np.ones(len(obs), int)

    class Agent(DQN):
        policy_class = AlwaysOne

    agent, obs = Agent(*SPACES, seed=0), np.zeros((50, 2), np.float32)
    assert set(agent.select_action(obs)) == {0, 1}
    assert set(agent.select_action(obs, deterministic=True)) == {1}


def test_an_off_policy_agent_needs_a_policy_class():
    class Agent(OffPolicyAgent):
        def learn(self, batch):
            return None, {}

    with pytest.raises(InputError, match="policy_class"):
        Agent(*SPACES)
