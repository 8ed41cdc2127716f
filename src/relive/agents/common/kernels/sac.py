"""The kernels that mirror `SAC.soft_step`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from relive.agents.common.loss_kernel import LossKernel
from relive.core.jit import inline, kernel, view
from relive.core.nested import Array
from relive.nets.distributions import HALF_LOG_TWO_PI, LOG_STD_RANGE
from relive.nets.encoders import Encoder
from relive.nets.fused.kernels.passes import backward, capacity, forward, forward_from, inputs, output_gradient
from relive.nets.fused.passes import NotFusableError
from relive.nets.fused.program import ROWS_AT_ONCE
from relive.replay import TransitionBatch

Pair = tuple[int, int]
"""A pass, or a place among the gradients, for each of the two critics."""


@inline
def squash(output: Array, noise: Array, controls: Array, log_prob: Array) -> None:
    """`squashed_gaussian`: fill `controls` [B, C] and `log_prob` [B]."""
    count = noise.shape[1]
    for row in range(len(output)):
        total = 0.0
        for column in range(count):
            log_std = min(max(output[row, count + column], LOG_STD_RANGE[0]), LOG_STD_RANGE[1])
            raw = output[row, column] + math.exp(log_std) * noise[row, column]
            decay = math.exp(-2 * abs(raw))
            controls[row, column] = math.copysign((1 - decay) / (1 + decay), raw)
            log_derivative = 2 * (math.log(2 / (1 + decay)) - abs(raw))
            total += -0.5 * noise[row, column] ** 2 - log_std - HALF_LOG_TWO_PI - log_derivative
        log_prob[row] = total


@inline
def _join(critic: int, obs: Array, controls: Array) -> None:
    joined, features = inputs(critic, len(obs)), obs.shape[1]
    for row in range(len(obs)):
        for column in range(features):
            joined[row, column] = obs[row, column]
        for column in range(controls.shape[1]):
            joined[row, features + column] = controls[row, column]


@view
def critic_values(critic: int, obs: Array, controls: Array) -> Array:
    """Return the values [B, outputs] of `controls` [B or more, C]."""
    _join(critic, obs, controls)
    return forward(critic, len(obs))


@kernel
def _add_critic_gradients(
    actor: int,
    critics: Pair,
    targets: Pair,
    gradients: Pair,
    first_row: int,
    stop: int,
    batch: tuple[Array, Array, Array, Array, Array, Array],
    noise: Array,
    temperature: float,
    scratch: tuple[Array, Array],
    errors: Array,
) -> float:
    """Fill the rows from `first_row` to `stop` of `errors` [B], and return their part of the loss."""
    obs, taken, reward, next_obs, discount, weight = batch
    controls, target = scratch
    loss = 0.0
    for begin in range(first_row, stop, capacity(actor)):
        end = min(begin + capacity(actor), stop)
        squash(forward_from(actor, next_obs[begin:end]), noise[begin:end], controls, target)
        first, second = (
            critic_values(targets[0], next_obs[begin:end], controls),
            critic_values(targets[1], next_obs[begin:end], controls),
        )
        for row in range(end - begin):
            next_value = min(first[row, 0], second[row, 0]) - temperature * target[row]
            target[row] = reward[begin + row] + discount[begin + row] * next_value
            errors[begin + row] = 0
        for index in range(2):
            q = critic_values(critics[index], obs[begin:end], taken[begin:end])
            gradient = output_gradient(critics[index], end - begin)
            for row in range(end - begin):
                error = q[row, 0] - target[row]
                gradient[row, 0] = weight[begin + row] * error / len(obs)
                loss += gradient[row, 0] * error / 2
                errors[begin + row] += abs(error) / 2
            backward(critics[index], end - begin, gradients[index], False)
    return loss


@kernel
def _add_actor_gradients(
    actor: int,
    critics: Pair,
    gradients: int,
    obs: Array,
    noise: Array,
    temperature: float,
    share: float,
    follows_mean: bool,
    scratch: tuple[Array, Array],
) -> tuple[float, float]:
    """Return the sums of the log-probabilities and of the values. `share` is each row's of the loss."""
    controls, log_prob = scratch
    count, features = noise.shape[1], obs.shape[1]
    total_log_prob = total_q = 0.0
    for begin in range(0, len(obs), capacity(actor)):
        part = obs[begin : begin + capacity(actor)]
        output = forward_from(actor, part)
        squash(output, noise[begin:], controls, log_prob)
        first, second = critic_values(critics[0], part, controls), critic_values(critics[1], part, controls)
        to_first, to_second = output_gradient(critics[0], len(part)), output_gradient(critics[1], len(part))
        outputs = first.shape[1]
        for row in range(len(part)):
            for index in range(outputs):
                # Otherwise a row's gradient passes only through the lower critic. The products skip the other's zeros.
                of_first = 0.5 if follows_mean else 1.0 if first[row, index] <= second[row, index] else 0.0
                to_first[row, index], to_second[row, index] = of_first / outputs, (1 - of_first) / outputs
                total_q += (of_first * first[row, index] + (1 - of_first) * second[row, index]) / outputs
            total_log_prob += log_prob[row]
        by_first, by_second = backward(critics[0], len(part), 0, True), backward(critics[1], len(part), 0, True)
        gradient = output_gradient(actor, len(part))
        for row in range(len(part)):
            for column in range(count):
                control, log_std = controls[row, column], output[row, count + column]
                by_control = by_first[row, features + column] + by_second[row, features + column]
                by_raw = 2 * temperature * control - by_control * (1 - control * control)
                gradient[row, column] = share * by_raw
                is_free = LOG_STD_RANGE[0] <= log_std <= LOG_STD_RANGE[1]
                by_log_std = by_raw * math.exp(log_std) * noise[begin + row, column] - temperature
                gradient[row, count + column] = share * by_log_std if is_free else 0.0
        backward(actor, len(part), gradients, False)
    return total_log_prob, total_q


class SACKernel(LossKernel):
    critic_outputs = 1
    follows_mean = False
    """Whether the actor raises the mean of all the critics' outputs, instead of the lower critic's."""

    def modules(self) -> Sequence[nn.Module]:
        return self.agent.actor.network, self.agent.critics, self.agent.target.module

    def build(self) -> None:
        agent = self.agent
        network, count = agent.actor.network, agent.actor.codec.control_count
        if len(network.chain()) > 1 or type(agent.critics.encoder) is not Encoder or agent.critics.encoder.chain():
            raise NotFusableError("the encoder has weights")
        if len(agent.critics.heads) != 2:
            raise NotFusableError("there are not two critics")
        self._encoder = network.encoder
        sizes = (network.encoder.size + count,), self.critic_outputs
        self._actor = self.new_passes([network.mlp], (network.encoder.size,), 2 * count, agent.actor_optimizer)
        critics = [self.new_passes([head], *sizes, agent.critic_optimizer) for head in agent.critics.heads]
        targets = [self.new_passes([head], *sizes) for head in agent.target.module.heads]
        self._critics: list[Pair] = list(zip(critics[0].tables, critics[1].tables, strict=True))
        self._targets: list[Pair] = list(zip(targets[0].tables, targets[1].tables, strict=True))
        self._offsets = critics[0].offset, critics[1].offset
        self._scratch = [
            (np.empty((ROWS_AT_ONCE, count), np.float32), np.empty(ROWS_AT_ONCE, np.float32)) for _ in self._critics
        ]

    def add_critic_gradients(self, thread: int, *work: Any) -> float:
        return _add_critic_gradients(*work)

    def soft_step(
        self, batch: TransitionBatch, noise: Array, rate: float, moves_actor: bool
    ) -> tuple[Array, dict[str, Any]]:
        agent, actor = self.agent, self.agent.actor
        obs = self._encoder.numpy(actor.normalized(batch.obs))
        next_obs = self._encoder.numpy(actor.normalized(batch.next_obs))
        count = len(obs)
        temperature = math.exp(agent.temperature_optimizer.arrays[0][0])
        arrays = obs, actor.codec.controls(batch.action), batch.reward, next_obs, batch.discount, batch.weight
        errors = np.empty(count)
        shards = self.split(count, 7 * self._actor.weights)

        def add_critic_gradients(thread: int, rows: slice, start: int) -> tuple[float]:
            online, critics, targets = self._actor.tables[thread], self._critics[thread], self._targets[thread]
            gradients = start + self._offsets[0], start + self._offsets[1]
            work = rows.start, rows.stop, arrays, noise[1], temperature, self._scratch[thread], errors
            return (self.add_critic_gradients(thread, online, critics, targets, gradients, *work),)

        def add_actor_gradients(thread: int, rows: slice, start: int) -> tuple[float, float]:
            work = obs[rows], noise[0, rows], temperature, 1 / count, self.follows_mean, self._scratch[thread]
            return _add_actor_gradients(
                self._actor.tables[thread], self._critics[thread], start + self._actor.offset, *work
            )

        (loss,) = self.add_gradients(agent.critic_optimizer, shards, add_critic_gradients)
        agent.critic_optimizer.step(rate)
        if not moves_actor:
            return errors, {"loss": loss}
        total_log_prob, total_q = self.add_gradients(agent.actor_optimizer, shards, add_actor_gradients)
        agent.actor_optimizer.step(rate)
        entropy = -total_log_prob / count
        if agent.config.learn_temperature:
            agent.temperature_optimizer.arrays[1][0] = entropy - agent.temperature.target_entropy
            agent.temperature_optimizer.step(rate)
        actor_loss = -temperature * entropy - total_q / count
        metrics = {"loss": loss, "actor_loss": actor_loss, "entropy": entropy, "temperature": temperature}
        return errors, metrics | {"mean_q": total_q / count}
