"""Munchausen DQN (Vieillard et al. 2020): DQN with another target.

relive train --env CartPole-v1 --agent munchausen --set "imports=[examples/munchausen_dqn.py]"
"""

import torch
from pydantic import Field

from relive.agents import DQN, DQNConfig, register_agent
from relive.nets import masked
from relive.replay import TransitionBatch


class MunchausenConfig(DQNConfig):
    temperature: float = Field(default=0.03, gt=0)
    """The temperature of the softmax that turns action values into a policy."""
    bonus_scale: float = Field(default=0.9, ge=0, le=1)
    """The weight of the taken action's log-probability, which is added to the reward."""


@register_agent("munchausen")
class MunchausenDQN(DQN):
    config_class = MunchausenConfig
    default_replay = DQN.default_replay | {"n_step": 1}  # The bonus is that of one step.

    def td_target(self, batch: TransitionBatch) -> torch.Tensor:
        action, reward, discount = self.tensor((self.policy.codec.choices(batch.action), batch.reward, batch.discount))
        q, value = self.soft_values(batch.obs)
        _, next_value = self.soft_values(batch.next_obs)
        scaled_log_prob = q.gather(1, action)[:, 0] - value
        return reward + self.config.bonus_scale * scaled_log_prob.clamp(min=-1) + discount * next_value

    def soft_values(self, obs) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the target network's Q [B, A], and its soft maximum [B] over the legal actions."""
        q = self.policy.values(self.target(self.policy.tensors(obs)))
        temperature = self.config.temperature
        return q, temperature * masked(q / temperature, self.legal(obs)).logsumexp(1)
