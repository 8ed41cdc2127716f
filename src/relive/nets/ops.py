"""The few array operations that choosing an action needs, in NumPy for acting and in torch for export."""

from typing import Any, TypeAlias

import numpy as np
import torch


class NumpyOps:
    """`uniform`, `normal` and `gumbel` draw an array of their argument's shape. `constant` takes a parameter."""

    tanh: Any = np.tanh
    exp: Any = np.exp
    where: Any = staticmethod(np.where)

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def constant(self, parameter: torch.Tensor) -> Any:
        return parameter.detach().cpu().numpy()

    def uniform(self, like: Any) -> Any:
        return self._rng.random(like.shape, np.float32)

    def normal(self, like: Any) -> Any:
        return self._rng.standard_normal(like.shape, np.float32)

    def gumbel(self, like: Any) -> Any:
        return self._rng.gumbel(size=like.shape)


class TorchOps:
    """The same in torch."""

    tanh: Any = torch.tanh
    exp: Any = torch.exp
    where: Any = torch.where
    constant: Any = torch.detach
    uniform: Any = torch.rand_like
    normal: Any = torch.randn_like

    def gumbel(self, like: Any) -> Any:
        return -(-torch.rand_like(like).clamp(1e-20, 1 - 1e-7).log()).log()


Ops: TypeAlias = NumpyOps | TorchOps
