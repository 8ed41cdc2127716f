"""PPO's kernel measures the critic's error as torch does, whatever its scale."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from relive.agents import PPO


class InRewardUnits(PPO):
    def fit_critic_to(self, returns):
        super().fit_critic_to(returns)
        return 1.0


@pytest.mark.parametrize(("agent_class", "reward_size"), [(PPO, 0.0), (InRewardUnits, 5.0)])
def test_the_fused_value_loss_equals_that_of_torch(agent_class, reward_size):
    def trained(fused):
        config = {"fused": fused, "hidden": [16], "epochs": 2, "normalize_rewards": True}
        agent = agent_class(spaces.Box(-1, 1, (3,)), spaces.Discrete(2), config, seed=0)
        rng = np.random.default_rng(0)
        obs = rng.uniform(-1, 1, (32, 3)).astype(np.float32)
        ends = np.ones(32, bool)
        agent.store_transition(obs, rng.integers(0, 2, 32), reward_size * rng.normal(size=32), obs, ends, ~ends)
        assert agent.is_fused == fused
        return agent.update()["value_loss"], agent.policy.critic.state_dict()

    (loss, weights), (expected_loss, expected_weights) = trained(True), trained(False)
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    torch.testing.assert_close(weights, expected_weights, atol=1e-5, rtol=1e-4)
