"""Truncated quantile critics (Kuznetsov et al. 2020): SAC whose critics learn the distribution of the return.

Leaving out the highest quantiles curbs overestimation more gently than taking the lower of two critics does.
"""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

import torch
from gymnasium import Space
from pydantic import Field, model_validator
from torch import Tensor

from relive.agents.common.config import BatchSize, Widths
from relive.agents.common.formulas import quantile_loss
from relive.agents.common.kernels.tqc import TQCKernel
from relive.agents.common.loss_kernel import Mirror
from relive.agents.common.registry import register_agent, register_policy_cfg
from relive.agents.sac import SAC, Critics, SACConfig
from relive.core.nested import Nested
from relive.core.schedules import Scheduled
from relive.core.settings import Count, Fraction, Positive, PositiveCount
from relive.nets.distributions import squashed_gaussian
from relive.replay import TransitionBatch


@register_policy_cfg("tqc")
class TQCConfig(SACConfig):
    """The settings of `TQC`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        **SACConfig.search_space,
        "agent.dropped_quantiles": [0, 1, 3, 5],
    }

    network_keys = (*SACConfig.network_keys, "value_quantiles")

    hidden: Widths = Field(default=[128, 128])
    """The widths of the hidden layers of the actor and of each critic."""
    batch_size: BatchSize = 128
    """Transitions in the batch of each gradient step."""
    learning_rate: Scheduled = 1e-3
    """Adam's step size."""
    temperature: Positive = 0.1
    """The initial weight of the entropy bonus."""
    tau: Fraction = 0.01
    """The fraction by which the target critics move towards the online ones after every gradient step."""
    critic_layer_norm: bool = True
    """Put LayerNorm in the critics."""
    actor_interval: PositiveCount = 2
    """Critic steps for each step of the actor."""
    value_quantiles: Annotated[PositiveCount, Field(le=256)] = 16
    """How many quantiles of the return each of the two critics learns."""
    dropped_quantiles: Count = 3
    """How many of both critics' highest quantiles the targets leave out. Dropping more lowers the value estimates."""

    @model_validator(mode="after")
    def _keeps_a_quantile(self) -> Self:
        if self.dropped_quantiles >= 2 * self.value_quantiles:
            raise ValueError("dropped_quantiles must be below twice value_quantiles")
        return self


class QuantileCritics(Critics):
    def forward(self, obs: Nested, controls: Tensor) -> Tensor:
        """Return quantiles [B, 2, N]."""
        inputs = torch.cat([self.encoder(obs), controls], 1)
        return torch.stack([head(inputs) for head in self.heads], 1)


@register_agent("tqc")
class TQC(SAC):
    """SAC with truncated quantile critics: the first choice for continuous actions."""

    config_class = TQCConfig

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any = None, **options: Any):
        super().__init__(observation_space, action_space, config, **options)
        self.loss_kernel = TQCKernel(self, LOSS)

    def new_critics(self) -> Critics:
        config = self.config
        options = {"layer_norm": config.critic_layer_norm, "dropout": config.critic_dropout}
        return QuantileCritics(self.actor, outputs=config.value_quantiles, **options)

    def actor_value(self, obs: Nested, controls: Tensor) -> Tensor:
        return self.critics(obs, controls).mean((1, 2))

    def critic_loss(self, batch: TransitionBatch, obs: Nested, stored: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        reward, discount, weight = self.tensor((batch.reward, batch.discount, batch.weight))
        with torch.no_grad():
            next_obs = self.actor.tensors(batch.next_obs)
            next_controls, next_log_prob = squashed_gaussian(self.actor.network(next_obs), noise)
            pooled = self.target.module(next_obs, next_controls).flatten(1).sort(1).values
            kept = pooled[:, : pooled.shape[1] - self.config.dropped_quantiles]
            next_values = kept - self.temperature.log_value.exp() * next_log_prob[:, None]
            targets = (reward[:, None] + discount[:, None] * next_values)[:, None]
        quantiles = self.critics(obs, stored)
        errors = (targets.mean(2) - quantiles.detach().mean(2)).abs().mean(1)
        return (weight[:, None] * quantile_loss(quantiles, targets)).mean(), errors


LOSS = Mirror(
    "358e29e1",
    lambda tqc: (
        *(tqc.soft_step, tqc.critic_loss, tqc.improve_actor, tqc.critics.forward, tqc.actor.tensors),
        *(tqc.actor_value, tqc.tensor, squashed_gaussian, quantile_loss),
    ),
)
