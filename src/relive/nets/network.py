"""An encoder followed by an MLP."""

from typing import Any

import torch
from torch import Tensor, nn

from relive.core.nested import Array, Nested
from relive.nets.encoders import Encoder, UserEncoder
from relive.nets.fused.modules import Chain
from relive.nets.fused.passes import NotFusableError
from relive.nets.mlp import MLP
from relive.nets.tensors import to_tensors


class Network(Chain):
    """Maps observations [B, ...] to outputs [B, outputs]."""

    def __init__(self, encoder: Encoder | UserEncoder, mlp: MLP, *, fused: bool = True) -> None:
        super().__init__()
        self.encoder: Any = encoder
        self.mlp = mlp
        self.may_fuse = mlp.may_fuse = fused

    def forward(self, obs: Nested) -> Tensor:
        return self.mlp(self.encoder(obs))

    def chain(self) -> list[nn.Module]:
        """Return the layers that follow `encoder.numpy`."""
        if type(self).forward is not _FORWARD or type(self.encoder) not in (Encoder, UserEncoder):
            raise NotFusableError("the encoder is your own")
        return [*self.encoder.chain(), self.mlp]

    def predict(self, obs: Nested) -> Array:
        """`forward` from and to NumPy, by the fastest path."""
        if program := self.program_for(self.encoder.input_shape):
            return program.predict(self.encoder.numpy(obs))
        with torch.no_grad():
            return self(to_tensors(obs, next(self.parameters()).device)).cpu().numpy()


_FORWARD = Network.forward
