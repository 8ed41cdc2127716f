"""An encoder followed by an MLP."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from relive.core.nested import Array, Nested
from relive.nets.encoders import Encoder, UserEncoder
from relive.nets.fused import FusedMLP, Guard, has_fused_twin
from relive.nets.mlp import MLP
from relive.nets.tensors import to_tensors


class _Fused(NamedTuple):
    guard: Guard
    encode: Any
    mlp: FusedMLP | None


@has_fused_twin
class Network(nn.Module):
    def __init__(self, encoder: Encoder | UserEncoder, mlp: MLP, *, fused: bool) -> None:
        super().__init__()
        self.encoder, self.mlp, self._may_fuse = encoder, mlp, fused
        self._fused: Any = None

    def forward(self, obs: Nested) -> Tensor:
        """Map observations [B, ...] to outputs [B, outputs]."""
        return self.mlp(self.encoder(obs))

    def predict(self, obs: Nested) -> Array:
        """`forward` from and to NumPy, by the fastest path. The result is valid until the next call."""
        if self._may_fuse and ((self._fused and self._fused.guard.holds()) or self._refresh()):
            _, encode, mlp = self._fused
            return mlp.forward(encode(obs))
        with torch.no_grad():
            output: Array = self(to_tensors(obs, next(self.parameters()).device)).cpu().numpy()
        return output

    def _refresh(self) -> bool:
        if self._fused is None or self._fused.guard.is_outdated():
            guard = Guard(self)
            twins = (self.encoder.numpy, FusedMLP(self.mlp)) if guard.could_hold else (None, None)
            self._fused = _Fused(guard, *twins)
        return bool(self._fused.guard.holds())

    def __getstate__(self) -> dict[str, Any]:
        # A copy must not compute with the original's memory.
        return {**vars(self), "_fused": None}
