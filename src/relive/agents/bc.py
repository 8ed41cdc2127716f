"""Behaviour cloning: supervised learning of recorded actions, which stops once held-out episodes gain nothing."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field

from relive.agents.common.cloning import cloning_step
from relive.agents.common.config import AgentConfig, BatchSize, Widths
from relive.agents.common.imitation import Clone, mismatch
from relive.agents.common.off_policy import Metrics, OffPolicyAgent, OffPolicyConfig
from relive.agents.common.registry import register_agent, register_policy_cfg
from relive.core.schedules import Scheduled
from relive.core.settings import Count, NonNegative
from relive.nets.optimizer import Target
from relive.replay import ReplayBuffer, TransitionBatch

_UPDATES_BETWEEN_CHECKS = 100
_MOST_HELD_OUT_STEPS = 4_096
_LEAST_GAIN = 0.01
"""A held-out loss or error rate has to fall by this share to count as better."""
_NEGLIGIBLE_LOSS = 1e-4
_AVERAGING_STEP = 0.01


@register_policy_cfg("bc")
class BCConfig(OffPolicyConfig):
    """The settings of `BC`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        "agent.learning_rate": AgentConfig.search_space["agent.learning_rate"],
        "agent.hidden": AgentConfig.search_space["agent.hidden"],
        "agent.batch_size": [32, 64, 128, 256],
        "agent.weight_decay": {"low": 1e-3, "high": 1.0, "log": True},
    }

    resumable_keys = (*OffPolicyConfig.resumable_keys, "patience")

    hidden: Widths = Field(default=[128, 128])
    """The widths of the hidden layers, which follow the encoder."""
    batch_size: BatchSize = 128
    """Recorded steps in the batch of each gradient step."""
    learning_rate: Scheduled = 1e-3
    """Adam's step size."""
    weight_decay: NonNegative = 0.1
    """Each gradient step shrinks every weight by this factor times the learning rate, as in AdamW."""
    patience: Count = 2_000
    """The run ends once this many updates have improved neither the held-out loss nor the held-out accuracy. With 0 it
    goes on to `offline.updates`."""


@register_agent("bc")
class BC(OffPolicyAgent):
    """Behaviour cloning, for imitating recorded play. It takes any action space, and ignores rewards.

    `student` learns, `average` is the moving average of its weights, and `policy` is the best average so far.
    """

    config_class = BCConfig
    policy_class = Clone
    needs_data = True
    reads_rewards = False
    counters: ClassVar[tuple[str, ...]] = (*OffPolicyAgent.counters, "improved_at", "best_loss", "best_error_rate")
    improved_at = 0
    best_loss = best_error_rate = math.inf

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any = None, **options: Any):
        super().__init__(observation_space, action_space, config, **options)
        with self.seeded():
            self.student = Clone(observation_space, action_space, self.config).to(self.device).eval()
        self.student.normalizer = self.policy.normalizer
        self.optimizer = self.new_optimizer(self.student)
        self.average = Target(self.student, self.optimizer)
        self.average.module.normalizer = self.policy.normalizer
        self.adopt_policy()

    def adopt_policy(self) -> None:
        _copy_weights(self.policy, self.student)
        _copy_weights(self.policy, self.average.module)

    def learn(self, batch: TransitionBatch) -> tuple[Any, Metrics]:
        rate = self.now(self.config.learning_rate)
        found = cloning_step(self.student, self.optimizer, batch, batch.weight, rate)
        self.student.fit_std(found.error, batch.weight)
        updates = self.updates + 1
        self.average.follow(max(_AVERAGING_STEP, 10 / (9 + updates)))
        if not self.held_out or updates < _UPDATES_BETWEEN_CHECKS:
            _copy_weights(self.average.module, self.policy)
        elif updates % _UPDATES_BETWEEN_CHECKS == 0:
            self._keep_if_better(updates)
        losses = found.loss
        return losses, {"loss": losses.mean(), "learning_rate": rate}

    @property
    def has_converged(self) -> bool:
        return bool(self.held_out) and 0 < self.config.patience <= self.updates - self.improved_at

    def hold_out(self, buffer: Any) -> None:
        """Take each step once, so that the accuracy is exact."""
        if not isinstance(buffer, ReplayBuffer):
            super().hold_out(buffer)
            return
        ids = buffer.spaced_ids(_MOST_HELD_OUT_STEPS)
        self.held_out = [buffer.get(part) for part in np.array_split(ids, -(-len(ids) // self.config.batch_size))]

    def held_out_metrics(self) -> dict[str, float]:
        return self._held_out_metrics_of(self.policy) if self.held_out else {}

    def describe(self) -> list[str]:
        return ["behaviour cloning"]

    @torch.no_grad()
    def _held_out_metrics_of(self, clone: Any) -> dict[str, float]:
        parts = [mismatch(clone, batch.obs, batch.action) for batch in self.held_out]
        metrics = {"holdout_loss": torch.cat([part.loss for part in parts]).mean()}
        if clone.codec.logit_count:
            metrics["holdout_accuracy"] = torch.cat([part.is_same for part in parts]).float().mean()
        if clone.codec.control_count:
            metrics["holdout_error"] = torch.cat([part.error for part in parts]).square().mean().sqrt()
        return {name: float(value) for name, value in metrics.items()}

    def _keep_if_better(self, updates: int) -> None:
        """Accuracy often rises on after the loss has turned. With rare actions, the loss falls long before it moves."""
        metrics = self._held_out_metrics_of(self.average.module)
        loss, error_rate = metrics["holdout_loss"], 1 - metrics.get("holdout_accuracy", 0.0)
        has_lower_loss = loss < (1 - _LEAST_GAIN) * self.best_loss - _NEGLIGIBLE_LOSS
        has_fewer_errors = error_rate < (1 - _LEAST_GAIN) * self.best_error_rate
        if has_lower_loss:
            self.best_loss = loss
        if has_fewer_errors:
            self.best_error_rate = error_rate
        if has_lower_loss or has_fewer_errors:
            self.improved_at = updates
            _copy_weights(self.average.module, self.policy)


@torch.no_grad()
def _copy_weights(source: torch.nn.Module, target: torch.nn.Module) -> None:
    target.load_state_dict(source.state_dict())
