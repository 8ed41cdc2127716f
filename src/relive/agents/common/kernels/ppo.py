"""The kernels that mirror `PPO.evaluate_steps` and `PPO.learn`, for a policy without a GRU."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from relive.agents.common.loss_kernel import LossKernel
from relive.agents.common.rollout import Trajectories
from relive.core import nested
from relive.core.addresses import vector
from relive.core.jit import inline, kernel
from relive.core.memory import aligned_zeros
from relive.core.nested import Array, Nested
from relive.core.threads import in_threads
from relive.nets.distributions import HALF_LOG_TWO_PI, ILLEGAL
from relive.nets.fused.kernels.passes import (
    backward,
    capacity,
    copy_rows,
    forward,
    forward_from,
    inputs,
    output_gradient,
    run_forward,
)
from relive.nets.fused.passes import NotFusableError
from relive.nets.mlp import MLP, ScaledMLP

METRICS = ("loss", "policy_loss", "value_loss", "entropy", "kl")
_NO_MASK = np.zeros((0, 0), bool)
NO_GRADIENT = np.zeros((0, 0), np.float32)
Actions = tuple[Array, Array, Array, Array, Array]
"""Choices [T, D], controls [T, C] and masks [T, logits] of a rollout; then sizes [D] and log std [C]."""


class Targets(NamedTuple):
    """What PPO's loss compares the policy with, for each step of a rollout, and its settings for this update."""

    log_prob: Array
    advantage: Array
    returns: Array
    value_unit: float
    """The size in which the critic's error is measured."""
    clip_range: float
    entropy_weight: float


@inline
def _evaluate(output: Array, row: int, step: int, actions: Actions, scratch: Array) -> tuple[float, float]:
    """Return a step's log-probability and entropy.

    `scratch` [2, outputs] gets each logit's probability and its logarithm, and each control's noise and 1 / std.
    """
    choices, controls, mask, sizes, log_std = actions
    log_prob, entropy, begin = 0.0, 0.0, 0
    for part in range(len(sizes)):
        end, top, total = begin + sizes[part], np.float32(-np.inf), np.float32(0)
        for column in range(begin, end):
            scratch[1, column] = ILLEGAL if len(mask) and not mask[step, column] else output[row, column]
            top = max(top, scratch[1, column])
        for column in range(begin, end):
            scratch[0, column] = 1 if scratch[1, column] == top else np.exp(scratch[1, column] - top)
            total += scratch[0, column]
        log_total = top + np.log(total)
        for column in range(begin, end):
            scratch[0, column] /= total
            scratch[1, column] -= log_total
            entropy -= scratch[0, column] * scratch[1, column]
        log_prob += scratch[1, begin + choices[step, part]]
        begin = end
    for column in range(len(log_std)):
        scratch[1, begin + column] = precision = np.exp(-log_std[column])
        scratch[0, begin + column] = noise = (controls[step, column] - output[row, begin + column]) * precision
        log_prob -= 0.5 * noise * noise + log_std[column] + HALF_LOG_TWO_PI
        entropy += 0.5 + HALF_LOG_TWO_PI + log_std[column]
    return log_prob, entropy


@kernel
def _log_probs(actor: int, features: Array, actions: Actions, scratch: Array, log_prob: Array) -> None:
    for begin in range(0, len(features), capacity(actor)):
        output = forward_from(actor, features[begin : begin + capacity(actor)])
        for row in range(len(output)):
            log_prob[begin + row] = _evaluate(output, row, begin + row, actions, scratch)[0]


@kernel
def _mean_and_std(values: Array, steps: Array) -> tuple[float, float]:
    total = squares = 0.0
    for step in steps:
        total += values[step]
    mean = total / len(steps)
    for step in steps:
        squares += (values[step] - mean) ** 2
    return mean, math.sqrt(squares / (len(steps) - 1)) + 1e-8


@kernel
def _add_gradients(
    passes: tuple[int, int],
    gradients: tuple[int, int, int],
    features: Array,
    steps: Array,
    actions: Actions,
    targets: tuple[Array, Array, Array],
    settings: tuple[float, float, float, float, float, float],
    scratch: Array,
    by_features: Array,
) -> tuple[float, float, float, float]:
    """Return the policy loss, the value loss, the entropy and the KL, each step of `steps` [B] counting `share`.

    Unless it is empty, `by_features` [B, features] gets the gradient of those steps' features.
    """
    actor, critic = passes
    choices, _, _, sizes, log_std = actions
    log_std_gradient = vector(gradients[2], len(log_std))
    old_log_prob, advantages, returns = targets
    share, clip_range, entropy_weight, value_weight, advantage_mean, advantage_std = settings
    policy_loss = value_loss = total_entropy = kl = 0.0
    for first in range(0, len(steps), capacity(actor)):
        rows = min(capacity(actor), len(steps) - first)
        gathered = inputs(actor, rows)
        for row in range(rows):
            for column in range(features.shape[1]):
                gathered[row, column] = features[steps[first + row], column]
        copy_rows(inputs(critic, rows), gathered)
        output, gradient = forward(actor, rows), output_gradient(actor, rows)
        for row in range(rows):
            step = steps[first + row]
            log_prob, entropy = _evaluate(output, row, step, actions, scratch)
            log_ratio = log_prob - old_log_prob[step]
            ratio = math.exp(log_ratio)
            advantage = (advantages[step] - advantage_mean) / advantage_std
            free, clipped = ratio * advantage, min(max(ratio, 1 - clip_range), 1 + clip_range) * advantage
            by_log_prob = 0.0 if free > clipped else -free * share
            begin = 0
            for part in range(len(sizes)):
                end, part_entropy = begin + sizes[part], 0.0
                for column in range(begin, end):
                    part_entropy -= scratch[0, column] * scratch[1, column]
                for column in range(begin, end):
                    by_entropy = entropy_weight * share * scratch[0, column] * (scratch[1, column] + part_entropy)
                    is_taken = column - begin == choices[step, part]
                    gradient[row, column] = by_log_prob * (is_taken - scratch[0, column]) + by_entropy
                begin = end
            for column in range(len(log_std)):
                noise = scratch[0, begin + column]
                gradient[row, begin + column] = by_log_prob * noise * scratch[1, begin + column]
                log_std_gradient[column] += by_log_prob * (noise * noise - 1) - entropy_weight * share
            policy_loss -= min(free, clipped)
            total_entropy += entropy
            kl += ratio - 1 - log_ratio
        by_actor = backward(actor, rows, gradients[0], len(by_features) > 0)
        value, gradient = forward(critic, rows), output_gradient(critic, rows)
        for row in range(rows):
            error = value[row, 0] - returns[steps[first + row]]
            gradient[row, 0] = 2 * value_weight * share * error
            value_loss += error * error
        by_critic = backward(critic, rows, gradients[1], len(by_features) > 0)
        for row in range(rows if len(by_features) else 0):
            for column in range(by_features.shape[1]):
                by_features[first + row, column] = by_actor[row, column] + by_critic[row, column]
    return share * policy_loss, share * value_loss, share * total_entropy, share * kl


class PPOKernel(LossKernel):
    def modules(self) -> Sequence[nn.Module]:
        return (self.agent.policy,)

    def build(self) -> None:
        policy = self.agent.policy
        if policy.gru is not None or len(policy.actor.chain()) > 1:
            raise NotFusableError("the policy has a GRU" if policy.gru else "the encoder has weights")
        self._build_heads(policy.actor.encoder.size)

    def _build_heads(self, features: int) -> None:
        policy, optimizer = self.agent.policy, self.agent.optimizer
        if type(policy.critic) not in (MLP, ScaledMLP):
            raise NotFusableError("the critic is not an MLP")
        shape, codec = (features,), policy.codec
        outputs = codec.logit_count + codec.control_count
        self._actor = self.new_passes([policy.actor.mlp], shape, outputs, optimizer)
        self._critic = self.new_passes(policy.critic.chain(), shape, 1, optimizer)
        self._log_std = policy.log_std.detach().numpy()
        self._log_std_offset = optimizer.gradient_offset([policy.log_std]) if codec.control_count else 0
        self._scratch = [aligned_zeros((2, max(outputs, 16)), np.float32) for _ in self._actor.tables]

    def evaluate_steps(self, steps: Trajectories) -> tuple[Array, Array, Array]:
        self._features = self._features_of(steps)
        self._returns: Array | None = None
        mask = _NO_MASK if steps.mask is None else steps.mask
        self._actions = (
            np.ascontiguousarray(steps.choices),
            steps.controls,
            mask,
            self.agent.policy.codec.sizes,
            self._log_std,
        )
        log_prob = np.array(steps.log_prob)
        if np.isnan(log_prob).any():
            _log_probs(self._actor.tables[0], self._features, self._actions, self._scratch[0], log_prob)
        value = self._values(self._features)
        return log_prob, value, self._next_values(steps, value)

    def _features_of(self, steps: Trajectories) -> Array:
        """Return what actor and critic read, [T, features]."""
        return self._encoded(steps.obs)

    def _next_values(self, steps: Trajectories, value: Array) -> Array:
        # Inside a trajectory, the successor is the next row.
        next_value = np.roll(value, -1)
        next_value[steps.ends] = self._values(self._encoded(nested.take(steps.next_obs, steps.ends)))
        return next_value

    def learn(self, steps: Trajectories, targets: Targets, chunks: Array, is_step: Array, rate: float) -> Any:
        metrics = self._set_gradients(targets, chunks.ravel(), NO_GRADIENT)
        self.agent.optimizer.step(rate)
        return metrics

    def _set_gradients(self, targets: Targets, rows: Array, by_features: Array) -> tuple[float, ...]:
        config, optimizer = self.agent.config, self.agent.optimizer
        if self._returns is None:
            # The kernel compares the critic's layers with standardised returns. While `std` is 0 they do not count.
            mean, std = self._value_scale()
            self._returns = (targets.returns - mean) / (std or 1.0)
            self._error_weight = (std / targets.value_unit) ** 2
        value_weight = config.value_weight * self._error_weight
        scale = _mean_and_std(targets.advantage, rows) if config.normalize_advantages and len(rows) > 1 else (0.0, 1.0)
        settings = 1 / len(rows), float(targets.clip_range), float(targets.entropy_weight), value_weight, *scale
        columns = targets.log_prob, targets.advantage, self._returns
        actor, critic = self._actor, self._critic

        def add(thread: int, part: slice, start: int) -> tuple[float, float, float, float]:
            passes = actor.tables[thread], critic.tables[thread]
            gradients = start + actor.offset, start + critic.offset, start + self._log_std_offset
            work = self._features, rows[part], self._actions, columns, settings
            return _add_gradients(passes, gradients, *work, self._scratch[thread], by_features[part])

        shards = self.split(len(rows), 3 * (actor.weights + critic.weights))
        policy_loss, value_loss, entropy, kl = self.add_gradients(optimizer, shards, add)
        value_loss *= self._error_weight
        loss = policy_loss + config.value_weight * value_loss - targets.entropy_weight * entropy
        return loss, policy_loss, value_loss, entropy, kl

    def _encoded(self, obs: Nested) -> Array:
        return self.agent.policy.actor.encoder.numpy(self.agent.policy.normalized(obs))

    def _values(self, features: Array) -> Array:
        output = np.empty((len(features), 1), np.float32)
        shards, tables = self.split(len(features), self._critic.weights), self._critic.tables
        in_threads(
            lambda thread: run_forward(tables[thread], features[shards[thread]], output[shards[thread]]), len(shards)
        )
        mean, std = self._value_scale()
        return mean + std * output[:, 0]

    def _value_scale(self) -> tuple[float, float]:
        critic = self.agent.policy.critic
        return float(getattr(critic, "mean", 0)), float(getattr(critic, "std", 1))
