"""An MLP's forward and backward passes in BLAS and Numba, on the memory of its torch parameters.

With small networks on a CPU, most of autograd's time is overhead. An algorithm adds only the gradient of its
loss with respect to the outputs.
"""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.modules import module as torch_module

from relive.core.nested import Array
from relive.nets.encoders import Encoder, Flatten, OneHot
from relive.nets.kernels.layers import IDENTITY, RELU, TANH, add_bias_and_activate, back_through_activation
from relive.nets.mlp import MLP
from relive.nets.normalizer import Moments, Normalizer
from relive.nets.optimizer import Adam

_KNOWN: dict[type, Any] = {}
_TRAINING, _SETTINGS = attrgetter("requires_grad", "_backward_hooks"), attrgetter("activation", "dropout")
_HOOKS = ("forward", "forward_pre", "backward", "backward_pre")
_KEPT_BATCH_SIZES = 8


def has_fused_twin(cls: type[Any]) -> Any:
    """Mark a module class whose `forward`, as it stands now, the fused path reproduces."""
    _KNOWN[cls] = cls.forward
    return cls


for _cls in (MLP, Encoder, Flatten, OneHot, Normalizer, Moments, nn.Linear, nn.ModuleList):
    has_fused_twin(_cls)


class Guard:
    """Says whether some networks compute just what the fused path does, and notices when that ends.

    Subclasses, hooks, replaced layers and frozen or moved parameters all hand the work back to autograd.
    """

    def __init__(self, *roots: nn.Module, parameters: Sequence[nn.Parameter] = ()) -> None:
        self._modules = [module for root in roots for module in root.modules()]
        self._parameters = [*parameters, *(parameter for root in roots for parameter in root.parameters())]
        self._tables = [getattr(module, f"_{kind}_hooks") for module in self._modules for kind in _HOOKS]
        self._tables += [getattr(torch_module, f"_global_{kind}_hooks") for kind in _HOOKS]
        self._members = [
            table.values() for module in self._modules for table in (module._modules, module._parameters) if table
        ]
        self._attributes = [vars(module) for module in self._modules]
        self._mlps = [module for module in self._modules if isinstance(module, MLP)]
        self._start = self._state()
        self.could_hold = (
            all(_KNOWN.get(type(module)) is type(module).forward for module in self._modules)
            and all(mlp.norms is None and not mlp.dropout for mlp in self._mlps)
            and all(each.device.type == "cpu" and each.dtype == torch.float32 for each in self._parameters)
            and all(layer.bias is not None for layer in self._modules if isinstance(layer, nn.Linear))
            and not any("forward" in attributes for attributes in self._attributes)
        )

    def holds(self) -> bool:
        return self.could_hold and not any(self._tables) and self._state() == self._start

    def is_outdated(self) -> bool:
        return self._state() != self._start

    def _state(self) -> Any:
        # This runs before every action, so it stays in C.
        return [
            *map(id, chain.from_iterable(self._members)),
            *map(torch.Tensor.data_ptr, self._parameters),
            *map(_TRAINING, self._parameters),
            *map(_SETTINGS, self._mlps),
            *map(len, self._attributes),
        ]


class FusedMLP:
    """The arrays that it returns are its own, and the next pass over as many rows overwrites them."""

    def __init__(self, mlp: MLP, optimizer: Adam | None = None) -> None:
        layers: list[Any] = list(mlp.layers)
        self._weights = [layer.weight.detach().numpy() for layer in layers]
        biases = [layer.bias.detach().numpy() for layer in layers]
        self._activations = [{"relu": RELU, "tanh": TANH}[mlp.activation]] * (len(layers) - 1) + [IDENTITY]
        self._forward = list(zip([weight.T for weight in self._weights], biases, self._activations, strict=True))
        if optimizer is not None:
            self._gradients = [[optimizer.gradient_of(part) for part in (each.weight, each.bias)] for each in layers]
        self._outputs: dict[int, list[Array]] = {}
        self._input_gradients: dict[int, list[Array]] = {}
        self._trace: list[Array] = []

    def forward(self, x: Array) -> Array:
        """Map float32 [B, inputs] to [B, outputs]."""
        outputs = self._outputs.get(len(x)) or self._allocate(self._outputs, len(x), axis=0)
        self._trace = [x, *outputs]
        for (weight, bias, activation), output in zip(self._forward, outputs):  # noqa: B905
            x = np.dot(x, weight, output)
            add_bias_and_activate(x, bias, activation)
        return x

    def backward(self, gradient: Array) -> None:
        """Set the parameters' gradients from `gradient` [B, outputs], for the first B rows of the last pass."""
        rows, trace = len(gradient), self._trace
        below = self._input_gradients.get(rows) or self._allocate(self._input_gradients, rows, axis=1)
        for depth in range(len(below) - 1, -1, -1):
            weight_gradient, bias_gradient = self._gradients[depth]
            back_through_activation(gradient, trace[depth + 1], self._activations[depth], bias_gradient)
            np.dot(gradient.T, trace[depth][:rows], weight_gradient)
            if depth:
                gradient = np.dot(gradient, self._weights[depth], below[depth])

    def input_gradient(self, gradient: Array, rows: Array) -> Array:
        """Return [R, inputs] from `gradient` [R, outputs], for these `rows` [R] of the last pass."""
        for depth in range(len(self._weights) - 1, -1, -1):
            unused = np.empty(gradient.shape[1], np.float32)
            back_through_activation(gradient, self._trace[depth + 1][rows], self._activations[depth], unused)
            gradient = np.dot(gradient, self._weights[depth])
        return gradient

    def _allocate(self, kept: dict[int, list[Array]], rows: int, axis: int) -> list[Array]:
        if len(kept) >= _KEPT_BATCH_SIZES:
            del kept[next(iter(kept))]
        kept[rows] = [np.empty((rows, weight.shape[axis]), np.float32) for weight in self._weights]
        return kept[rows]
