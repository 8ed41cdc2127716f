"""The fused `nn.Flatten`, which only renames the axes."""

import math

from torch import nn

from relive.nets.fused.passes import NotFusableError, Pass, fused_layer


@fused_layer(nn.Flatten)
def _add_flatten(layer: nn.Flatten, fused: Pass) -> None:
    shape = fused.output.shape
    # The layer counts the batch axis, which `shape` lacks.
    first, last = (axis - 1 if axis >= 0 else axis + len(shape) for axis in (layer.start_dim, layer.end_dim))
    if not 0 <= first <= last < len(shape):
        raise NotFusableError(f"{layer} does not keep the rows of an input of shape {shape} apart")
    fused.output = fused.output._replace(shape=(*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))
