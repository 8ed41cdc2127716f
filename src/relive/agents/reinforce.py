"""REINFORCE (Williams 1992): one gradient step over all episodes that have finished."""

import numpy as np
import torch
from torch import Tensor

from relive.agents.common.base import training
from relive.agents.common.estimators import advantages
from relive.agents.common.on_policy import OnPolicyAgent, OnPolicyConfig, standardized
from relive.agents.common.registry import register_agent, register_policy_cfg
from relive.agents.common.rollout import Trajectories
from relive.core import nested
from relive.core.nested import Array
from relive.core.schedules import Scheduled


@register_policy_cfg("reinforce")
class ReinforceConfig(OnPolicyConfig):
    """The settings of `Reinforce`."""

    learning_rate: Scheduled = 3e-3
    """Adam's step size."""
    baseline: bool = True
    """Whether a learned value is subtracted from the returns. It also bootstraps truncated episodes."""


def policy_gradient_loss(log_prob: Tensor, advantage: Tensor) -> Tensor:
    return -(log_prob * advantage.detach()).mean()


@register_agent("reinforce")
class Reinforce(OnPolicyAgent):
    """The Monte Carlo policy gradient, for study and as a simple baseline. It takes any action space."""

    config_class = ReinforceConfig

    def update(self) -> dict[str, float]:
        policy, config = self.policy, self.config
        if (steps := self.take_steps(finished_only=True)) is None:
            return {}
        steps = Trajectories.of(steps)
        returns = self.discounted_returns(steps)
        unit = self.fit_critic_to(returns)
        rate = self.now(config.learning_rate)
        with training(policy):
            features = policy.features(policy.tensors(steps.obs), None)
            log_prob, entropy = self.evaluate_actions(steps, features)
            advantage = self.tensor(returns) - (policy.critic(features)[:, 0] if config.baseline else 0)
            weights = standardized(advantage) if config.normalize_advantages else advantage
            policy_loss = policy_gradient_loss(log_prob, weights)
            value_loss = (advantage / unit).square().mean() * config.baseline
            loss = policy_loss + config.value_weight * value_loss
            self.optimizer.minimize(loss - self.now(config.entropy_weight) * entropy.mean(), rate)
        self.updates += 1
        self.end_update(steps)
        metrics = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy.mean(), "loss": loss}
        return {name: float(value.detach()) for name, value in metrics.items()} | {"learning_rate": rate}

    @torch.no_grad()
    def discounted_returns(self, steps: Trajectories) -> Array:
        """Return the discounted sum [T] of each step's rewards to the end of its episode."""
        blank = np.zeros(len(steps.reward), np.float32)
        final_value = blank.copy()
        if self.config.baseline and len(cuts := np.flatnonzero(steps.ends & ~steps.terminated)):
            final_obs = self.policy.tensors(nested.take(steps.next_obs, cuts))
            final_value[cuts] = self.policy.critic(self.policy.features(final_obs, None))[:, 0].cpu().numpy()
        return advantages(steps.reward, blank, final_value, steps.terminated, steps.ends, self.config.gamma, 1.0)

    def describe(self) -> list[str]:
        return [f"episode returns(γ={self.config.gamma:g})", "REINFORCE"]
