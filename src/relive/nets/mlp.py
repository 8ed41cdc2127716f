"""The plain network that every agent ends in."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh}


class MLP(nn.Module):
    """Maps [..., inputs] to [..., outputs]. Dropout and LayerNorm come before each activation."""

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        activation: str = "relu",
        *,
        layer_norm: bool = False,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.activation, self.dropout = activation, dropout
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise([inputs, *hidden, outputs]))
        self.norms = nn.ModuleList(map(nn.LayerNorm, hidden)) if layer_norm else None

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        for depth, layer in enumerate(hidden):
            x = layer(x)
            if self.dropout:
                x = functional.dropout(x, self.dropout, self.training)
            if self.norms is not None:
                x = self.norms[depth](x)
            x = ACTIVATIONS[self.activation](x)
        return last(x)

    def orthogonal(self, output_gain: float) -> "MLP":
        """Initialise as is usual for policy gradients; a small gain starts a policy near uniform."""
        for layer in self.layers:
            assert isinstance(layer, nn.Linear)
            nn.init.orthogonal_(layer.weight, output_gain if layer is self.layers[-1] else math.sqrt(2))
            nn.init.zeros_(layer.bias)
        return self
