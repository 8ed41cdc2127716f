"""The kernel that mirrors `TQC.critic_loss`. The actor's step is SAC's."""

from typing import Any

import numpy as np

from relive.agents.common.kernels.quantiles import quantile_term
from relive.agents.common.kernels.sac import Pair, SACKernel, critic_values, squash
from relive.core.jit import inline, kernel
from relive.core.nested import Array
from relive.nets.fused.kernels.passes import backward, capacity, forward_from, output_gradient
from relive.nets.fused.program import ROWS_AT_ONCE


@inline
def _drop_highest(values: Array, row: int, dropped: int) -> None:
    """Move a row's highest values to its end. The order of the others does not matter to the loss."""
    for last in range(values.shape[1] - 1, values.shape[1] - 1 - dropped, -1):
        top, highest = last, values[row, last]
        for column in range(last):
            if values[row, column] > highest:
                top, highest = column, values[row, column]
        values[row, top], values[row, last] = values[row, last], highest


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
    draws: Array,
    dropped: int,
) -> float:
    """Fill the rows from `first_row` to `stop` of `errors` [B], and return their part of the loss."""
    obs, taken, reward, next_obs, discount, weight = batch
    controls, log_prob = scratch
    count, kept = draws.shape[1] // 2, draws.shape[1] - dropped
    loss = 0.0
    for begin in range(first_row, stop, capacity(actor)):
        end = min(begin + capacity(actor), stop)
        squash(forward_from(actor, next_obs[begin:end]), noise[begin:end], controls, log_prob)
        for critic in range(2):
            values = critic_values(targets[critic], next_obs[begin:end], controls)
            for row in range(end - begin):
                for index in range(count):
                    draws[row, critic * count + index] = values[row, index]
        for row in range(end - begin):
            _drop_highest(draws, row, dropped)
            base = np.float32(reward[begin + row] - discount[begin + row] * temperature * log_prob[row])
            total = 0.0
            for draw in range(kept):
                draws[row, draw] = base + discount[begin + row] * draws[row, draw]
                total += draws[row, draw]
            log_prob[row] = total / kept  # From here on, the mean target.
            errors[begin + row] = 0
        for critic in range(2):
            values = critic_values(critics[critic], obs[begin:end], taken[begin:end])
            gradient = output_gradient(critics[critic], end - begin)
            for row in range(end - begin):
                share, total = weight[begin + row] / (2 * len(obs)), 0.0
                for index in range(count):
                    term, slope = quantile_term(values[row, index], index, count, draws, row, kept)
                    loss += share * term
                    gradient[row, index] = share * slope
                    total += values[row, index]
                errors[begin + row] += abs(log_prob[row] - total / count) / 2
            backward(critics[critic], end - begin, gradients[critic], False)
    return loss


class TQCKernel(SACKernel):
    follows_mean = True

    def build(self) -> None:
        self.critic_outputs = self.agent.config.value_quantiles
        super().build()
        self._draws = [np.empty((ROWS_AT_ONCE, 2 * self.critic_outputs), np.float32) for _ in self._critics]

    def add_critic_gradients(self, thread: int, *work: Any) -> float:
        work = *work, self._draws[thread], self.agent.config.dropped_quantiles
        return _add_critic_gradients(*work)
