"""REINFORCE (Williams 1992): one gradient step over all episodes that have finished."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive.agents.base import training
from relive.agents.estimators import advantages
from relive.agents.on_policy import OnPolicyAgent, OnPolicyConfig, standardized
from relive.agents.registry import register_policy, register_policy_cfg
from relive.core import nested
from relive.core.schedules import Scheduled


@register_policy_cfg("reinforce")
class ReinforceConfig(OnPolicyConfig):
    learning_rate: Scheduled = 3e-3
    """Adam's step size."""
    baseline: bool = True
    """Subtract a learned value, which also stands in for the rest of an episode cut by a time limit."""


def policy_gradient_loss(log_prob: Tensor, advantage: Tensor) -> Tensor:
    return -(log_prob * advantage.detach()).mean()


@register_policy("reinforce")
class Reinforce(OnPolicyAgent):
    config_class = ReinforceConfig

    def update(self) -> dict[str, float]:
        steps, policy, config = self.take_steps(finished_only=True), self.policy, self.config
        if steps is None:
            return {}
        blank = np.zeros(len(steps["reward"]), np.float32)
        final_value, cuts = blank.copy(), np.flatnonzero(steps["ends"] & ~steps["terminated"])
        if config.baseline and len(cuts):
            with torch.no_grad():
                final_obs = policy.tensors(nested.take(steps["next_obs"], cuts))
                final_value[cuts] = policy.critic(policy.features(final_obs, None))[:, 0].cpu().numpy()
        totals = advantages(steps["reward"], blank, final_value, steps["terminated"], steps["ends"], config.gamma, 1.0)
        returns, unit = self.tensor(totals), self.fit_critic_to(totals)
        rate = self.now(config.learning_rate)
        with training(policy):
            features = policy.features(policy.tensors(steps["obs"]), None)
            log_prob, entropy = policy.judge(
                features, *(self.pick(steps, key) for key in ("choices", "controls", "mask"))
            )
            advantage = returns - policy.critic(features)[:, 0] if config.baseline else returns
            losses: dict[str, Any] = {
                "policy_loss": policy_gradient_loss(
                    log_prob, standardized(advantage) if config.normalize_advantages else advantage
                ),
                "value_loss": (advantage / unit).square().mean() * config.baseline,
                "entropy": entropy.mean(),
            }
            loss = losses["policy_loss"] + config.value_weight * losses["value_loss"]
            self.optimizer.minimize(loss - self.now(config.entropy_weight) * losses["entropy"], rate)
        self.updates += 1
        self.end_update(steps)
        return {name: float(value.detach()) for name, value in (losses | {"loss": loss}).items()} | {
            "learning_rate": rate
        }

    def describe(self) -> list[str]:
        return [f"episode returns(γ={self.config.gamma:g})", "REINFORCE"]
