"""The kernels that mirror `DQN.td_target` and `DQN.loss`."""

from collections.abc import Sequence

import numpy as np
from torch import nn

from relive.agents.common.loss_kernel import LossKernel
from relive.core.jit import inline, kernel
from relive.core.nested import Array, Nested
from relive.nets.fused.kernels.passes import backward, capacity, forward_from, output_gradient
from relive.nets.fused.passes import NotFusableError
from relive.nets.network import Network
from relive.replay import TransitionBatch

_NO_MASK = np.zeros((0, 0), bool)


@inline
def _value(output: Array, row: int, action: int, actions: int) -> float:
    value = float(output[row, action])
    if output.shape[1] > actions:
        value += output[row, actions]
        for other in range(actions):
            value -= output[row, other] / actions
    return value


@kernel
def _td_target(
    chooser: int,
    target: int,
    actions: int,
    first: int,
    stop: int,
    next_obs: Array,
    mask: Array,
    reward: Array,
    discount: Array,
    result: Array,
) -> None:
    """Fill the rows from `first` to `stop` of `result` [B]. The two passes may be the same one."""
    for begin in range(first, stop, capacity(target)):
        part = next_obs[begin : min(begin + capacity(target), stop)]
        values = forward_from(target, part)
        scores = values if chooser == target else forward_from(chooser, part)
        for row in range(len(part)):
            step, best = begin + row, -1
            for other in range(actions):
                if (len(mask) == 0 or mask[step, other]) and (best < 0 or scores[row, other] > scores[row, best]):
                    best = other
            result[step] = reward[step] + discount[step] * _value(values, row, best, actions)


@kernel
def _add_gradients(
    online: int,
    gradients: int,
    actions: int,
    first: int,
    stop: int,
    obs: Array,
    action: Array,
    target: Array,
    weight: Array,
    errors: Array,
) -> tuple[float, float]:
    """Fill the rows from `first` to `stop` of `errors` [B], and return their sums of the loss and of Q."""
    loss = total_q = 0.0
    for begin in range(first, stop, capacity(online)):
        output = forward_from(online, obs[begin : min(begin + capacity(online), stop)])
        gradient = output_gradient(online, len(output))
        is_dueling = output.shape[1] > actions
        for row in range(len(output)):
            step = begin + row
            q = _value(output, row, action[step], actions)
            errors[step] = error = target[step] - q
            loss += weight[step] * (0.5 * error * error if abs(error) < 1 else abs(error) - 0.5)
            total_q += q
            by_q = -weight[step] * (error if abs(error) < 1 else error / abs(error)) / len(obs)
            for other in range(actions):
                gradient[row, other] = by_q * ((other == action[step]) - is_dueling / actions)
            if is_dueling:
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
        self._actions = self.agent.policy.codec.logit_count
        sizes = online.encoder.input_shape, self._actions + self.agent.config.dueling
        self._online = self.new_passes(online.chain(), *sizes, self.agent.optimizer)
        self._target = self.new_passes(target.chain(), *sizes)

    def set_gradients(self, batch: TransitionBatch, target: Array | None) -> tuple[Array, float, float]:
        """Return the TD errors [B], the loss and the mean Q. Without a `target` [B], the kernel works it out."""
        agent, online, count = self.agent, self._online, len(batch.reward)
        if target is not None and target.shape != (count,):
            raise ValueError(f"q is {(count,)} but its target is {target.shape}")
        obs, action = self._features(batch.obs), agent.policy.codec.choices(batch.action)[:, 0]
        errors = np.empty(count)
        if target is None:
            mask = agent.policy.codec.mask_of(batch.next_obs)
            outcome = self._features(batch.next_obs), _NO_MASK if mask is None else mask, batch.reward, batch.discount
            chooser = online if agent.config.double else self._target
        targets = np.empty(count, np.float32) if target is None else np.ascontiguousarray(target, np.float32)

        def add(thread: int, rows: slice, gradients: int) -> tuple[float, float]:
            if target is None:
                _td_target(
                    chooser.tables[thread],
                    self._target.tables[thread],
                    self._actions,
                    rows.start,
                    rows.stop,
                    *outcome,
                    targets,
                )
            arrays = obs, action, targets, batch.weight, errors
            return _add_gradients(
                online.tables[thread], gradients + online.offset, self._actions, rows.start, rows.stop, *arrays
            )

        loss, total_q = self.add_gradients(agent.optimizer, self.split(count, 5 * online.weights), add)
        return errors, loss / count, total_q / count

    def _features(self, obs: Nested) -> Array:
        features = self._encoder.numpy(self.agent.policy.normalized(obs))
        return features.reshape(len(features), -1)
