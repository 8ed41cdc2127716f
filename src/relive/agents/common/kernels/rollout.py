"""Acts in compiled envs and records their steps, many turns in one call."""

import math
from typing import NamedTuple

import numpy as np

from relive.core.addresses import call, copy_bytes, load, read, store
from relive.core.jit import HotKernel, inline
from relive.core.nested import Array
from relive.nets.distributions import HALF_LOG_TWO_PI, LOG_STD_RANGE
from relive.nets.fused.kernels.passes import capacity, forward, inputs, output_gradient

VALUES, SOFTMAX, SQUASHED = range(3)
"""The heads: `decide` of `BasePolicy`, of `ActorCritic` and of `SquashedPolicy`."""


class Features(NamedTuple):
    """How the envs' observations become a network's input: `normalized`, and then `encoder.numpy`."""

    arrays: Array
    """int64 [arrays, 6]: an array's address, dtype code, numbers a row and whether it is one-hot, and its features."""
    sources: Array
    """int64 [features]: the number in its array's row that a feature reads."""
    transform: Array
    """float64 [4, features]: the feature is clip((number - shift) * scale, ±limit) * gain, or number == shift."""


class Actions(NamedTuple):
    """How choices and controls become the envs' actions: `codec.decode`."""

    arrays: Array
    """int64 [arrays, 4]: an array's address, dtype code, numbers a row and whether it holds controls."""
    choices: Array
    """int64 [2, D]: each choice's number of values, and its lowest."""
    controls: Array
    """float64 [4, C]: each control's centre, radius and bounds."""
    mask: Array
    """int8 [N, logits], or [1, 0] without a mask."""


class Draws(NamedTuple):
    """The random numbers of a block, for T turns of N envs, and what scales them."""

    uniform: Array
    """float32 [T * N, 1 + D + C]."""
    normal: Array
    """float32 [T * N, C]."""
    log_std: Array
    epsilon: float
    noise: float


@inline
def _fill_inputs(x: Array, first_env: int, features: Features) -> None:
    sources, transform = features.sources, features.transform
    for array in range(len(features.arrays)):
        address, code, width, is_one_hot, begin, end = read(features.arrays.ctypes.data + 48 * array, 6)
        for row in range(len(x)):
            for column in range(begin, end):
                value = load(address, code, (first_env + row) * width + sources[column]) - transform[0, column]
                if is_one_hot:
                    x[row, column] = value == 0
                else:
                    value, limit = value * transform[1, column], transform[2, column]
                    value = -limit if value < -limit else limit if value > limit else value
                    x[row, column] = value * transform[3, column]


@inline
def _choose(
    head: int, explores: bool, output: Array, begin: int, end: int, legal: Array, draw: float
) -> tuple[int, float]:
    """Return a choice among `output[begin:end]`, which is overwritten, and its log-probability under a softmax."""
    any_legal = False
    for column in range(begin, end if len(legal) else 0):
        any_legal |= legal[column] != 0
    best = -1
    for column in range(begin, end):
        if any_legal and not legal[column]:
            output[column] = -np.inf
            continue
        if explores:
            output[column] = 0
        if best < 0 or output[column] > output[best]:
            best = column
    if head != SOFTMAX and not explores:
        return best - begin, 0.0
    top, total = output[best], np.float32(0)
    for column in range(begin, end):
        output[column] = 1 if column == best else np.exp(output[column] - top)
        total += output[column]
    left = draw * total
    for column in range(begin, end):
        left -= output[column]
        if left < 0:
            best = column
            break
    return best - begin, np.log(output[best] / total)


@inline
def _act(head: int, output: Array, env: int, step: int, actions: Actions, draws: Draws, acted: Array) -> None:
    """Write one env's action. For SOFTMAX, fill `acted[step]` with its unclipped controls and log-probability."""
    sizes, scaling = actions.choices[0], actions.controls
    count = scaling.shape[1]
    logits = len(output) - count * (2 if head == SQUASHED else 1)
    explores = draws.uniform[step, 0] < draws.epsilon
    legal = actions.mask[env if len(actions.mask) > 1 else 0, :]
    choice = control = begin = 0
    log_prob = 0.0
    for array in range(len(actions.arrays)):
        address, code, width, is_control = read(actions.arrays.ctypes.data + 32 * array, 4)
        for index in range(env * width, (env + 1) * width):
            if is_control:
                mean, noise = output[logits + control], draws.normal[step, control]
                if explores:
                    value = 2.0 * draws.uniform[step, 1 + len(sizes) + control] - 1
                elif head == SOFTMAX:
                    acted[step, control] = value = mean + math.exp(draws.log_std[control]) * noise
                    log_prob -= 0.5 * noise * noise + draws.log_std[control] + HALF_LOG_TWO_PI
                elif head == SQUASHED:
                    log_std = min(max(output[count + control], LOG_STD_RANGE[0]), LOG_STD_RANGE[1])
                    value = math.tanh(mean + math.exp(log_std) * draws.noise * noise)
                else:
                    value = math.tanh(mean) + draws.noise * noise
                value = scaling[0, control] + scaling[1, control] * value
                low, high = scaling[2, control], scaling[3, control]
                store(address, code, index, low if value < low else high if value > high else value)
                control += 1
            else:
                end = begin + sizes[choice]
                chosen, part = _choose(head, explores, output, begin, end, legal, draws.uniform[step, 1 + choice])
                store(address, code, index, chosen + actions.choices[1, choice])
                log_prob += part
                choice, begin = choice + 1, end
    if head == SOFTMAX:
        acted[step, count] = log_prob


@inline
def _record(copies: Array, first_env: int, first_step: int, count: int) -> None:
    for index in range(len(copies)):
        source, target, size = read(copies.ctypes.data + 24 * index, 3)
        copy_bytes(target + first_step * size, source + first_env * size, count * size)


@HotKernel
def play(
    network: int,
    head: int,
    outputs: int,
    envs: tuple[int, int, int, int, int],
    recorded: int,
    turns: int,
    features: Features,
    actions: Actions,
    draws: Draws,
    copies: tuple[Array, Array],
    acted: Array,
) -> None:
    """Play some turns of the envs from `first` to `stop`. It stops early if their record shows a failure.

    `envs` is their step function, its record, `first`, `stop` and the number of all envs. `outputs` is how many of
    the network's the head reads. `copies` lists the arrays that are recorded before a step and after it, each
    int64 [arrays, 3]: an array's address, that of its column in the block, and the bytes of a row.
    The block holds `recorded` turns already.
    """
    step_envs, record, first, stop, total = envs
    for turn in range(turns):
        for begin in range(first, stop, capacity(network)):
            rows = min(capacity(network), stop - begin)
            # A wholly random action needs no network, only its output memory.
            is_needed = draws.epsilon < 1
            _fill_inputs(inputs(network, rows * is_needed), begin, features)
            output = forward(network, rows) if is_needed else output_gradient(network, rows)
            for row in range(rows):
                _act(head, output[row, :outputs], begin + row, turn * total + begin + row, actions, draws, acted)
        _record(copies[0], first, (recorded + turn) * total + first, stop - first)
        call(step_envs, (record,))
        if read(record, 1)[0]:
            return
        _record(copies[1], first, (recorded + turn) * total + first, stop - first)
