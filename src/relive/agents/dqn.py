"""DQN with double and dueling values, n-step returns and importance weights."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor
from torch.nn import functional

from relive.agents.base import training
from relive.agents.fused.dqn import FusedDQN
from relive.agents.fused.twin import Twin
from relive.agents.losses import double_q_target, huber, td_error
from relive.agents.off_policy import Metrics, OffPolicyAgent, OffPolicyConfig
from relive.agents.policy import BasePolicy
from relive.agents.registry import register_policy, register_policy_cfg
from relive.core.nested import Array, Nested
from relive.core.schedules import Schedule, Scheduled, ScheduledChance
from relive.core.settings import Fraction, NonNegative, PositiveCount
from relive.nets.distributions import masked
from relive.nets.optimizer import Target
from relive.replay import TransitionBatch


@register_policy_cfg("dqn")
class DQNConfig(OffPolicyConfig):
    learning_rate: Scheduled = 1e-3
    """Adam's step size."""
    epsilon: ScheduledChance = Schedule(start=1.0, end=0.05, steps=10_000)
    """The chance of a random action."""
    double: bool = True
    """The online network chooses the next action, and the target network values it."""
    dueling: bool = True
    """Learn a state's value apart from the actions' advantages."""
    target_update_interval: PositiveCount = 250
    """Env steps between copies to the target network, while `tau` is 1."""
    tau: Fraction = 1.0
    """Below 1, the target network moves this share of the way after every gradient step instead."""
    imitation_weight: NonNegative = 0.0
    """Behaviour cloning: cross-entropy of the stored actions, with the values as logits."""


def dueling_values(output: Tensor) -> Tensor:
    """Return Q [B, A] from A advantages and then the state's value, [B, A + 1] (Wang et al. 2016)."""
    advantages = output[:, :-1]
    return output[:, -1:] + advantages - advantages.mean(1, keepdim=True)


class QPolicy(BasePolicy):
    config: DQNConfig

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: DQNConfig) -> None:
        super().__init__(observation_space, action_space, config)
        self.network = self.new_network(self.codec.logit_count + config.dueling)

    def values(self, output: Tensor) -> Tensor:
        return dueling_values(output) if self.config.dueling else output

    def forward(self, obs: Nested) -> Tensor:
        """Return Q [B, A] for raw observations [B, ...]."""
        return self.values(self.network(obs if self.normalizer is None else self.normalizer(obs)))

    def choose(self, obs: Nested, deterministic: bool, env_ids: Array, reward: Array | None) -> Nested:
        """Greedy. Otherwise epsilon-greedy, with the epsilon that training ends on."""
        return self.decide(self.network.predict(self.normalized(obs)), obs, deterministic)

    def decide(self, output: Array, obs: Nested, deterministic: bool) -> Nested:
        epsilon = self.config.epsilon
        return self.epsilon_greedy(output, obs, 0.0 if deterministic else getattr(epsilon, "end", epsilon))

    def epsilon_greedy(self, output: Array, obs: Nested, epsilon: Any) -> Nested:
        """`output` [N, ...] is the network's, and is overwritten."""
        codec = self.codec
        # The state's value and the mean advantage shift all actions alike.
        scores = output[:, : codec.logit_count]
        if epsilon:
            explores = self.rng.random(len(scores)) < epsilon
            if count := np.count_nonzero(explores):
                scores[explores] = self.rng.random((count, codec.logit_count))
        return codec.decode(codec.best(scores, codec.mask_of(obs)), None)


class QLearner(OffPolicyAgent):
    """Keeps `target` behind the online network, by copies or by Polyak averaging."""

    counters = (*OffPolicyAgent.counters, "target_synced_at")
    default_replay: ClassVar[Mapping[str, Any]] = {
        "buffer_name": "PrioritizedReplayBuffer",
        "capacity": 100_000,
        "n_step": 3,
    }
    default_train: ClassVar[Mapping[str, Any]] = {"update_frequency": 4}
    target: Target
    target_synced_at = 0

    def begin_update(self) -> None:
        interval = self.config.target_update_interval
        if self.config.tau == 1 and self.env_steps // interval > self.target_synced_at // interval:
            self.target.follow(1)
            self.target_synced_at = self.env_steps

    def end_step(self) -> None:
        if self.config.tau < 1:
            self.target.follow(self.config.tau)

    def adopt_policy(self) -> None:
        self.target.follow(1)

    def legal(self, obs: Nested) -> Tensor | None:
        mask = self.policy.codec.mask_of(obs)
        return None if mask is None else torch.from_numpy(mask).to(self.device)


@register_policy("dqn")
class DQN(QLearner):
    config_class = DQNConfig
    policy_class = QPolicy

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any = None, **options: Any):
        super().__init__(observation_space, action_space, config, **options)
        self.optimizer = self.new_optimizer(self.policy.network)
        self.target = Target(self.policy.network, self.optimizer)
        networks = (self.policy.network, self.target.module)
        self._twin = Twin(self, DQN, lambda: FusedDQN(*networks, self.optimizer), networks)
        self._fused: FusedDQN | None = None

    @classmethod
    def unsupported(cls, observation_space: Space[Any], action_space: Space[Any]) -> str | None:
        if isinstance(action_space, spaces.Discrete):
            return None
        return f"needs a Discrete action space, but this is {action_space}"

    @property
    def is_fused(self) -> bool:
        return self._twin.get() is not None

    def explore(self, obs: Nested, env_ids: Array) -> Nested:
        if self.is_warming_up:
            return self.policy.codec.random(self.rng, obs)
        output = self.policy.network.predict(self.policy.normalized(obs))
        return self.policy.epsilon_greedy(output, obs, self.now(self.config.epsilon))

    def begin_update(self) -> None:
        super().begin_update()
        self._fused = self._twin.get()

    def learn(self, batch: TransitionBatch) -> tuple[Any, Metrics]:
        rate = self.now(self.config.learning_rate)
        if self._fused is not None:
            errors, loss, mean_q = self._fused.set_gradients(self.policy, self.config, batch)
            self.optimizer.step(rate)
        else:
            errors, loss, mean_q = self._learn_by_autograd(batch, rate)
        self.end_step()
        return errors, {"loss": loss, "mean_q": mean_q, "epsilon": self.now(self.config.epsilon), "learning_rate": rate}

    def held_out_loss(self, batch: TransitionBatch) -> Tensor:
        return self.loss(batch, self.td_target(batch))[0]

    @torch.no_grad()
    def td_target(self, batch: TransitionBatch) -> Tensor:
        """Return the value [B] that each transition's Q should have."""
        policy = self.policy
        next_obs = policy.tensors(batch.next_obs)
        next_q = policy.values(self.target.module(next_obs))
        chooser = policy.values(policy.network(next_obs)) if self.config.double else next_q
        reward, discount = self.tensor((batch.reward, batch.discount))
        return double_q_target(reward, discount, masked(chooser, self.legal(batch.next_obs)), next_q)

    def loss(self, batch: TransitionBatch, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the loss, the TD errors [B] and the values [B] of the actions taken."""
        policy = self.policy
        action, weight = self.tensor((policy.codec.choices(batch.action), batch.weight))
        all_q = policy.values(policy.network(policy.tensors(batch.obs)))
        q = all_q.gather(1, action)[:, 0]
        error = td_error(q, target)
        loss = (weight * huber(error)).mean()
        if self.config.imitation_weight:
            imitation = functional.cross_entropy(masked(all_q, self.legal(batch.obs)), action[:, 0])
            loss = loss + self.config.imitation_weight * imitation
        return loss, error.detach(), q.detach()

    def _learn_by_autograd(self, batch: TransitionBatch, rate: float) -> tuple[Any, Any, Any]:
        target = self.td_target(batch)
        with training(self.policy):
            loss, errors, q = self.loss(batch, target)
            self.optimizer.minimize(loss, rate)
        return errors, loss.detach(), q.mean()
