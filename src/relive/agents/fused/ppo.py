"""The twins of `PPO.appraise` and `PPO.learn`, for a policy without a GRU."""

import math
from typing import Any

import numpy as np

from relive.agents.rollout import Columns
from relive.core.jit import inline, kernel
from relive.core.nested import Array
from relive.nets.distributions import HALF_LOG_TWO_PI
from relive.nets.fused import FusedMLP

METRICS = ("loss", "policy_loss", "value_loss", "entropy", "kl")
_NO_MASK = np.zeros((0, 0), bool)
_ILLEGAL = -1e9

Actions = tuple[Array, Array, Array, Array, Array]
"""Choices [T, D], controls [T, C] and masks [T, logits] of a rollout; then sizes [D] and log std [C]."""


@inline
def _judge(output: Array, row: int, step: int, actions: Actions, chances: Array) -> tuple[float, float]:
    """Return log-probability and entropy. The row's logits become log-chances; `chances` [logits] is filled."""
    choices, controls, mask, sizes, log_std = actions
    log_prob, entropy, begin = 0.0, 0.0, 0
    for part in range(len(sizes)):
        end, top, total = begin + sizes[part], np.float32(-np.inf), np.float32(0)
        for column in range(begin, end):
            if len(mask) and not mask[step, column]:
                output[row, column] = _ILLEGAL
            top = max(top, output[row, column])
        for column in range(begin, end):
            chances[column] = np.exp(output[row, column] - top)
            total += chances[column]
        log_total = top + np.log(total)
        for column in range(begin, end):
            chances[column] /= total
            output[row, column] -= log_total
            entropy -= chances[column] * output[row, column]
        log_prob += output[row, begin + choices[step, part]]
        begin = end
    for column in range(len(log_std)):
        noise = (controls[step, column] - output[row, begin + column]) * math.exp(-log_std[column])
        log_prob -= 0.5 * noise * noise + log_std[column] + HALF_LOG_TWO_PI
        entropy += 0.5 + HALF_LOG_TWO_PI + log_std[column]
    return log_prob, entropy


@kernel
def _log_probs(output: Array, actions: Actions, chances: Array, log_prob: Array) -> None:
    for row in range(len(output)):
        log_prob[row] = _judge(output, row, row, actions, chances)[0]


@inline
def _mean_and_spread(values: Array, steps: Array) -> tuple[float, float]:
    mean, squares = 0.0, 0.0
    for step in steps:
        mean += values[step] / len(steps)
    for step in steps:
        squares += (values[step] - mean) ** 2
    return mean, math.sqrt(squares / (len(steps) - 1)) + 1e-8


@kernel
def _gradients(
    output: Array,
    value: Array,
    steps: Array,
    actions: Actions,
    targets: tuple[Array, Array, Array],
    settings: tuple[float, float, float],
    normalizes: bool,
    chances: Array,
    log_std_gradient: Array,
) -> tuple[float, float, float, float, float]:
    """Overwrite `output` [B, outputs] and `value` [B, 1] with their gradients, and return the `METRICS`."""
    choices, controls, _, sizes, log_std = actions
    old_log_prob, advantages, returns = targets
    clip_range, entropy_weight, value_weight = settings
    share = 1 / len(steps)
    centre, spread = _mean_and_spread(advantages, steps) if normalizes and len(steps) > 1 else (0.0, 1.0)
    policy_loss = value_loss = mean_entropy = kl = 0.0
    for column in range(len(log_std)):
        log_std_gradient[column] = -entropy_weight
    for row, step in enumerate(steps):
        log_prob, entropy = _judge(output, row, step, actions, chances)
        log_ratio, advantage = log_prob - old_log_prob[step], (advantages[step] - centre) / spread
        ratio = math.exp(log_ratio)
        free, clipped = ratio * advantage, min(max(ratio, 1 - clip_range), 1 + clip_range) * advantage
        slope = 0.0 if free > clipped else -free * share
        begin = 0
        for part in range(len(sizes)):
            end, part_entropy = begin + sizes[part], 0.0
            for column in range(begin, end):
                part_entropy -= chances[column] * output[row, column]
            for column in range(begin, end):
                by_entropy = entropy_weight * share * chances[column] * (output[row, column] + part_entropy)
                output[row, column] = slope * ((column - begin == choices[step, part]) - chances[column]) + by_entropy
            begin = end
        for column in range(len(log_std)):
            precision = math.exp(-log_std[column])
            noise = (controls[step, column] - output[row, begin + column]) * precision
            output[row, begin + column] = slope * noise * precision
            log_std_gradient[column] += slope * (noise * noise - 1)
        error = value[row, 0] - returns[step]
        value[row, 0] = 2 * value_weight * share * error
        policy_loss -= min(free, clipped) * share
        value_loss += error * error * share
        mean_entropy += entropy * share
        kl += (ratio - 1 - log_ratio) * share
    loss = policy_loss + value_weight * value_loss - entropy_weight * mean_entropy
    return loss, policy_loss, value_loss, mean_entropy, kl


class FusedPPO:
    def __init__(self, agent: Any) -> None:
        policy, optimizer = agent.policy, agent.optimizer
        self._agent, self._encode = agent, policy.actor.encoder.numpy
        self._actor, self._critic = FusedMLP(policy.actor.mlp, optimizer), FusedMLP(policy.critic, optimizer)
        self._log_std, self._log_std_gradient = (policy.log_std.detach().numpy(), optimizer.gradient_of(policy.log_std))
        self._chances = np.empty(policy.codec.logit_count, np.float32)

    def appraise(self, steps: Columns) -> tuple[Array, Array, Array]:
        policy = self._agent.policy
        steps["features"] = features = self._encode(policy.normalized(steps["obs"]))
        mask = _NO_MASK if steps["mask"] is None else steps["mask"]
        steps["actions"] = (steps["choices"], steps["controls"], mask, policy.codec.sizes, self._log_std)
        log_prob = np.empty(len(features), np.float32)
        _log_probs(self._actor.forward(features), steps["actions"], self._chances, log_prob)
        value = self._critic.forward(features)[:, 0].copy()
        # Inside a trajectory, the successor is the next row.
        next_value, ends = np.roll(value, -1), steps["ends"]
        next_value[ends] = self._critic.forward(self._encode(policy.normalized(steps["next_obs"]))[ends])[:, 0]
        mean, std = self._value_scale()
        return log_prob, mean + std * value, mean + std * next_value

    def learn(
        self, steps: Columns, chunks: Array, is_step: Array, rate: float, clip_range: float, entropy_weight: float
    ) -> Any:
        config, rows = self._agent.config, chunks.ravel()
        features = steps["features"].take(rows, axis=0)
        output, value = self._actor.forward(features), self._critic.forward(features)
        if "standardized_return" not in steps:
            steps["standardized_return"] = (steps["return"] - self._value_scale()[0]) / steps["value_unit"]
        metrics = _gradients(
            output,
            value,
            rows,
            steps["actions"],
            (steps["log_prob"], steps["advantage"], steps["standardized_return"]),
            (clip_range, entropy_weight, config.value_weight),
            config.normalize_advantages,
            self._chances,
            self._log_std_gradient,
        )
        self._actor.backward(output)
        self._critic.backward(value)
        self._agent.optimizer.step(rate)
        return metrics

    def _value_scale(self) -> tuple[float, float]:
        critic = self._agent.policy.critic
        return float(getattr(critic, "mean", 0)), float(getattr(critic, "std", 1))
