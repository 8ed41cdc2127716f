"""The twin of `SAC.soft_step`."""

import math
from typing import Any

import numpy as np

from relive.core.jit import kernel
from relive.core.nested import Array
from relive.nets.distributions import HALF_LOG_TWO_PI, LOG_STD_RANGE
from relive.nets.fused import FusedMLP
from relive.replay import TransitionBatch


@kernel
def _squash(output: Array, noise: Array, controls: Array, log_prob: Array) -> None:
    """The twin of `squashed_gaussian`: fill `controls` [B, C] and `log_prob` [B]."""
    rows, count = noise.shape
    for row in range(rows):
        total = 0.0
        for column in range(count):
            log_std = min(max(output[row, count + column], LOG_STD_RANGE[0]), LOG_STD_RANGE[1])
            raw = output[row, column] + math.exp(log_std) * noise[row, column]
            decay = math.exp(-2 * abs(raw))
            controls[row, column] = math.copysign((1 - decay) / (1 + decay), raw)
            log_slope = 2 * (math.log(2 / (1 + decay)) - abs(raw))
            total += -0.5 * noise[row, column] ** 2 - log_std - HALF_LOG_TWO_PI - log_slope
        log_prob[row] = total


@kernel
def _actor_gradient(
    output: Array, noise: Array, controls: Array, value_slope: Array, temperature: float, gradient: Array
) -> None:
    """Fill `gradient` [B, 2C], given how the value changes with each control, `value_slope` [B, C]."""
    rows, count = value_slope.shape
    for row in range(rows):
        for column in range(count):
            control, log_std = controls[row, column], output[row, count + column]
            by_raw = 2 * temperature * control - value_slope[row, column] * (1 - control * control)
            gradient[row, column] = by_raw / rows
            is_free = LOG_STD_RANGE[0] <= log_std <= LOG_STD_RANGE[1]
            by_log_std = by_raw * math.exp(log_std) * noise[row, column] - temperature if is_free else 0.0
            gradient[row, count + column] = by_log_std / rows


class FusedSAC:
    def __init__(self, agent: Any) -> None:
        self._agent, self._encode = agent, agent.actor.network.encoder.numpy
        self._actor = FusedMLP(agent.actor.network.mlp, agent.actor_optimizer)
        self._critics = [FusedMLP(head, agent.critic_optimizer) for head in agent.critics.heads]
        self._targets = [FusedMLP(head) for head in agent.target.module.heads]
        self._log_temperature = agent.temperature.log_value.detach().numpy()
        self._temperature_gradient = agent.temperature_optimizer.gradient_of(agent.temperature.log_value)

    def soft_step(
        self, batch: TransitionBatch, noise: Array, rate: float, moves_actor: bool
    ) -> tuple[Any, dict[str, Any]]:
        agent, actor = self._agent, self._agent.actor
        obs, next_obs = (self._encode(actor.normalized(batch.obs)), self._encode(actor.normalized(batch.next_obs)))
        rows, temperature = len(obs), math.exp(self._log_temperature[0])
        # The actor does not change before its own step, so one pass serves both of its uses.
        output = self._actor.forward(np.concatenate((obs, next_obs)) if moves_actor else next_obs)
        noise = noise.reshape(2 * rows, -1)[-len(output) :]
        controls, log_prob = np.empty_like(noise), np.empty(len(noise), np.float32)
        _squash(output, noise, controls, log_prob)

        inputs = np.concatenate((next_obs, controls[-rows:]), axis=1)
        next_q = np.minimum(self._targets[0].forward(inputs), self._targets[1].forward(inputs))[:, 0]
        target = batch.reward + batch.discount * (next_q - temperature * log_prob[-rows:])
        inputs = np.concatenate((obs, actor.codec.controls(batch.action)), axis=1)
        loss, sizes = 0.0, np.zeros(rows)
        for critic in self._critics:
            error = critic.forward(inputs)[:, 0] - target
            slope = batch.weight * error / np.float32(rows)
            loss += float(slope @ error) / 2
            sizes += np.abs(error)
            critic.backward(slope[:, None])
        agent.critic_optimizer.step(rate)
        metrics = {"loss": loss}
        if moves_actor:
            metrics |= self._move_actor(obs, output, noise, controls[:rows], log_prob[:rows], temperature, rate)
        return sizes / 2, metrics

    def _move_actor(
        self, obs: Array, output: Array, noise: Array, controls: Array, log_prob: Array, temperature: float, rate: float
    ) -> dict[str, float]:
        agent, inputs = self._agent, np.concatenate((obs, controls), axis=1)
        first, second = (critic.forward(inputs)[:, 0] for critic in self._critics)
        value_slope, first_is_lower = np.empty_like(controls), first <= second
        # Each row's gradient passes only through the lower critic, which halves this pass.
        for critic, rows in zip(
            self._critics, (first_is_lower.nonzero()[0], (~first_is_lower).nonzero()[0]), strict=True
        ):
            value_slope[rows] = critic.input_gradient(np.ones((len(rows), 1), np.float32), rows)[:, obs.shape[1] :]
        gradient = np.empty((len(obs), output.shape[1]), np.float32)
        _actor_gradient(output, noise, controls, value_slope, temperature, gradient)
        self._actor.backward(gradient)
        agent.actor_optimizer.step(rate)
        entropy = -float(log_prob.sum()) / len(obs)
        if agent.config.learn_temperature:
            self._temperature_gradient[0] = entropy - agent.temperature.target_entropy
            agent.temperature_optimizer.step(rate)
        loss = -temperature * entropy - float(np.minimum(first, second).sum()) / len(obs)
        return {"actor_loss": loss, "entropy": entropy, "temperature": temperature}
