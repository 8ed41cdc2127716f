"""Soft actor-critic with twin critics and a learned temperature (Haarnoja et al. 2018)."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, ClassVar

import torch
from gymnasium import Space
from pydantic import Field
from torch import Tensor, nn

from relive.agents.common.base import training
from relive.agents.common.config import BatchSize, Widths
from relive.agents.common.formulas import soft_target, td_error
from relive.agents.common.kernels.sac import SACKernel
from relive.agents.common.loss_kernel import Mirror
from relive.agents.common.off_policy import Metrics, OffPolicyAgent, OffPolicyConfig
from relive.agents.common.policy import BasePolicy, Exploration
from relive.agents.common.registry import register_agent, register_policy_cfg
from relive.core.nested import Array, Nested
from relive.core.settings import Fraction, NonNegative, Number, Positive, PositiveCount
from relive.nets.distributions import LOG_STD_RANGE, squashed_gaussian
from relive.nets.mlp import MLP
from relive.nets.ops import Ops
from relive.nets.optimizer import Adam, Target
from relive.replay import TransitionBatch
from relive.spaces.leaves import is_control, leaf_spaces


class SoftActorConfig(OffPolicyConfig):
    hidden: Widths = Field(default=[256, 256])
    """The widths of the hidden layers of the actor and of each critic."""
    batch_size: BatchSize = 256
    """Transitions in the batch of each gradient step."""
    temperature: Positive = 1.0
    """The initial weight of the entropy bonus."""
    learn_temperature: bool = True
    """Adjust the temperature so that the policy's entropy meets `target_entropy`."""
    target_entropy: Number | None = None
    """The entropy to aim for, of actions scaled to [-1, 1]. By default minus the number of actions."""
    imitation_weight: NonNegative = 0.0
    """The weight of a behaviour cloning loss: the squared distance of the mean action from the stored one."""


@register_policy_cfg("sac")
class SACConfig(SoftActorConfig):
    """The settings of `SAC`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        **OffPolicyConfig.search_space,
        "train.update_frequency": [1, 2, 4, 8],
        "agent.tau": [0.005, 0.01, 0.02, 0.05],
        "agent.temperature": [0.03, 0.1, 0.3, 1.0],
        "replay.n_step": [1, 2, 3],
    }

    network_keys = (*SoftActorConfig.network_keys, "critic_layer_norm")

    tau: Fraction = 0.005
    """The fraction by which the target critics move towards the online ones after every gradient step."""
    critic_layer_norm: bool = False
    """Put LayerNorm in the critics. With `critic_dropout` and a large `actor_interval` this is DroQ."""
    critic_dropout: Annotated[Number, Field(ge=0, lt=1)] = 0.0
    """The dropout probability in the critics."""
    actor_interval: PositiveCount = 1
    """Critic steps for each step of the actor."""


class SquashedPolicy(BasePolicy):
    """A Gaussian passed through tanh, so that actions stay within their bounds."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: SoftActorConfig) -> None:
        super().__init__(observation_space, action_space, config)
        self.network = self.new_network(2 * self.codec.control_count)

    def decide(self, output: Any, exploration: Exploration, ops: Ops) -> tuple[Any, Any]:
        count = self.codec.control_count
        raw = output[:, :count]
        if not exploration.greedy:
            raw = raw + ops.exp(output[:, count:].clip(*LOG_STD_RANGE)) * ops.normal(raw)
        return output[:, :0], ops.tanh(raw)


class Temperature(nn.Module):
    def __init__(self, config: SoftActorConfig, controls: int, device: torch.device) -> None:
        super().__init__()
        self.log_value = nn.Parameter(torch.full((1,), math.log(config.temperature), device=device))
        self.target_entropy = -controls if config.target_entropy is None else config.target_entropy


class Critics(nn.Module):
    """Two Q-networks over an observation and controls, which share an encoder."""

    def __init__(self, policy: BasePolicy, *, layer_norm: bool = False, dropout: float = 0.0, outputs: int = 1) -> None:
        super().__init__()
        config = policy.config
        self.encoder = policy.new_encoder()
        sizes = (self.encoder.size + policy.codec.control_count, config.hidden, outputs, config.activation)
        self.heads = nn.ModuleList(MLP(*sizes, layer_norm=layer_norm, dropout=dropout) for _ in range(2))

    def forward(self, obs: Nested, controls: Tensor) -> Tensor:
        """Return values [2, B]."""
        inputs = torch.cat([self.encoder(obs), controls], 1)
        return torch.stack([head(inputs)[:, 0] for head in self.heads])


class SoftActor(OffPolicyAgent):
    """The actor's side of SAC, for any critic. `actor` is the squashed policy that is trained."""

    policy_class: ClassVar[type[BasePolicy]] = SquashedPolicy

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any = None, **options: Any):
        super().__init__(observation_space, action_space, config, **options)
        self.require_action_range()
        self.temperature = Temperature(self.config, self.actor.codec.control_count, self.device)
        self.actor_optimizer = self.new_optimizer(self.actor.network)
        self.temperature_optimizer = Adam(self.temperature, compiled=self.config.fused)

    @property
    def actor(self) -> SquashedPolicy:
        return self.policy

    @classmethod
    def unsupported(cls, observation_space: Space[Any], action_space: Space[Any]) -> str | None:
        if all(is_control(leaf) for _, leaf in leaf_spaces(action_space)):
            return None
        return f"needs actions in a float Box, but this is {action_space}"

    def improve_actor(self, obs: Nested, stored: Tensor, value_of: Any, noise: Tensor, rate: float) -> Metrics:
        """Raise `value_of(controls)` [B] plus the entropy, then adjust the temperature."""
        with training(self.actor):
            output = self.actor.network(obs)
        controls, log_prob = squashed_gaussian(output, noise)
        temperature, value = self.temperature.log_value.detach().exp(), value_of(controls)
        loss = (temperature * log_prob - value).mean()
        if self.config.imitation_weight:
            loss = loss + self.config.imitation_weight * (output.chunk(2, 1)[0].tanh() - stored).square().mean()
        self.actor_optimizer.minimize(loss, rate)
        entropy = -log_prob.detach().mean()
        if self.config.learn_temperature:
            excess = entropy - self.temperature.target_entropy
            self.temperature_optimizer.minimize(self.temperature.log_value[0] * excess, rate)
        mean_q = value.detach().mean()
        return {"actor_loss": loss.detach(), "entropy": entropy, "temperature": temperature[0], "mean_q": mean_q}


@register_agent("sac")
class SAC(SoftActor):
    """Soft actor-critic, for continuous actions such as steering or torques."""

    config_class: ClassVar[type[SACConfig]] = SACConfig
    loss_kernel: SACKernel

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any = None, **options: Any):
        super().__init__(observation_space, action_space, config, **options)
        with self.seeded():
            self.critics = self.new_critics()
        self.critics.to(self.device).eval()
        self.critic_optimizer = self.new_optimizer(self.critics)
        self.target = Target(self.critics, self.critic_optimizer)
        self.loss_kernel = SACKernel(self, LOSS)

    def new_critics(self) -> Critics:
        return Critics(self.actor, layer_norm=self.config.critic_layer_norm, dropout=self.config.critic_dropout)

    def learn(self, batch: TransitionBatch) -> tuple[Any, Metrics]:
        rate = self.now(self.config.learning_rate)
        noise = self.noise(2, len(batch.reward), self.actor.codec.control_count)
        moves_actor = self.updates % self.config.actor_interval == 0
        if self.uses_kernel:
            errors, metrics = self.loss_kernel.soft_step(batch, noise, rate, moves_actor)
        else:
            # Dropout draws from torch's generator, and DroQ has it in the target critics too.
            with self.seeded(), training(self.critics, *self.target.module.heads):  # type: ignore[misc]
                errors, metrics = self.soft_step(batch, noise, rate, moves_actor)
        self.target.follow(self.config.tau)
        return errors, metrics | {"learning_rate": rate}

    def soft_step(self, batch: TransitionBatch, noise: Array, rate: float, moves_actor: bool) -> tuple[Any, Metrics]:
        """`noise` [2, B, C] draws the actions at `obs` and at `next_obs`."""
        obs, stored = self.actor.tensors(batch.obs), self.tensor(self.actor.codec.controls(batch.action))
        loss, errors = self.critic_loss(batch, obs, stored, self.tensor(noise[1]))
        self.critic_optimizer.minimize(loss, rate)
        metrics = {"loss": loss.detach()}
        if moves_actor:
            metrics |= self.improve_actor(obs, stored, partial(self.actor_value, obs), self.tensor(noise[0]), rate)
        return errors, metrics

    def actor_value(self, obs: Nested, controls: Tensor) -> Tensor:
        """Return the value [B] that the actor raises."""
        values = self.critics(obs, controls)
        # Dropout already makes the critics cautious, so DroQ's actor follows their mean.
        return values.mean(0) if self.config.critic_dropout else values.amin(0)

    def critic_loss(self, batch: TransitionBatch, obs: Nested, stored: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss, and the size of the TD errors [B], averaged over the critics."""
        reward, discount, weight = self.tensor((batch.reward, batch.discount, batch.weight))
        with torch.no_grad():
            next_obs = self.actor.tensors(batch.next_obs)
            next_controls, next_log_prob = squashed_gaussian(self.actor.network(next_obs), noise)
            next_qs = self.target.module(next_obs, next_controls)
            target = soft_target(reward, discount, next_qs, next_log_prob, self.temperature.log_value.exp())
        errors = td_error(self.critics(obs, stored), target.expand(2, -1))
        return (weight * errors.square()).mean(), errors.detach().abs().mean(0)

    def held_out_loss(self, batch: TransitionBatch) -> Tensor:
        stored = self.tensor(self.actor.codec.controls(batch.action))
        return self.critic_loss(batch, self.actor.tensors(batch.obs), stored, self.tensor(self.noise(*stored.shape)))[0]


LOSS = Mirror(
    "5ba32a58",
    lambda sac: (
        *(sac.soft_step, sac.critic_loss, sac.improve_actor, sac.critics.forward, sac.actor.tensors),
        *(sac.actor_value, sac.tensor, squashed_gaussian, soft_target, td_error),
    ),
)
