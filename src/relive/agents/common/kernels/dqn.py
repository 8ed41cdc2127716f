"""The kernels that mirror `DQN.td_target` and `DQN.loss`."""

import math
from collections.abc import Sequence

import numpy as np
from torch import nn

from relive.agents.common.kernels.quantiles import quantile_term
from relive.agents.common.loss_kernel import LossKernel
from relive.core.jit import inline, kernel
from relive.core.nested import Array, Nested
from relive.nets.fused.kernels.passes import backward, capacity, forward_from, output_gradient
from relive.nets.fused.passes import NotFusableError
from relive.nets.network import Network
from relive.replay import TransitionBatch

_NO_MASK = np.zeros((0, 0), bool)
Head = tuple[int, int, int]
"""The number of actions, 1 if dueling or else 0, and the number of quantiles."""


@inline
def _offset(output: Array, row: int, head: Head) -> float:
    """Return what a dueling head adds to every action's output to make its Q."""
    actions, dueling, _ = head
    if not dueling:
        return 0.0
    total = 0.0
    for action in range(actions):
        total += output[row, action]
    return output[row, actions] - total / actions


@inline
def _spread(output: Array, row: int, action: int, head: Head) -> tuple[int, float]:
    """Return the first column of an action's spread, and its mean."""
    actions, dueling, quantiles = head
    first, total = actions + dueling + action * quantiles, 0.0
    for index in range(quantiles):
        total += output[row, first + index]
    return first, total / quantiles


@inline
def _add_spread(output: Array, row: int, action: int, head: Head, weight: float, result: Array, step: int) -> None:
    if head[2] > 1:
        first, mean = _spread(output, row, action, head)
        for index in range(head[2]):
            result[step, index] += weight * (output[row, first + index] - mean)


@inline
def _best(scores: Array, row: int, actions: int, mask: Array, step: int) -> int:
    best = -1
    for action in range(actions):
        if (len(mask) == 0 or mask[step, action]) and (best < 0 or scores[row, action] > scores[row, best]):
            best = action
    return best


@inline
def _soft_maximum(scores: Array, row: int, actions: int, mask: Array, step: int, temperature: float) -> float:
    top, total = scores[row, _best(scores, row, actions, mask, step)], 0.0
    for action in range(actions):
        if len(mask) == 0 or mask[step, action]:
            total += math.exp((scores[row, action] - top) / temperature)
    return top + temperature * math.log(total)


@kernel
def _td_target(
    chooser: int, target: int, head: Head, first: int, stop: int, after: tuple[Array, ...], result: Array
) -> None:
    """Fill the rows from `first` to `stop` of `result` [B, N]. The two passes may be the same one."""
    next_obs, mask, reward, discount = after
    for begin in range(first, stop, capacity(target)):
        part = next_obs[begin : min(begin + capacity(target), stop)]
        values = forward_from(target, part)
        scores = values if chooser == target else forward_from(chooser, part)
        for row in range(len(part)):
            step = begin + row
            best = _best(scores, row, head[0], mask, step)
            next_value = values[row, best] + _offset(values, row, head)
            for index in range(head[2]):
                result[step, index] = reward[step] + discount[step] * next_value
            _add_spread(values, row, best, head, discount[step], result, step)


@kernel
def _munchausen_target(
    target: int,
    head: Head,
    first: int,
    stop: int,
    before: tuple[Array, ...],
    after: tuple[Array, ...],
    weight: float,
    temperature: float,
    result: Array,
) -> None:
    """Fill the rows from `first` to `stop` of `result` [B, N]."""
    obs, mask, taken = before
    next_obs, next_mask, reward, discount = after
    actions = head[0]
    for begin in range(first, stop, capacity(target)):
        end = min(begin + capacity(target), stop)
        values = forward_from(target, obs[begin:end])
        for row in range(end - begin):
            step = begin + row
            gap = values[row, taken[step]] - _soft_maximum(values, row, actions, mask, step, temperature)
            is_legal = len(mask) == 0 or mask[step, taken[step]]
            result[step, 0] = reward[step] + weight * (max(gap, -1.0) if is_legal else -1.0)
        values = forward_from(target, next_obs[begin:end])
        for row in range(end - begin):
            step = begin + row
            soft = _soft_maximum(values, row, actions, next_mask, step, temperature)
            mean = result[step, 0] + discount[step] * (soft + _offset(values, row, head))
            for index in range(head[2]):
                result[step, index] = mean
            for action in range(actions if head[2] > 1 else 0):
                if len(next_mask) == 0 or next_mask[step, action]:
                    chance = math.exp((values[row, action] - soft) / temperature)
                    _add_spread(values, row, action, head, discount[step] * chance, result, step)


@kernel
def _add_gradients(
    online: int,
    gradients: int,
    head: Head,
    first: int,
    stop: int,
    obs: Array,
    action: Array,
    target: Array,
    weight: Array,
    errors: Array,
) -> tuple[float, float]:
    """Fill the rows from `first` to `stop` of `errors` [B], and return their sums of the loss and of Q."""
    actions, dueling, quantiles = head
    draws = target.shape[1]
    loss = total_q = 0.0
    for begin in range(first, stop, capacity(online)):
        output = forward_from(online, obs[begin : min(begin + capacity(online), stop)])
        gradient = output_gradient(online, len(output))
        for row in range(len(output)):
            step = begin + row
            q = output[row, action[step]] + _offset(output, row, head)
            share, total = weight[step] / len(obs), 0.0
            for draw in range(draws):
                total += target[step, draw]
            errors[step] = error = total / draws - q
            total_q += q
            if quantiles == 1:
                loss += weight[step] * (0.5 * error * error if abs(error) < 1 else abs(error) - 0.5)
                by_q = -share * (error if abs(error) < 1 else error / abs(error))
            else:
                for column in range(gradient.shape[1]):
                    gradient[row, column] = 0
                (column, mean), by_q = _spread(output, row, action[step], head), 0.0
                for index in range(quantiles):
                    value = q + output[row, column + index] - mean
                    term, slope = quantile_term(value, index, quantiles, target, step, draws)
                    loss += weight[step] * term
                    gradient[row, column + index] = share * slope
                    by_q += share * slope
                for index in range(quantiles):
                    gradient[row, column + index] -= by_q / quantiles
            for other in range(actions):
                gradient[row, other] = by_q * ((other == action[step]) - dueling / actions)
            if dueling:
                gradient[row, actions] = by_q
        backward(online, len(output), gradients, False)
    return loss, total_q


class DQNKernel(LossKernel):
    def modules(self) -> Sequence[nn.Module]:
        return self.agent.policy.network, self.agent.target.module

    def build(self) -> None:
        online, target = self.modules()
        if not (isinstance(online, Network) and isinstance(target, Network)):
            raise NotFusableError("the network is not an encoder followed by an MLP")
        self._encoder = online.encoder
        config, actions = self.agent.config, self.agent.policy.codec.logit_count
        self._head = actions, int(config.dueling), config.value_quantiles
        spreads = actions * config.value_quantiles if config.value_quantiles > 1 else 0
        sizes = online.encoder.input_shape, actions + config.dueling + spreads
        self._online = self.new_passes(online.chain(), *sizes, self.agent.optimizer)
        self._target = self.new_passes(target.chain(), *sizes)

    def set_gradients(self, batch: TransitionBatch, target: Array | None) -> tuple[Array, float, float]:
        """Return the TD errors [B], the loss and the mean Q. Without a `target`, the kernel works it out."""
        agent, online, head, count = self.agent, self._online, self._head, len(batch.reward)
        if target is not None and (target.shape[:1] if head[2] > 1 else target.shape) != (count,):
            raise ValueError(f"q is {(count,)} but its target is {target.shape}")
        obs, action = self._features(batch.obs), agent.policy.codec.choices(batch.action)[:, 0]
        errors = np.empty(count)
        if target is None:
            after = self._features(batch.next_obs), self._mask(batch.next_obs), batch.reward, batch.discount
            targets = np.empty((count, head[2]), np.float32)
        else:
            targets = np.ascontiguousarray(target, np.float32).reshape(count, -1)
        config = agent.config

        def add(thread: int, rows: slice, gradients: int) -> tuple[float, float]:
            part = head, rows.start, rows.stop
            if target is None and config.munchausen_weight:
                before = obs, self._mask(batch.obs), action
                settings = config.munchausen_weight, config.munchausen_temperature
                _munchausen_target(self._target.tables[thread], *part, before, after, *settings, targets)
            elif target is None:
                chooser = online if config.double else self._target
                _td_target(chooser.tables[thread], self._target.tables[thread], *part, after, targets)
            arrays = obs, action, targets, batch.weight, errors
            return _add_gradients(online.tables[thread], gradients + online.offset, *part, *arrays)

        loss, total_q = self.add_gradients(agent.optimizer, self.split(count, 5 * online.weights), add)
        return errors, loss / count, total_q / count

    def _features(self, obs: Nested) -> Array:
        features = self._encoder.numpy(self.agent.policy.normalized(obs))
        return features.reshape(len(features), -1)

    def _mask(self, obs: Nested) -> Array:
        mask = self.agent.policy.codec.mask_of(obs)
        return _NO_MASK if mask is None else mask
