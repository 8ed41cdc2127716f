"""The fused `nn.Embedding`, as a network's first layer. Its indices come as float32, like every input."""

import numpy as np
from torch import nn

from relive.core.addresses import matrix, read, vector
from relive.core.jit import Callback
from relive.nets.fused.passes import NotFusableError, Pass, fused_layer

_EXACT_IN_FLOAT32 = 2**24


@Callback
def _forward(record: int, rows: int) -> None:
    x, y, _, _, repeats, count, width, _, weight = read(record, 9)
    rows *= repeats
    table, outputs = matrix(weight, count, width), matrix(y, rows, width)
    for row in range(rows):
        index = vector(x, rows)[row]
        for column in range(width):
            # Callers check the range. Should an index still miss it, no other memory is read.
            outputs[row, column] = table[int(index), column] if 0 <= index < count else np.nan


@Callback
def _backward(record: int, rows: int, gradients: int, wants_input: int) -> None:
    x, _, _, dy, repeats, count, width, padding, _, weight_at = read(record, 10)
    rows *= repeats
    by_table, by_output = matrix(gradients + weight_at, count, width), matrix(dy, rows, width)
    for row in range(rows if gradients else 0):
        index = vector(x, rows)[row]
        if 0 <= index < count and index != padding:
            for column in range(width):
                by_table[int(index), column] += by_output[row, column]


@fused_layer(nn.Embedding)
def _add_embedding(layer: nn.Embedding, fused: Pass) -> None:
    count, width = layer.weight.shape
    if layer.max_norm is not None or layer.scale_grad_by_freq or layer.sparse or not 0 < count <= _EXACT_IN_FLOAT32:
        raise NotFusableError(f"{layer} has no fused layer")
    if fused.output.address != fused.input.address:
        raise NotFusableError("an Embedding is not the first layer")
    fused.index_count = count
    padding = -1 if layer.padding_idx is None else layer.padding_idx
    output = fused.new_value((*fused.output.shape, width), is_spare=True)
    sizes = fused.output.size, count, width
    fused.add_layer(_forward, _backward, output, *sizes, padding, *fused.parameter(layer.weight))
