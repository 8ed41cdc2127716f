"""A discrete choice with continuous parameters, as in P-DQN (Xiong et al. 2018).

An actor proposes parameters for every choice, and the critic values each choice with its own proposal
(Bester et al. 2019). So reward trains the parameters, through the critic.
"""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn
from torch.nn import functional

from relive.agents.common.base import training
from relive.agents.common.formulas import double_q_target, huber, td_error
from relive.agents.common.off_policy import Metrics, OffPolicyConfig
from relive.agents.common.policy import BasePolicy, Exploration
from relive.agents.common.registry import register_agent, register_policy_cfg
from relive.agents.dqn import QLearner
from relive.core.errors import InputError
from relive.core.nested import Nested
from relive.core.schedules import Schedule, Scheduled, ScheduledChance, value_at
from relive.core.settings import Fraction, NonNegative, PositiveCount
from relive.nets.distributions import masked
from relive.nets.mlp import MLP
from relive.nets.ops import NumpyOps
from relive.nets.optimizer import Target
from relive.replay import TransitionBatch
from relive.spaces.codec import ActionCodec

MAX_CHOICES = 256
_SATURATION_PENALTY = 1e-3


@register_policy_cfg("hybrid_dqn")
class HybridConfig(OffPolicyConfig):
    """The settings of `HybridDQN`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        **OffPolicyConfig.search_space,
        "agent.tau": [0.005, 0.01, 0.02, 0.05],
        "agent.epsilon.steps": {"factor": 4},
        "agent.parameter_noise": {"factor": 4},
        "replay.n_step": [1, 2, 3, 5],
    }

    live_keys = ("epsilon", *OffPolicyConfig.live_keys)

    learning_rate: Scheduled = 1e-3
    """Adam's step size."""
    epsilon: ScheduledChance = Schedule(start=1.0, end=0.05, steps=10_000)
    """The probability of a random discrete action with random parameters while training."""
    parameter_noise: Scheduled = 0.1
    """The standard deviation of the exploration noise on the parameters, which are scaled to [-1, 1]."""
    target_update_interval: PositiveCount = 250
    """Env steps between copies to the target critic, if `tau` is 1."""
    tau: Fraction = 0.01
    """Below 1, the fraction by which the target critic moves towards the online one after every gradient step."""
    imitation_weight: NonNegative = 0.0
    """The weight of a behaviour cloning loss on the stored discrete actions and parameters."""


class HybridCritic(nn.Module):
    def __init__(self, policy: BasePolicy, choices: int) -> None:
        super().__init__()
        self.encoder, config = policy.new_encoder(), policy.config
        self.mlp = MLP(self.encoder.size + policy.codec.control_count, config.hidden, choices, config.activation)

    def forward(self, obs: Nested, proposals: Tensor) -> Tensor:
        """Return the value [B, K] of each choice with its own parameters, `proposals` [B, K, C]."""
        features = self.encoder(obs)[:, None].expand(-1, proposals.shape[1], -1)
        values: Tensor = self.mlp(torch.cat([features, proposals], -1))
        return values.diagonal(dim1=1, dim2=2)

    def taken(self, obs: Nested, choice: Tensor, controls: Tensor) -> Tensor:
        """Return the value [B] of one choice [B] with its parameters [B, C]."""
        values: Tensor = self.mlp(torch.cat([self.encoder(obs), controls], -1))
        return values.gather(1, choice[:, None])[:, 0]


class HybridPolicy(BasePolicy):
    """Several discrete parts count as one choice among their K combinations."""

    config: HybridConfig

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: HybridConfig) -> None:
        super().__init__(observation_space, action_space, config)
        self.combinations = np.array(list(np.ndindex(*self.codec.sizes)))
        self._columns = self.combinations + [part.start for part in self.codec.columns]
        self.actor = self.new_network(len(self.combinations) * self.codec.control_count)
        self.critic = HybridCritic(self, len(self.combinations))

    def propose(self, obs: Nested) -> Tensor:
        """Return parameters [B, K, C] before their tanh."""
        return self.actor(obs).view(-1, len(self.combinations), self.codec.control_count)

    def legal_combinations(self, legal: Tensor | None) -> Tensor | None:
        """Return bool [B, K] from the legal choices [B, logits]."""
        return None if legal is None else legal[:, torch.tensor(self._columns, device=legal.device)].all(-1)

    def outputs(self, obs: Nested, state: dict[str, Tensor], legal: Tensor | None) -> tuple[Tensor, dict[str, Tensor]]:
        """Return a score of 1 for each choice of the best combination, and then its parameters."""
        raw = self.propose(obs)
        best = masked(self.critic(obs, raw.tanh()), self.legal_combinations(legal)).argmax(1, keepdim=True)
        is_best = (best == torch.arange(len(self.combinations), device=best.device)).float()
        scores = is_best @ torch.tensor(np.eye(self.codec.logit_count, dtype=np.float32)[self._columns].sum(1)).to(raw)
        return torch.cat([scores, (raw * is_best[..., None]).sum(1)], 1), state

    @torch.no_grad()
    def noisy_best(self, obs: Nested, spread: float) -> Nested:
        """Return the best actions [N, ...], with noise of this standard deviation on their parameters."""
        output = HybridPolicy.outputs(self, self.tensors(obs), {}, self.legal(obs))[0].cpu().numpy()
        scores, controls = BasePolicy.decide(self, output, Exploration(noise=spread), NumpyOps(self.rng))
        return self.codec.decode(self.codec.best(scores, None), controls)

    def exploration(self, env_steps: float = math.inf) -> Exploration:
        """After training, only the parameters are noisy."""
        epsilon = value_at(self.config.epsilon, env_steps) if env_steps < math.inf else 0.0
        return Exploration(epsilon=epsilon, noise=value_at(self.config.parameter_noise, env_steps))


@register_agent("hybrid_dqn")
class HybridDQN(QLearner):
    """P-DQN, for actions that are a discrete choice with continuous parameters, such as a weapon and its aim."""

    config_class = HybridConfig
    policy_class = HybridPolicy

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any = None, **options: Any):
        super().__init__(observation_space, action_space, config, **options)
        self.require_action_range()
        self.actor_optimizer = self.new_optimizer(self.policy.actor)
        self.critic_optimizer = self.new_optimizer(self.policy.critic)
        self.target = Target(self.policy.critic, self.critic_optimizer)

    @classmethod
    def unsupported(cls, observation_space: Space[Any], action_space: Space[Any]) -> str | None:
        try:
            codec = ActionCodec(action_space)
        except InputError:
            return f"cannot act in {action_space}"
        if not (codec.logit_count and codec.control_count):
            return f"needs a Tuple or Dict of a Discrete and a Box, but this is {action_space}"
        if codec.sizes.prod(dtype=float) > MAX_CHOICES:
            return f"takes at most {MAX_CHOICES} combinations of discrete choices, but this is {action_space}"
        return None

    def learn(self, batch: TransitionBatch) -> tuple[Any, Metrics]:
        policy = self.policy
        rate = self.now(self.config.learning_rate)
        obs = policy.tensors(batch.obs)
        choice, controls = self._stored(batch)
        target = self.td_target(batch)
        with training(policy):
            errors = td_error(policy.critic.taken(obs, choice, controls), target)
            loss = (self.tensor(batch.weight) * huber(errors)).mean()
            if imitation := self.config.imitation_weight:
                values = masked(
                    policy.critic(obs, policy.propose(obs).tanh().detach()),
                    policy.legal_combinations(policy.legal(batch.obs)),
                )
                loss = loss + imitation * functional.cross_entropy(values, choice)
            self.critic_optimizer.minimize(loss, rate)

            raw = policy.propose(obs)
            # Far out on tanh no gradient is left to bring a parameter back.
            actor_loss = -policy.critic(obs, raw.tanh()).mean() + _SATURATION_PENALTY * raw.square().mean()
            if imitation:
                proposed = raw[torch.arange(len(choice)), choice].tanh()
                actor_loss = actor_loss + imitation * (proposed - controls).square().mean()
            self.actor_optimizer.minimize(actor_loss, rate)
        self.end_step()
        metrics = {"loss": loss.detach(), "actor_loss": actor_loss.detach(), "epsilon": self.now(self.config.epsilon)}
        return errors.detach(), metrics | {"learning_rate": rate}

    def held_out_loss(self, batch: TransitionBatch) -> Tensor:
        q = self.policy.critic.taken(self.policy.tensors(batch.obs), *self._stored(batch))
        return huber(td_error(q, self.td_target(batch))).mean()

    @torch.no_grad()
    def td_target(self, batch: TransitionBatch) -> Tensor:
        policy = self.policy
        next_obs = policy.tensors(batch.next_obs)
        proposals = policy.propose(next_obs).tanh()
        chooser = masked(policy.critic(next_obs, proposals), policy.legal_combinations(policy.legal(batch.next_obs)))
        reward, discount = self.tensor((batch.reward, batch.discount))
        return double_q_target(reward, discount, chooser, self.target.module(next_obs, proposals))

    def _stored(self, batch: TransitionBatch) -> tuple[Tensor, Tensor]:
        codec = self.policy.codec
        choice = np.ravel_multi_index(tuple(codec.choices(batch.action).T), codec.sizes)
        return self.tensor(choice), self.tensor(codec.controls(batch.action))
