"""The fused `nn.Linear`."""

from torch import nn

from relive.core.addresses import call, matrix, read, vector
from relive.core.jit import Callback, inline
from relive.core.nested import Array
from relive.nets.fused.kernels.products import FORWARD, TO_INPUT, TO_WEIGHT
from relive.nets.fused.passes import NotFusableError, Pass, fused_layer


@inline
def add_rows(total: Array, rows: Array) -> None:
    """Add each of `rows` [B, width] to `total` [width]."""
    for row in range(len(rows)):
        for column in range(len(total)):
            total[column] += rows[row, column]


@Callback
def _forward(record: int, rows: int) -> None:
    x, y, _, _, repeats, inputs, outputs, multiply, scratch, weight, _, bias = read(record, 12)
    call(multiply, (FORWARD, y, x, weight, rows * repeats, outputs, inputs, bias, scratch))


@Callback
def _backward(record: int, rows: int, gradients: int, wants_input: int) -> None:
    x, _, dx, dy, repeats, inputs, outputs, multiply, scratch, weight, weight_at, bias, bias_at = read(record, 13)
    rows *= repeats
    if gradients:
        call(multiply, (TO_WEIGHT, gradients + weight_at, dy, x, outputs, inputs, rows, 0, scratch))
        if bias:
            add_rows(vector(gradients + bias_at, outputs), matrix(dy, rows, outputs))
    if wants_input:
        call(multiply, (TO_INPUT, dx, dy, weight, rows, inputs, outputs, 0, scratch))


@fused_layer(nn.Linear)
def add_linear(layer: nn.Linear, fused: Pass) -> None:
    (outputs, inputs), shape = layer.weight.shape, fused.output.shape
    if (
        shape[-1:] != (inputs,)
        or not layer.weight.numel()
        or (layer.bias is not None and layer.bias.shape != (outputs,))
    ):
        raise NotFusableError(f"{layer} does not fit an input of shape {shape}")
    output = fused.new_value((*shape[:-1], outputs), is_spare=True)
    parameters = *fused.parameter(layer.weight), *fused.parameter(layer.bias)
    fused.add_layer(_forward, _backward, output, output.size // outputs, inputs, outputs, *fused.multiply, *parameters)
