"""The plain network that every agent ends in."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from relive.core.memory import require_memory
from relive.core.nested import Array
from relive.nets.fused.modules import Chain
from relive.nets.fused.passes import Pass, fused_layer

ACTIVATIONS = {"relu": nn.ReLU(), "tanh": nn.Tanh()}
_TARGETS_FOR_A_MEAN = 1_024


def require_room_for(weights: int, key: str) -> None:
    """Refuse a network that could not be trained here. Each float32 weight has a gradient, two moments and a target."""
    require_memory(5 * 4 * weights, f"{key}: a network of {weights:,} weights", "Choose a smaller size.")


class MLP(Chain):
    """Maps [..., inputs] to [..., outputs]. Dropout and LayerNorm come before each activation."""

    settings = ("activation", "dropout")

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
        require_room_for(sum(map(math.prod, pairwise([inputs, *hidden, outputs]))), "agent.hidden")
        self.activation, self.dropout = activation, dropout
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise([inputs, *hidden, outputs]))
        self.norms = nn.ModuleList(map(nn.LayerNorm, hidden)) if layer_norm else None

    def chain(self) -> list[nn.Module]:
        *hidden, last = self.layers
        chain: list[nn.Module] = []
        for depth, layer in enumerate(hidden):
            chain.append(layer)
            if self.dropout:
                chain.append(nn.Dropout(self.dropout).train(self.training))
            if self.norms is not None:
                chain.append(self.norms[depth])
            chain.append(ACTIVATIONS[self.activation])
        return [*chain, last]

    def orthogonal(self, output_gain: float) -> "MLP":
        """Initialise as is usual for policy gradients; a small gain starts a policy near uniform."""
        for layer in self.layers:
            assert isinstance(layer, nn.Linear)
            nn.init.orthogonal_(layer.weight, output_gain if layer is self.layers[-1] else math.sqrt(2))
            nn.init.zeros_(layer.bias)
        return self


@fused_layer(MLP)
def _add_mlp(mlp: MLP, fused: Pass) -> None:
    fused.add_modules(mlp.chain())


class ScaledMLP(MLP):
    """An MLP whose layers put out standardised values, which `mean` and `std` bring back to their real size."""

    mean: Tensor
    std: Tensor

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int, activation: str = "relu") -> None:
        super().__init__(inputs, hidden, outputs, activation)
        # Until targets have been seen, every output is 0.
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("std", torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        return self.mean + self.std * super().forward(x)

    def weight_of(self, count: int) -> float:
        """Return how far a batch of this many targets moves the centre, from 0 to 1. The first batch sets it.

        The mean of a short rollout is mostly luck. Following it fully would shift every value at each update.
        """
        return min(count / _TARGETS_FOR_A_MEAN, 1.0) if self.std else 1.0

    def fit_scale(self, targets: Array) -> None:
        """Move the outputs' centre and size towards those of these targets [B]."""
        weight, target_mean = self.weight_of(len(targets)), float(targets.mean(dtype=float))
        mean = (1 - weight) * float(self.mean) + weight * target_mean
        old, new = float(self.std), math.hypot(targets.std(dtype=float), target_mean - mean)
        self.mean.fill_(mean)
        self.std.fill_(math.sqrt(0.9 * old**2 + 0.1 * new**2) if old else new)
