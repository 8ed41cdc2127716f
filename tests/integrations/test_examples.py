import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from examples.munchausen_dqn import MunchausenDQN
from examples.single_file_dqn import train


def test_the_single_file_dqn_learns():
    returns = train(6_000)
    assert np.mean(returns[-5:]) > 3 * np.mean(returns[:20])


def test_the_munchausen_target_is_the_papers_and_keeps_the_loss_kernel():
    config = {"hidden": [8], "temperature": 0.5, "normalize_observations": False}
    agent = MunchausenDQN(Box(-9, 9, (3,)), Discrete(4), config, seed=0)
    rng = np.random.default_rng(0)
    obs, next_obs = rng.uniform(-9, 9, (2, 16, 3)).astype(np.float32)
    agent.store_transition(obs, rng.integers(4, size=16), rng.random(16), next_obs, rng.random(16) < 0.5, [False] * 16)
    batch = agent.buffer.sample(32)
    q, next_q = (agent.policy(torch.from_numpy(each)).detach() for each in (batch.obs, batch.next_obs))
    log_policy, next_log_policy = (q / 0.5).log_softmax(1), (next_q / 0.5).log_softmax(1)
    bonus = 0.9 * (0.5 * log_policy[range(32), batch.action]).clamp(-1, 0)
    next_value = (next_log_policy.exp() * (next_q - 0.5 * next_log_policy)).sum(1)
    expected = batch.reward + bonus.numpy() + batch.discount * next_value.numpy()
    np.testing.assert_allclose(agent.td_target(batch), expected, atol=1e-5)
    assert agent.is_fused
