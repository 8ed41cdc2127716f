"""An MLP's forward and backward passes in BLAS and Numba, on the memory of its torch parameters.

With small networks on a CPU, most of autograd's time is overhead. An algorithm adds only the gradient of its
loss with respect to the outputs.
"""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.modules import module as torch_module

from relive.core.nested import Array
from relive.nets.encoders import Encoder, Flatten, OneHot
from relive.nets.kernels.layers import IDENTITY, RELU, TANH, add_bias_and_activate, back_through_activation
from relive.nets.mlp import MLP, ScaledMLP
from relive.nets.normalizer import Moments, Normalizer
from relive.nets.optimizer import Adam
from relive.nets.products import Dense, choose_products
from relive.replay.allocation import aligned_zeros

_KNOWN: dict[type, Any] = {}
_TRAINING, _SETTINGS = attrgetter("requires_grad", "_backward_hooks"), attrgetter("activation", "dropout")
_HOOKS = ("forward", "forward_pre", "backward", "backward_pre")
_SMALL_BATCH, _KEPT_LARGE_BATCHES = 64, 8
"""Memory is kept for every small batch size, since a server meets them all, but only for a few large ones."""


def has_fused_twin(cls: type[Any]) -> Any:
    """Mark a module class whose `forward`, as it stands now, the fused path reproduces."""
    _KNOWN[cls] = cls.forward
    return cls


for _cls in (MLP, ScaledMLP, Encoder, Flatten, OneHot, Normalizer, Moments, nn.Linear, nn.ModuleList):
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
            and all(_has_full_bias(layer) for layer in self._modules if isinstance(layer, nn.Linear))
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


def _has_full_bias(layer: nn.Linear) -> bool:
    return layer.bias is not None and layer.bias.shape == layer.weight.shape[:1]


class _Layer(NamedTuple):
    """A layer with its memory for one batch size."""

    products: Dense
    bias: Array
    activation: int
    output: Array
    input_gradient: Array


class FusedMLP:
    """The arrays that it returns are its own, and the next pass over as many rows overwrites them."""

    def __init__(self, mlp: MLP, optimizer: Adam | None = None) -> None:
        layers: list[Any] = list(mlp.layers)
        self._parameters = [(layer.weight.detach().numpy(), layer.bias.detach().numpy()) for layer in layers]
        self._activation = {"relu": RELU, "tanh": TANH}[mlp.activation]
        if optimizer is not None:
            self._gradients = [[optimizer.gradient_of(part) for part in (each.weight, each.bias)] for each in layers]
        self._by_rows: dict[int, list[_Layer]] = {}
        self._layers: list[_Layer] = []

    def forward(self, x: Array) -> Array:
        """Map float32 [B, inputs] to [B, outputs]."""
        self._input, self._layers = x, self._by_rows.get(len(x)) or self._prepare(len(x))
        for products, bias, activation, output, _ in self._layers:
            x = products.forward(x, output)
            add_bias_and_activate(x, bias, activation)
        return x

    def backward(self, gradient: Array) -> None:
        """Set the parameters' gradients from `gradient` [B, outputs], for the first B rows of the last pass."""
        rows, layers = len(gradient), self._layers
        for depth in range(len(layers) - 1, -1, -1):
            products, _, activation, output, below = layers[depth]
            weight_gradient, bias_gradient = self._gradients[depth]
            back_through_activation(gradient, output, activation, bias_gradient)
            products.to_weight(gradient, (layers[depth - 1].output if depth else self._input)[:rows], weight_gradient)
            if depth:
                gradient = products.to_input(gradient, below[:rows])

    def input_gradient(self, gradient: Array, rows: Array) -> Array:
        """Return [R, inputs] from `gradient` [R, outputs], for these distinct `rows` [R] of the last pass."""
        for products, bias, activation, output, below in reversed(self._layers):
            back_through_activation(gradient, output.take(rows, axis=0), activation, np.empty_like(bias))
            gradient = products.to_input(gradient, below[: len(rows)])
        return gradient

    def _prepare(self, rows: int) -> list[_Layer]:
        large = [size for size in self._by_rows if size > _SMALL_BATCH]
        if rows > _SMALL_BATCH and len(large) >= _KEPT_LARGE_BATCHES:
            del self._by_rows[large[0]]
        layers: list[_Layer] = []
        for depth, (weight, bias) in enumerate(self._parameters):
            activation = self._activation if depth < len(self._parameters) - 1 else IDENTITY
            # Only BLAS checks shapes, so it gets a layer that does not fit the one below.
            follows_a_layer = depth > 0 and layers[-1].output.shape[1] == weight.shape[1]
            products = choose_products(weight, rows, is_between_relus=follows_a_layer and activation == RELU)
            output, below = (aligned_zeros((rows, width), np.float32) for width in weight.shape)
            layers.append(_Layer(products, bias, activation, output, below))
        self._by_rows[rows] = layers
        return layers
