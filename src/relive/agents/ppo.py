"""Proximal policy optimisation (Schulman et al. 2017) for any action space, with an optional GRU."""

from collections.abc import Mapping
from inspect import unwrap
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field
from torch import Tensor

from relive.agents.common import actor_critic
from relive.agents.common.base import training
from relive.agents.common.central_critic import CentralCritic
from relive.agents.common.estimators import ESTIMATORS, advantages, value_offset
from relive.agents.common.exploration import DiversityConfig, VisitCounts
from relive.agents.common.kernels.ppo import METRICS, PPOKernel, Targets
from relive.agents.common.kernels.trunk_ppo import TrunkPPOKernel
from relive.agents.common.loss_kernel import Mirror
from relive.agents.common.old_on_policy import TorchPPO, also_without_targets
from relive.agents.common.on_policy import OnPolicyAgent, OnPolicyConfig, standardized
from relive.agents.common.registry import register_agent, register_policy_cfg
from relive.agents.common.rollout import Trajectories, split_into_chunks
from relive.core import nested
from relive.core.nested import Array
from relive.core.schedules import Scheduled
from relive.core.settings import ANY_CASE, Count, Formerly, Fraction, Positive, PositiveCount
from relive.nets.encoders import Convolutions
from relive.nets.mlp import ScaledMLP

_ROWS_AT_ONCE = 1024
_KL = METRICS.index("kl")


@register_policy_cfg("ppo")
class PPOConfig(OnPolicyConfig):
    """The settings of `PPO`. A rollout is `train.update_frequency` steps, summed over the envs."""

    search_space: ClassVar[Mapping[str, Any]] = {
        **OnPolicyConfig.search_space,
        "agent.batch_size": [64, 128, 256, 512],
        "agent.epochs": [2, 4, 10],
        "agent.gae_lambda": [0.8, 0.9, 0.95, 0.98],
    }

    resumable_keys = (*OnPolicyConfig.resumable_keys, "batch_size", "clip_range", "kl_limit", "diversity.weight")
    network_keys = (*OnPolicyConfig.network_keys, "gru_size")

    batch_size: PositiveCount = 64
    """Steps in the minibatch of each gradient step."""
    epochs: Annotated[PositiveCount, Field(le=10_000)] = 10
    """Passes over each rollout."""
    clip_range: Scheduled = 0.2
    """The ratio of an action's new probability to its old one is clipped to 1 plus or minus this."""
    kl_limit: Annotated[Positive | None, Formerly(None)] = None
    """An update ends early once the policy has moved this far (KL divergence) from the one that acted."""
    clip_critic_apart: Annotated[bool, Formerly(False)] = False
    """Apply `max_grad_norm` to the critic and to the rest separately, so that neither gradient shrinks the other."""
    diversity: Annotated[DiversityConfig | None, Formerly(None)] = None
    """A count-based exploration bonus for rarely tried actions. Reported returns never include it."""
    estimator: Annotated[Literal["gae", "td", "monte_carlo"], ANY_CASE] = "gae"
    """The advantage estimator: `gae`, one-step `td` or `monte_carlo`."""
    gae_lambda: Fraction = 0.95
    """The lambda of generalised advantage estimation: 0 is one-step TD and 1 is Monte Carlo."""
    gru_size: Annotated[Count, Field(le=2**16)] = 0
    """Above 0, a GRU of this width gives the policy a memory."""
    sequence_length: Annotated[PositiveCount, Field(le=2**16)] = 16
    """How many steps the GRU's gradient reaches back at most."""


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, clip_range: float) -> Tensor:
    """Return PPO's policy loss. `log_ratio` [B] compares the new policy with the one that acted."""
    ratio = log_ratio.exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip_range, 1 + clip_range) * advantage).mean()


@register_agent("ppo")
class PPO(OnPolicyAgent):
    """Proximal policy optimisation, for any action space. It learns most per second in a fast env.

    Override `advantages` or `learn` for a variant.
    """

    config_class = PPOConfig
    loss_kernel: PPOKernel
    central_critic: CentralCritic | None = None

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any = None, **options: Any):
        super().__init__(observation_space, action_space, config, **options)
        has_images = any(isinstance(part, Convolutions) for part in self.policy.modules())
        has_trunk = has_images or self.config.encoder or self.config.gru_size
        self.loss_kernel = (TrunkPPOKernel if has_trunk else PPOKernel)(self, LOSS)
        if self.config.clip_critic_apart:
            self.optimizer.clipped_apart = self.policy.critic
        self.visit_counts = VisitCounts(self.config.diversity, self.policy.codec) if self.config.diversity else None

    def use_state(self, state_space: Space[Any]) -> None:
        """From now on take values from a critic that also reads the game's state, which comes with each step."""
        self.central_critic = CentralCritic(self, state_space)

    def update(self) -> dict[str, float]:
        config = self.config
        if (steps := self.take_steps(finished_only=False)) is None:
            return {}
        steps = Trajectories.of(steps)
        if self.visit_counts is not None:
            steps.reward = steps.reward + config.diversity.weight * self.visit_counts.bonus(steps.obs, steps.action)
        learner = self.loss_kernel if self.is_fused else TorchPPO(self)
        log_prob, value, next_value = learner.evaluate_steps(steps)
        if self.central_critic is not None:
            value, next_value = self.central_critic.values(steps)
        if config.normalize_rewards:
            offset = value_offset(steps.reward, value, next_value, steps.terminated, config.gamma)
            if isinstance(self.policy.critic, ScaledMLP):
                offset *= self.policy.critic.weight_of(len(value))
            value, next_value = value + offset, next_value + offset
        advantage = self.advantages(steps, value, next_value)
        returns = advantage + value
        old_log_prob = np.where(np.isnan(steps.log_prob), log_prob, steps.log_prob)
        settings = map(self.now, (config.clip_range, config.entropy_weight))
        targets = Targets(old_log_prob, advantage, returns, self.fit_critic_to(returns), *settings)
        steps.update({"log_prob": old_log_prob, "advantage": advantage, "return": returns})
        if self.error_watcher is not None and steps.tags is not None:
            self.error_watcher(steps.tags, advantage)

        rate = self.now(config.learning_rate)
        results = self._learn_for_epochs(learner, steps, targets, rate)
        self.end_update(steps)
        means = (float(sum(column)) / len(results) for column in zip(*results, strict=True))
        metrics = dict(zip(METRICS, means, strict=True)) | {"learning_rate": rate}
        if self.central_critic is not None:
            metrics["central_value_loss"] = self.central_critic.learn(steps, returns, rate)
        return metrics

    def _learn_for_epochs(self, learner: Any, steps: Trajectories, targets: Targets, rate: float) -> list[Any]:
        """Return the `METRICS` of each minibatch of the last epoch."""
        config = self.config
        chunks, is_step = split_into_chunks(steps.ends, config.sequence_length if config.gru_size else 1)
        # Equal batches, so that no last few steps get a gradient step of their own.
        batches = min(-(-len(steps.ends) // config.batch_size), len(chunks))
        for _ in range(config.epochs):
            order = self.rng.permutation(len(chunks))
            minibatches = (np.array_split(each.take(order, axis=0), batches) for each in (chunks, is_step))
            results = []
            for minibatch in zip(*minibatches, strict=True):
                results.append(learner.learn(steps, targets, *minibatch, rate))
                self.updates += 1
                # One minibatch's estimate is noisy, so the latest few decide.
                if config.kl_limit and min(float(each[_KL]) for each in results[-3:]) > config.kl_limit:
                    return results
            if self.interrupt_check is not None and self.interrupt_check():
                break
        return results

    def advantages(self, steps: Trajectories, value: Array, next_value: Array) -> Array:
        """Return the estimator's advantages [T], from the values [T] of each step and of its successor."""
        return advantages(
            steps.reward, value, next_value, steps.terminated, steps.ends, self.config.gamma, self._lambda
        )

    def evaluate_steps(self, steps: Trajectories) -> tuple[Array, Array, Array]:
        """Return each step's log-probability, its value and the value of its successor, all [T]."""
        policy, parts = self.policy, []
        for begin in range(0, len(steps.reward), _ROWS_AT_ONCE):
            rows = slice(begin, begin + _ROWS_AT_ONCE)
            obs, next_obs = (policy.tensors(nested.take(each, rows)) for each in (steps.obs, steps.next_obs))
            with torch.no_grad():
                features = policy.features(obs, self.pick(steps.hidden, rows))
                next_features = policy.features(next_obs, features[:, -policy.state_size :])
                log_prob, _ = self.evaluate_actions(steps, features, rows)
                parts.append(torch.stack([log_prob, policy.critic(features)[:, 0], policy.critic(next_features)[:, 0]]))
        log_prob_array, value, next_value = torch.cat(parts, 1).cpu().numpy()
        return log_prob_array, value, next_value

    def appraise(self, steps: Trajectories) -> tuple[Array, Array, Array]:
        """The old name of `evaluate_steps`. `update` calls this, so that either may be overridden."""
        return self.evaluate_steps(Trajectories.of(steps))

    @also_without_targets
    def learn(self, steps: Trajectories, targets: Targets, chunks: Array, is_step: Array, rate: float) -> Any:
        """Take one gradient step on the rows `chunks` [B, length] that `is_step` marks; return the `METRICS`."""
        policy, rows = self.policy, chunks[is_step]
        with training(policy):
            obs = policy.tensors(nested.take(steps.obs, chunks.ravel()))
            features = policy.features(obs, self.pick(steps.hidden, chunks[:, 0]))
            features = features[self.tensor(np.flatnonzero(is_step))]
            log_prob, entropy = self.evaluate_actions(steps, features, rows)
            log_ratio = log_prob - self.pick(targets.log_prob, rows)
            advantage = self.pick(targets.advantage, rows)
            if self.config.normalize_advantages:
                advantage = standardized(advantage)
            policy_loss = clipped_surrogate(log_ratio, advantage, targets.clip_range)
            value_error = policy.critic(features)[:, 0] - self.pick(targets.returns, rows)
            value_loss = (value_error / targets.value_unit).square().mean()
            loss = policy_loss + self.config.value_weight * value_loss - targets.entropy_weight * entropy.mean()
            self.optimizer.minimize(loss, rate)
        kl = (log_ratio.expm1() - log_ratio).mean()
        return torch.stack([loss, policy_loss, value_loss, entropy.mean(), kl]).detach()

    def describe(self) -> list[str]:
        return [f"{self.config.estimator}(γ={self.config.gamma:g}, λ={self._lambda:g})", "PPO"]

    @property
    def _lambda(self) -> float:
        fixed = ESTIMATORS[self.config.estimator]
        return float(self.config.gae_lambda if fixed is None else fixed)


LOSS = Mirror(
    "c25175d1",
    lambda ppo: (
        *(ppo.learn, ppo.evaluate_steps, ppo.evaluate_actions, clipped_surrogate, standardized),
        *(unwrap(ppo.learn), ppo.appraise, ppo.policy.judge, ppo.pick, ppo.tensor),
        *(ppo.policy.evaluate_actions, ppo.policy.features, ppo.policy.tensors),
        *(actor_critic.categorical, actor_critic.gaussian, actor_critic.masked),  # type: ignore[attr-defined]
    ),
)
