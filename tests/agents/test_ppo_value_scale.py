"""The scale of PPO's critic: how it follows the returns, and that the kernel measures errors in it as torch does."""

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


@pytest.mark.parametrize(("steps", "weight"), [(64, 1 / 16), (1_024, 1.0), (2_048, 1.0)])
def test_after_the_first_rollout_a_short_one_moves_the_values_only_part_of_the_way(steps, weight):
    """Every step is truncated and γ is 0.5, so a state is worth twice its reward."""
    config = {"hidden": [4], "epochs": 1, "learning_rate": 1e-12, "gamma": 0.5}
    agent = PPO(spaces.Box(-1, 1, (1,)), spaces.Discrete(2), config, seed=0)
    obs, ends = np.zeros((steps, 1), np.float32), np.ones(steps, bool)
    second_target = 200 + 0.5 * (200 + weight * 200)
    for level, expected in ((100, 200), (200, 200 + weight * (second_target - 200))):
        agent.store_transition(obs, np.zeros(steps, int), level + np.resize([-1.0, 1.0], steps), obs, ~ends, ends)
        agent.update()
        assert float(agent.policy.critic.mean) == pytest.approx(expected, abs=0.5)
