"""The fused `nn.LayerNorm`."""

import math
from functools import partial

import numpy as np
from torch import nn

from relive.core.addresses import matrix, read, vector
from relive.core.jit import Callback, inline
from relive.core.nested import Array
from relive.nets.fused.passes import NotFusableError, Pass, fused_layer

_ZERO, _ONE = np.float32(0), np.float32(1)
_summing = partial(inline, fastmath={"reassoc", "contract"})  # A sum vectorises only if its order is free.


@_summing
def _sum(values: Array) -> np.float32:
    total = _ZERO
    for index in range(len(values)):
        total += values[index]
    return total


@_summing
def _squared_distance(values: Array, centre: np.float32) -> np.float32:
    total = _ZERO
    for index in range(len(values)):
        distance = values[index] - centre
        total += distance * distance
    return total


@_summing
def _weighted_sums(gradient: Array, weight: Array, values: Array, centre: np.float32) -> tuple[np.float32, np.float32]:
    total = along = _ZERO
    for index in range(len(values)):
        weighted = gradient[index] * weight[index]
        total += weighted
        along += weighted * (values[index] - centre)
    return total, along


# The rows' statistics get loops of their own, so that the processor need not wait for one row's before the next.
@Callback
def _forward(record: int, rows: int) -> None:
    x, y, _, _, repeats, width, statistics, eps, weight, _, bias = read(record, 11)
    rows *= repeats
    means, scales = vector(statistics, rows), vector(statistics + 4 * rows, rows)
    inputs, outputs = matrix(x, rows, width), matrix(y, rows, width)
    weights, biases, share = vector(weight, width), vector(bias, width), _ONE / np.float32(width)
    for row in range(rows):
        means[row] = share * _sum(vector(x + 4 * row * width, width))
        scales[row] = share * _squared_distance(vector(x + 4 * row * width, width), means[row])
    floor = vector(eps, 1)[0]
    for row in range(rows):
        scales[row] = _ONE / np.sqrt(scales[row] + floor)
    for row in range(rows):
        mean, scale = means[row], scales[row]
        for column in range(width):
            outputs[row, column] = (inputs[row, column] - mean) * scale * weights[column] + biases[column]


@Callback
def _backward(record: int, rows: int, gradients: int, wants_input: int) -> None:
    x, _, dx, dy, repeats, width, statistics, _, weight, weight_at, _, bias_at = read(record, 12)
    rows *= repeats
    means, scales = vector(statistics, rows), vector(statistics + 4 * rows, rows)
    weights, share = vector(weight, width), _ONE / np.float32(width)
    by_weight, by_bias = vector(gradients + weight_at, width), vector(gradients + bias_at, width)
    for row in range(rows):
        mean, scale, start = means[row], scales[row], 4 * row * width
        values, by_output, by_input = vector(x + start, width), vector(dy + start, width), vector(dx + start, width)
        if gradients and weight_at >= 0:
            for column in range(width):
                by_weight[column] += by_output[column] * (values[column] - mean) * scale
        if gradients and bias_at >= 0:
            for column in range(width):
                by_bias[column] += by_output[column]
        if wants_input:
            total, along = _weighted_sums(by_output, weights, values, mean)
            shift, tilt = share * total, share * along * scale * scale
            for column in range(width):
                by_input[column] = scale * (
                    by_output[column] * weights[column] - shift - tilt * (values[column] - mean)
                )


@fused_layer(nn.LayerNorm)
def _add_layer_norm(layer: nn.LayerNorm, fused: Pass) -> None:
    shape, normalized = fused.output.shape, tuple(layer.normalized_shape)
    width = math.prod(normalized)
    shapes = {tuple(each.shape) for each in layer.parameters()} | {shape[-len(normalized) :]}
    if shapes != {normalized} or not width:
        raise NotFusableError(f"{layer} does not fit an input of shape {shape}")
    output = fused.new_value(shape, is_spare=True)
    repeats = output.size // width
    # A missing weight or bias is a constant, with no place among the gradients.
    weight, bias = (
        (fused.constants(np.full(width, neutral), np.float32), -1) if each is None else fused.parameter(each)
        for each, neutral in ((layer.weight, 1), (layer.bias, 0))
    )
    statistics, eps = fused.memory(2 * fused.rows * repeats), fused.constants([layer.eps], np.float32)
    fused.add_layer(_forward, _backward, output, repeats, width, statistics, eps, *weight, *bias)
