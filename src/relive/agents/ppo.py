"""Proximal policy optimisation (Schulman et al. 2017) for any action space, with an optional GRU."""

from typing import Annotated, Any, Literal

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field
from torch import Tensor

from relive.agents.base import TAG, training
from relive.agents.estimators import ESTIMATORS, advantages, value_offset
from relive.agents.fused.ppo import METRICS, FusedPPO
from relive.agents.fused.twin import Twin
from relive.agents.on_policy import OnPolicyAgent, OnPolicyConfig, standardized
from relive.agents.registry import register_policy, register_policy_cfg
from relive.agents.rollout import Columns, split_into_chunks
from relive.core import nested
from relive.core.nested import Array
from relive.core.schedules import Scheduled
from relive.core.settings import ANY_CASE, Count, Fraction, PositiveCount

_ROWS_AT_ONCE = 1024


@register_policy_cfg("ppo")
class PPOConfig(OnPolicyConfig):
    """The rollout is `train.update_frequency` steps long, summed over the envs."""

    batch_size: PositiveCount = 64
    """Steps in each gradient step."""
    epochs: Annotated[PositiveCount, Field(le=10_000)] = 10
    """Passes over each rollout."""
    clip_range: Scheduled = 0.2
    """How far an action's probability may move, as a share, before it stops counting."""
    estimator: Annotated[Literal["gae", "td", "monte_carlo"], ANY_CASE] = "gae"
    """How advantages are estimated."""
    gae_lambda: Fraction = 0.95
    """For `gae`: 0 is one-step TD and 1 is Monte Carlo."""
    gru_size: Annotated[Count, Field(le=2**16)] = 0
    """Above 0, a GRU of this width gives the policy a memory."""
    sequence_length: Annotated[PositiveCount, Field(le=2**16)] = 16
    """How many steps the GRU's gradient reaches back at most."""


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, clip_range: float) -> Tensor:
    """Return PPO's policy loss. `log_ratio` [B] compares the new policy with the one that acted."""
    ratio = log_ratio.exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip_range, 1 + clip_range) * advantage).mean()


@register_policy("ppo")
class PPO(OnPolicyAgent):
    config_class = PPOConfig

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any = None, **options: Any):
        super().__init__(observation_space, action_space, config, **options)
        policy = self.policy
        networks = [network for network in (policy.actor, policy.critic, policy.gru) if network is not None]
        self._twin = Twin(self, PPO, lambda: FusedPPO(self), networks, lambda: [policy.log_std])

    @property
    def is_fused(self) -> bool:
        return self._twin.get() is not None

    def update(self) -> dict[str, float]:
        steps, config = self.take_steps(finished_only=False), self.config
        if steps is None:
            return {}
        learner = self._twin.get() or self
        log_prob, value, next_value = learner.appraise(steps)
        steps["log_prob"] = np.where(np.isnan(steps["log_prob"]), log_prob, steps["log_prob"])
        if config.normalize_rewards:
            offset = value_offset(steps["reward"], value, next_value, steps["terminated"], config.gamma)
            value, next_value = value + offset, next_value + offset
        steps["advantage"] = advantages(
            steps["reward"], value, next_value, steps["terminated"], steps["ends"], config.gamma, self._lambda
        )
        steps["return"] = steps["advantage"] + value
        steps["value_unit"] = self.fit_critic_to(steps["return"])
        if self.error_watcher is not None:
            self.error_watcher(steps[TAG], steps["advantage"])
        length = config.sequence_length if config.gru_size else 1
        chunks, is_step = split_into_chunks(steps["ends"], length)
        # Equal batches, so that no last few steps get a gradient step of their own.
        batches = -(-len(value) // config.batch_size)
        settings = tuple(map(self.now, (config.learning_rate, config.clip_range, config.entropy_weight)))
        for _ in range(config.epochs):
            order = self.rng.permutation(len(chunks))
            results = [
                learner.learn(steps, chunks[picked], is_step[picked], *settings)
                for picked in np.array_split(order, min(batches, len(order)))
            ]
            self.updates += len(results)
            if self.should_stop is not None and self.should_stop():
                break
        self.end_update(steps)
        means = {
            name: float(sum(column)) / len(results)
            for name, column in zip(METRICS, zip(*results, strict=True), strict=True)
        }
        return means | {"learning_rate": settings[0]}

    @torch.no_grad()
    def appraise(self, steps: Columns) -> tuple[Array, Array, Array]:
        """Return each step's log-probability, its value and the value of its successor, all [T]."""
        policy, parts = self.policy, []
        for begin in range(0, len(steps["reward"]), _ROWS_AT_ONCE):
            rows = slice(begin, begin + _ROWS_AT_ONCE)
            obs, next_obs = (policy.tensors(nested.take(steps[name], rows)) for name in ("obs", "next_obs"))
            features = policy.features(obs, self.pick(steps, "state", rows))
            next_features = policy.features(next_obs, features[:, -policy.state_size :])
            log_prob, _ = policy.judge(
                features, *(self.pick(steps, key, rows) for key in ("choices", "controls", "mask"))
            )
            parts.append(torch.stack([log_prob, policy.critic(features)[:, 0], policy.critic(next_features)[:, 0]]))
        log_prob_array, value, next_value = torch.cat(parts, 1).cpu().numpy()
        return log_prob_array, value, next_value

    def learn(
        self, steps: Columns, chunks: Array, is_step: Array, rate: float, clip_range: float, entropy_weight: float
    ) -> Any:
        """Take one gradient step on the rows `chunks` [B, length] that `is_step` marks; return the `METRICS`."""
        policy, rows = self.policy, chunks[is_step]
        with training(policy):
            obs = policy.tensors(nested.take(steps["obs"], chunks.ravel()))
            features = policy.features(obs, self.pick(steps, "state", chunks[:, 0]))
            features = features[self.tensor(np.flatnonzero(is_step))]
            log_prob, entropy = policy.judge(
                features, *(self.pick(steps, key, rows) for key in ("choices", "controls", "mask"))
            )
            old_log_prob, advantage, returns = (
                self.pick(steps, key, rows) for key in ("log_prob", "advantage", "return")
            )
            log_ratio = log_prob - old_log_prob
            if self.config.normalize_advantages:
                advantage = standardized(advantage)
            policy_loss = clipped_surrogate(log_ratio, advantage, clip_range)
            value_loss = ((policy.critic(features)[:, 0] - returns) / steps["value_unit"]).square().mean()
            loss = policy_loss + self.config.value_weight * value_loss - entropy_weight * entropy.mean()
            self.optimizer.minimize(loss, rate)
        return torch.stack(
            [loss, policy_loss, value_loss, entropy.mean(), (log_ratio.expm1() - log_ratio).mean()]
        ).detach()

    def describe(self) -> list[str]:
        return [f"{self.config.estimator}(γ={self.config.gamma:g}, λ={self._lambda:g})", "PPO"]

    @property
    def _lambda(self) -> float:
        fixed = ESTIMATORS[self.config.estimator]
        return float(self.config.gae_lambda if fixed is None else fixed)
