"""The twin of `DQN.td_target` and `DQN.loss`."""

from typing import Any

import numpy as np

from relive.core.errors import InputError
from relive.core.jit import inline, kernel
from relive.core.nested import Array
from relive.nets.fused import FusedMLP
from relive.nets.optimizer import Adam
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
def _td_gradient(
    online: Array,
    chooser: Array,
    target: Array,
    mask: Array,
    action: Array,
    lowest: int,
    actions: int,
    reward: Array,
    discount: Array,
    weight: Array,
    errors: Array,
    gradient: Array,
) -> tuple[float, float, bool]:
    """Fill `errors` [B] and `gradient` [B, outputs]; return the loss, the mean Q and if the actions were valid."""
    rows, loss, mean_q = len(reward), 0.0, 0.0
    for row in range(rows):
        taken, best = action[row] - lowest, -1
        if not 0 <= taken < actions:
            return 0.0, 0.0, False
        for other in range(actions):
            if (len(mask) == 0 or mask[row, other]) and (best < 0 or chooser[row, other] > chooser[row, best]):
                best = other
        q = _value(online, row, taken, actions)
        errors[row] = error = reward[row] + discount[row] * _value(target, row, best, actions) - q
        loss += weight[row] * (0.5 * error * error if abs(error) < 1 else abs(error) - 0.5) / rows
        mean_q += q / rows
        slope = -weight[row] * (error if abs(error) < 1 else error / abs(error)) / rows
        is_dueling = gradient.shape[1] > actions
        for other in range(actions):
            gradient[row, other] = slope * ((other == taken) - is_dueling / actions)
        if is_dueling:
            gradient[row, actions] = slope
    return loss, mean_q, True


class FusedDQN:
    def __init__(self, network: Any, target: Any, optimizer: Adam) -> None:
        self._encode = network.encoder.numpy
        self._online, self._target = FusedMLP(network.mlp, optimizer), FusedMLP(target.mlp)

    def set_gradients(self, policy: Any, config: Any, batch: TransitionBatch) -> tuple[Any, Any, Any]:
        """Return the TD errors [B], the loss and the mean Q."""
        obs, next_obs = (self._encode(policy.normalized(batch.obs)), self._encode(policy.normalized(batch.next_obs)))
        rows, mask = len(obs), policy.codec.mask_of(batch.next_obs)
        if batch.action.dtype.kind == "f":
            policy.codec.choices(batch.action)  # Refuses a fraction, which the cast below would hide.
        target = self._target.forward(next_obs)
        online = self._online.forward(np.concatenate((obs, next_obs)) if config.double else obs)
        errors, gradient = np.empty(rows), np.empty_like(target)
        loss, mean_q, is_valid = _td_gradient(
            online,
            online[rows:] if config.double else target,
            target,
            _NO_MASK if mask is None else mask,
            np.asarray(batch.action, np.int64).reshape(rows),
            int(policy.action_space.start),
            policy.codec.logit_count,
            batch.reward,
            batch.discount,
            batch.weight,
            errors,
            gradient,
        )
        if not is_valid:
            raise InputError(f"A stored action lies outside the action space {policy.action_space}.")
        self._online.backward(gradient)
        return errors, loss, mean_q
