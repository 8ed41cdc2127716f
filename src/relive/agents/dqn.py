"""DQN with double and dueling values, n-step returns and importance weights; optionally quantiles and Munchausen."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import torch
from gymnasium import Space, spaces
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from relive.agents.common.base import training
from relive.agents.common.formulas import double_q_target, huber, quantile_loss, td_error
from relive.agents.common.kernels.dqn import DQNKernel
from relive.agents.common.loss_kernel import Mirror
from relive.agents.common.off_policy import Metrics, OffPolicyAgent, OffPolicyConfig
from relive.agents.common.policy import BasePolicy, Exploration
from relive.agents.common.registry import register_agent, register_policy_cfg
from relive.core.nested import Array, Nested
from relive.core.schedules import Schedule, Scheduled, ScheduledChance
from relive.core.settings import Formerly, Fraction, NonNegative, Positive, PositiveCount
from relive.nets.distributions import masked
from relive.nets.ops import NumpyOps
from relive.nets.optimizer import Target
from relive.replay import TransitionBatch


@register_policy_cfg("dqn")
class DQNConfig(OffPolicyConfig):
    """The settings of `DQN`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        **OffPolicyConfig.search_space,
        "agent.tau": [0.005, 0.01, 0.02, 0.05],
        "agent.epsilon.steps": {"factor": 4},
        "replay.n_step": [1, 2, 3, 5],
    }

    live_keys = ("epsilon", *OffPolicyConfig.live_keys)
    network_keys = (*OffPolicyConfig.network_keys, "dueling", "layer_norm", "value_quantiles")

    learning_rate: Scheduled = 1e-3
    """Adam's step size."""
    epsilon: ScheduledChance = Schedule(start=1.0, end=0.05, steps=10_000)
    """The probability of a random action while training."""
    double: bool = True
    """Double Q-learning: the online network chooses the next action, and the target network values it."""
    dueling: bool = True
    """Dueling head: learn a state's value apart from the actions' advantages."""
    layer_norm: Annotated[bool, Formerly(False)] = False
    """Put LayerNorm in the hidden layers, which keeps values from diverging."""
    value_quantiles: Annotated[PositiveCount, Field(le=256), Formerly(1)] = 1
    """Above 1, learn this many quantiles of each action's return instead of only its mean (QR-DQN)."""
    munchausen_weight: Annotated[Fraction, Formerly(0.0)] = 0.0
    """Above 0, add this fraction of an action's log-probability to its reward (Munchausen DQN), which widens the gap to
    the best action. 0.9 is usual. It replaces `double`."""
    munchausen_temperature: Positive = 0.03
    """The temperature of the softmax over Q-values that Munchausen DQN uses as its policy."""
    target_update_interval: PositiveCount = 250
    """Env steps between copies to the target network, while `tau` is 1."""
    tau: Fraction = 1.0
    """Below 1, the fraction by which the target network moves towards the online one after every gradient step (Polyak
    averaging)."""
    imitation_weight: NonNegative = 0.0
    """The weight of a behaviour cloning loss: the cross-entropy of the stored actions, with Q as logits."""


def dueling_values(output: Tensor) -> Tensor:
    """Return Q [B, A] from A advantages and then the state's value, [B, A + 1] (Wang et al. 2016)."""
    advantages = output[:, :-1]
    return output[:, -1:] + advantages - advantages.mean(1, keepdim=True)


def of_actions(quantiles: Tensor, action: Tensor) -> Tensor:
    """Return the quantiles [B, N] of one action [B] each, from those of all [B, A, N]."""
    return quantiles[torch.arange(len(action)), action]


class QPolicy(BasePolicy):
    """Epsilon-greedy on a network's action values. A dueling head shifts all of them alike, so acting ignores it."""

    config: DQNConfig
    score_temperature = 0.1

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: DQNConfig) -> None:
        super().__init__(observation_space, action_space, config)
        self.has_layer_norm = config.layer_norm
        actions = self.codec.logit_count
        spreads = actions * config.value_quantiles if config.value_quantiles > 1 else 0
        self.network = self.new_network(actions + config.dueling + spreads)

    def values(self, output: Tensor) -> Tensor:
        """Return Q [B, A] from the network's output."""
        if self.config.value_quantiles > 1:
            output = output[:, : self.codec.logit_count + self.config.dueling]
        return dueling_values(output) if self.config.dueling else output

    def quantiles(self, output: Tensor) -> Tensor:
        """Return the quantiles [B, A, N] of the returns. The last outputs spread them around Q, which is their mean."""
        values = self.values(output)[..., None]
        if self.config.value_quantiles == 1:
            return values
        spread = output[:, values.shape[1] + self.config.dueling :].unflatten(1, (values.shape[1], -1))
        return values + spread - spread.mean(2, keepdim=True)

    def forward(self, obs: Nested) -> Tensor:
        """Return Q [B, A] for raw observations [B, ...]."""
        return self.values(self.network(obs if self.normalizer is None else self.normalizer(obs)))

    def epsilon_greedy(self, output: Array, obs: Nested, epsilon: float) -> Nested:
        """Return legal actions [N] from the network's output: the best, or with this probability a random one."""
        scores, _ = BasePolicy.decide(self, output, Exploration(epsilon=epsilon), NumpyOps(self.rng))
        return self.codec.decode(self.codec.best(scores, self.codec.mask_of(obs)), None)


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
        super().begin_update()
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
        """Return the legal actions as bool [B, A], if the observations hold a mask."""
        return self.policy.legal(obs)


@register_agent("dqn")
class DQN(QLearner):
    """Deep Q-learning, for discrete actions. It reuses its steps, which suits a slow env.

    Override `td_target` or `loss` for a variant.
    """

    config_class = DQNConfig
    policy_class = QPolicy
    loss_kernel: DQNKernel

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any = None, **options: Any):
        super().__init__(observation_space, action_space, config, **options)
        self.optimizer = self.new_optimizer(self.policy.network)
        self.target = Target(self.policy.network, self.optimizer)
        self.loss_kernel = DQNKernel(self, LOSS)

    @classmethod
    def unsupported(cls, observation_space: Space[Any], action_space: Space[Any]) -> str | None:
        if isinstance(action_space, spaces.Discrete):
            return None
        return f"needs a Discrete action space, but this is {action_space}"

    def learn(self, batch: TransitionBatch) -> tuple[Any, Metrics]:
        rate = self.now(self.config.learning_rate)
        if self.uses_kernel:
            target = None if TARGET.holds(self) else self._target_in_torch(batch).numpy()
            errors, loss, mean_q = self.loss_kernel.set_gradients(batch, target)
            self.optimizer.step(rate)
        else:
            errors, loss, mean_q = self._learn_by_autograd(batch, rate)
        self.end_step()
        return errors, {"loss": loss, "mean_q": mean_q, "epsilon": self.now(self.config.epsilon), "learning_rate": rate}

    def held_out_loss(self, batch: TransitionBatch) -> Tensor:
        return self.loss(batch, self.td_target(batch))[0]

    def td_target(self, batch: TransitionBatch) -> Tensor:
        """Return the value [B] that each transition's Q should have; with `value_quantiles`, draws of it [B, N]."""
        policy, config = self.policy, self.config
        next_obs, legal = policy.tensors(batch.next_obs), self.legal(batch.next_obs)
        reward, discount = self.tensor((batch.reward, batch.discount))
        with torch.no_grad():
            output = self.target.module(next_obs)
            next_q = policy.values(output)
            if config.munchausen_weight:
                return self.munchausen_target(batch, output)
            chooser = masked(policy.values(policy.network(next_obs)) if config.double else next_q, legal)
        if config.value_quantiles == 1:
            return double_q_target(reward, discount, chooser, next_q)
        return reward[:, None] + discount[:, None] * of_actions(policy.quantiles(output), chooser.argmax(1))

    def munchausen_target(self, batch: TransitionBatch, next_output: Tensor) -> Tensor:
        """`td_target` as in Vieillard et al. (2020), given the target network's output for `next_obs`."""
        policy, temperature = self.policy, self.config.munchausen_temperature
        action, reward, discount = self.tensor((policy.codec.choices(batch.action), batch.reward, batch.discount))
        q = policy.values(self.target.module(policy.tensors(batch.obs)))
        log_policy = masked(q / temperature, self.legal(batch.obs)).log_softmax(1)
        bonus = self.config.munchausen_weight * (temperature * log_policy.gather(1, action)).clamp(min=-1)
        log_policy = masked(policy.values(next_output) / temperature, self.legal(batch.next_obs)).log_softmax(1)
        soft_values = policy.quantiles(next_output) - temperature * log_policy[..., None]
        next_value = (log_policy.exp()[..., None] * soft_values).sum(1)
        return (reward[:, None] + bonus + discount[:, None] * next_value).squeeze(1)

    def loss(self, batch: TransitionBatch, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the loss, the TD errors [B] and the values [B] of the actions taken."""
        policy = self.policy
        action, weight = self.tensor((policy.codec.choices(batch.action), batch.weight))
        output = policy.network(policy.tensors(batch.obs))
        all_q = policy.values(output)
        q = all_q.gather(1, action)[:, 0]
        if self.config.value_quantiles == 1:
            error = td_error(q, target)
            loss = (weight * huber(error)).mean()
        else:
            target = target.reshape(len(q), -1)
            error = td_error(q, target.mean(1))
            loss = (weight * quantile_loss(of_actions(policy.quantiles(output), action[:, 0]), target)).mean()
        if self.config.imitation_weight:
            imitation = functional.cross_entropy(masked(all_q, self.legal(batch.obs)), action[:, 0])
            loss = loss + self.config.imitation_weight * imitation
        return loss, error.detach(), q.detach()

    def _target_in_torch(self, batch: TransitionBatch) -> Tensor:
        with torch.no_grad():
            target = self.td_target(batch)
        return target.detach() if target.requires_grad else target

    def _learn_by_autograd(self, batch: TransitionBatch, rate: float) -> tuple[Any, Any, Any]:
        target = self.td_target(batch)
        with training(self.policy):
            loss, errors, q = self.loss(batch, target)
            self.optimizer.minimize(loss, rate)
        return errors, loss.detach(), q.mean()


TARGET = Mirror(
    "1e7fa866",
    lambda dqn: (dqn.td_target, dqn.munchausen_target, dqn.legal, dqn.policy.legal, double_q_target, masked),
)
LOSS = Mirror(
    "bf072fc7",
    lambda dqn: (
        *(dqn.loss, dqn.policy.values, getattr(dqn.policy, "quantiles", len), dqn.policy.tensors, dqn.tensor),
        *(dueling_values, of_actions, td_error, huber, quantile_loss),
    ),
)
