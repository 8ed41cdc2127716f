"""An encoder followed by an MLP."""

from typing import Any

import torch
from torch import Tensor, nn

from relive.core.nested import Array, Nested
from relive.nets.encoders import Encoder, UserEncoder
from relive.nets.fused import FusedMLP, Guard, has_fused_twin
from relive.nets.mlp import MLP
from relive.nets.spaces import to_tensors


@has_fused_twin
class Network(nn.Module):
    def __init__(self, encoder: Encoder | UserEncoder, mlp: MLP, *, fused: bool) -> None:
        super().__init__()
        self.encoder, self.mlp, self._may_fuse = encoder, mlp, fused
        self._fused: tuple[Guard, FusedMLP | None] | None = None

    def forward(self, obs: Nested) -> Tensor:
        """Map observations [B, ...] to outputs [B, outputs]."""
        output: Tensor = self.mlp(self.encoder(obs))
        return output

    def predict(self, obs: Nested) -> Array:
        """`forward` from and to NumPy, by the fastest path. The result is valid until the next call."""
        if self._may_fuse:
            if self._fused is None or not (holds := self._fused[0].holds()):
                holds = self._refresh()
            if holds and self._fused and self._fused[1] and isinstance(self.encoder, Encoder):
                return self._fused[1].forward(self.encoder.numpy(obs))
        with torch.no_grad():
            output: Array = self(to_tensors(obs, next(self.parameters()).device)).cpu().numpy()
        return output

    def _refresh(self) -> bool:
        if self._fused is None or self._fused[0].is_outdated():
            guard = Guard(self)
            self._fused = guard, FusedMLP(self.mlp) if guard.holds() else None
        return self._fused[0].holds()

    def __getstate__(self) -> dict[str, Any]:
        # A copy must not compute with the original's memory.
        return {**vars(self), "_fused": None}
