"""Copies of MLPs of one shape, which answer a mixed batch in a single pass."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relive.core.nested import Array
from relive.nets.fused.kernels.stacked import multiply_by_slot
from relive.nets.mlp import MLP


class StackedMLPs:
    def __init__(self, mlps: Sequence[MLP]) -> None:
        self._is_relu = mlps[0].activation == "relu"
        layers: list[Any] = list(mlps[0].layers)
        self._weights = [np.empty((len(mlps), *layer.weight.shape[::-1]), np.float32) for layer in layers]
        self._biases = [np.empty((len(mlps), *layer.bias.shape), np.float32) for layer in layers]
        for slot, mlp in enumerate(mlps):
            self.copy_in(slot, mlp)

    def copy_in(self, slot: int, mlp: Any) -> None:
        for weights, biases, layer in zip(self._weights, self._biases, mlp.layers, strict=True):
            weights[slot], biases[slot] = layer.weight.detach().numpy().T, layer.bias.detach().numpy()

    def forward(self, x: Array, slots: Array) -> Array:
        """Map float32 [B, inputs] to [B, outputs]; row b goes through network `slots[b]`."""
        for depth, (weights, biases) in enumerate(zip(self._weights, self._biases, strict=True)):
            if depth:
                x = np.maximum(x, 0, out=x) if self._is_relu else np.tanh(x, out=x)
            output = np.empty((len(x), biases.shape[1]), np.float32)
            multiply_by_slot(x, slots, weights, biases, output)
            x = output
        return x
