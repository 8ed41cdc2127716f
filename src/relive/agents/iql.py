"""Implicit Q-learning (Kostrikov et al. 2022): offline RL that values only the actions which the data holds.

The policy is a clone that weights each recorded action by how much better than usual it turned out.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field
from torch import Tensor, nn

from relive.agents.common.base import training
from relive.agents.common.cloning import cloning_step
from relive.agents.common.config import AgentConfig, BatchSize, Widths
from relive.agents.common.formulas import td_error
from relive.agents.common.imitation import Clone
from relive.agents.common.off_policy import Metrics, OffPolicyAgent, OffPolicyConfig
from relive.agents.common.registry import register_agent, register_policy_cfg
from relive.core.nested import Nested
from relive.core.schedules import Scheduled
from relive.core.settings import Fraction, NonNegative, Number
from relive.nets.encoders import Encoder
from relive.nets.mlp import MLP
from relive.nets.optimizer import Target
from relive.replay import TransitionBatch

_LARGEST_WEIGHT = 100.0


@register_policy_cfg("iql")
class IQLConfig(OffPolicyConfig):
    """The settings of `IQL`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        **AgentConfig.search_space,
        "agent.expectile": [0.6, 0.7, 0.8, 0.9],
        "agent.inverse_temperature": {"factor": 4},
        "agent.tau": [0.005, 0.01, 0.02, 0.05],
    }

    resumable_keys = (*OffPolicyConfig.resumable_keys, "inverse_temperature")

    hidden: Widths = Field(default=[128, 128])
    """The widths of the hidden layers of the policy and of each critic."""
    batch_size: BatchSize = 256
    """Transitions in the batch of each gradient step."""
    learning_rate: Scheduled = 1e-3
    """Adam's step size."""
    expectile: Annotated[Number, Field(gt=0, lt=1)] = 0.7
    """The expectile of the Q-values that is used as a state's value. 0.5 gives their mean, and values near 1 their
    maximum."""
    inverse_temperature: NonNegative = 2.0
    """An action is cloned with the weight exp(this times its advantage), with advantages in standard deviations of
    the batch. 0 is behaviour cloning."""
    tau: Fraction = 0.05
    """The fraction by which the target critics move towards the online ones after every gradient step."""


def expectile_loss(error: Tensor, expectile: float) -> Tensor:
    """Return squared errors [B], weighted by `expectile` where the target is the higher, and else by the rest."""
    return torch.where(error > 0, expectile, 1 - expectile) * error.square()


def advantage_weights(advantage: Tensor, inverse_temperature: float) -> Tensor:
    """Return the weights [B] of advantage-weighted regression. They do not depend on the rewards' scale."""
    standardized = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
    return (inverse_temperature * standardized).exp().clamp(max=_LARGEST_WEIGHT)


class Values(nn.Module):
    """Two Q-networks and a state's value, which share an encoder."""

    def __init__(self, policy: Clone) -> None:
        super().__init__()
        config, codec = policy.config, policy.codec
        self.encoder = policy.new_encoder()
        inputs = self.encoder.size + codec.logit_count + codec.control_count
        # Among many features the action would be drowned out, so the first choice also picks an output.
        outputs = int(codec.sizes[0]) if codec.logit_count else 1
        self.heads = nn.ModuleList(
            MLP(inputs, config.hidden, outputs, config.activation, layer_norm=True) for _ in range(2)
        )
        self.state_head = MLP(self.encoder.size, config.hidden, 1, config.activation, layer_norm=True)

    def q(self, features: Tensor, action: Tensor, output: Tensor) -> Tensor:
        """Return both values [2, B] of actions [B, logits + C], which are read at the outputs [B, 1]."""
        inputs = torch.cat([features, action], 1)
        return torch.stack([head(inputs).gather(1, output)[:, 0] for head in self.heads])

    def v(self, features: Tensor) -> Tensor:
        """Return the states' values [B]."""
        return self.state_head(features)[:, 0]


@register_agent("iql")
class IQL(OffPolicyAgent):
    """Implicit Q-learning, for recorded play of mixed quality. It takes any action space."""

    config_class = IQLConfig
    policy_class = Clone
    default_replay: ClassVar[Mapping[str, Any]] = {"buffer_name": "ReplayBuffer", "capacity": 1_000_000, "n_step": 3}

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any = None, **options: Any):
        super().__init__(observation_space, action_space, config, **options)
        with self.seeded():
            self.values = Values(self.policy).to(self.device).eval()
        self.optimizer = self.new_optimizer(self.policy.actor)
        self.critic_optimizer = self.new_optimizer(self.values)
        self.target = Target(self.values, self.critic_optimizer)

    def learn(self, batch: TransitionBatch) -> tuple[Any, Metrics]:
        rate = self.now(self.config.learning_rate)
        # No built-in layer here depends on the mode, and switching it takes time.
        with training(self.values) if self.config.encoder else nullcontext():
            loss, errors, q, advantage = self.critic_loss(batch)
        self.critic_optimizer.minimize(loss, rate)
        self.target.follow(self.config.tau)

        weight = batch.weight * advantage_weights(advantage, self.config.inverse_temperature).cpu().numpy()
        found = cloning_step(self.policy, self.optimizer, batch, weight, rate)
        self.policy.fit_std(found.error, weight)
        actor_loss = np.average(found.loss.cpu().numpy(), weights=weight)
        metrics = {"loss": loss.detach(), "actor_loss": actor_loss, "mean_q": q.mean()}
        return errors, metrics | {"learning_rate": rate}

    def critic_loss(self, batch: TransitionBatch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the loss of Q and V, and for each step [B] the size of its TD error, its Q and its advantage."""
        values, lagging = self.values, self.target.module
        assert isinstance(lagging, Values)
        action = self._encoded(batch.action)
        reward, discount, weight = self.tensor((batch.reward, batch.discount, batch.weight))
        with torch.no_grad():
            target = reward + discount * values.v(self._features(values.encoder, batch.next_obs))
            q = lagging.q(self._features(lagging.encoder, batch.obs), *action).amin(0)
        features = self._features(values.encoder, batch.obs)
        advantage = td_error(values.v(features), q)
        errors = td_error(values.q(features, *action), target.expand(2, -1))
        losses = errors.square().mean(0) + expectile_loss(advantage, self.config.expectile)
        return (weight * losses).mean(), errors.detach().abs().mean(0), q, advantage.detach()

    def held_out_loss(self, batch: TransitionBatch) -> Tensor:
        return self.critic_loss(batch)[0]

    def _features(self, encoder: nn.Module, obs: Nested) -> Tensor:
        """Return [B, size] for raw observations. An encoder without weights runs in NumPy, which is quicker."""
        if type(encoder) is Encoder and next(encoder.parameters(), None) is None:
            return self.tensor(encoder.numpy(self.policy.normalized(obs)))
        return encoder(self.policy.tensors(obs))

    def _encoded(self, action: Nested) -> tuple[Tensor, Tensor]:
        """Return one-hot choices beside the controls [B, logits + C], and the first choice [B, 1] or else zeros."""
        codec = self.policy.codec
        choices = codec.choices(action)
        flags = np.zeros((len(choices), codec.logit_count), np.float32)
        np.put_along_axis(flags, choices + (np.cumsum(codec.sizes) - codec.sizes), 1, axis=1)
        first = choices[:, :1] if codec.logit_count else np.zeros((len(choices), 1), np.int64)
        return self.tensor((np.concatenate([flags, codec.controls(action)], 1), first))
