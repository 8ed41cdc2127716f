"""Modules that run their layers fused, under any loss, and in PyTorch when they cannot."""

from typing import Any

import torch
from torch import Tensor, nn

from relive.nets.fused.passes import Pass, Shape, fused_layer
from relive.nets.fused.program import Program, is_plain

WORK_FOR_A_THREAD = 2_000_000
"""Weights times batch rows. With less for each thread, waking it costs more than it saves."""


class Chain(nn.Module):
    """A module that applies the layers of `chain` in order. `settings` names the attributes that those depend on."""

    settings: tuple[str, ...] = ()
    may_fuse = True

    def chain(self) -> list[nn.Module]:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        may_fuse = is_plain(x) and x.ndim > 0 and x.numel() > 0
        program = self.program_for(tuple(x.shape[1:])) if may_fuse and not self._suits_threads(len(x)) else None
        if program and program.accepts(x):
            return program.run(x)
        for layer in self.chain():
            x = layer(x)
        return x

    def program(self) -> Program:
        """Return the fused form of the module as it is now."""
        program: Program | None = vars(self).setdefault("_program", None)
        if program is None or program.watch.has_changed():
            program = self._program = Program(self, self.chain)
        return program

    def program_for(self, shape: Shape) -> Program | None:
        """Return the program, unless inputs [B, *shape] need PyTorch."""
        return program if self.may_fuse and (program := self.program()).obstacle(shape) is None else None

    def _suits_threads(self, rows: int) -> bool:
        """A pass has one thread. It keeps up with PyTorch on two, but not with more."""
        if torch.get_num_threads() <= 2:
            return False
        return rows * sum(map(Tensor.numel, self.program().watch.parameters)) > 4 * WORK_FOR_A_THREAD

    def __getstate__(self) -> dict[str, Any]:
        # A copy must not compute on the original's memory.
        return {**vars(self), "_program": None}


class Sequential(Chain, nn.Sequential):
    """An `nn.Sequential` that runs fused if all of its layers can."""

    def chain(self) -> list[nn.Module]:
        return list(self)


def allow_fusing(module: nn.Module, allowed: bool) -> None:
    """Let every chain and GRU within a module run fused, or make it use PyTorch."""
    for part in module.modules():
        if isinstance(part, Chain | nn.GRU):
            vars(part)["may_fuse"] = allowed


@fused_layer(Sequential, any_layout=True)
@fused_layer(nn.Sequential, any_layout=True)
def _add_sequential(layers: Any, fused: Pass) -> None:
    fused.add_modules(layers)
