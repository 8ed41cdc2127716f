"""The fused form of a chain of layers, for NumPy arrays and for autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from relive.core.nested import Array
from relive.nets.fused.kernels.passes import run_backward, run_forward
from relive.nets.fused.passes import NotFusableError, Pass, Shape
from relive.nets.fused.watch import Watch

ROWS_AT_ONCE = 256
"""A pass over this many rows stays in the second-level cache."""
_MOST_IDLE_PASSES = 4


def is_plain(x: object) -> bool:
    """Say whether this is a CPU tensor that no tracer, `torch.func` transform or forward-mode autograd follows."""
    if type(x) is not Tensor or not x.is_cpu or torch.jit.is_tracing():  # type: ignore[attr-defined]
        return False
    return not torch._C._are_functorch_transforms_active() and forward_ad._current_level < 0


class Program:
    """Lends out passes over the layers that `chain` lists. It holds only while `watch` sees no change in `owner`."""

    def __init__(self, owner: nn.Module, chain: Callable[[], list[nn.Module]]) -> None:
        self.watch = Watch(owner)
        self._chain = chain
        self._idle: dict[Shape, list[Pass]] = {}
        self._obstacles: dict[Shape, str | None] = {}
        self._index_count = 0

    def obstacle(self, shape: Shape) -> str | None:
        """Say why inputs [B, *shape] need PyTorch, if they do."""
        if shape not in self._obstacles:
            try:
                self._idle[shape] = [fused := self.new_pass(shape, 1)]
                self._index_count = fused.index_count
                self._obstacles[shape] = None
            except NotFusableError as error:
                self._obstacles[shape] = str(error)
        return self._obstacles[shape]

    def accepts(self, x: Tensor) -> bool:
        """Say whether the layers take these values, whose shape meets no obstacle. If not, PyTorch says why."""
        if not self._index_count:
            return x.dtype == torch.float32
        return x.dtype in (torch.int32, torch.int64) and int(x.min()) >= 0 and int(x.max()) < self._index_count

    def new_pass(self, shape: Shape, rows: int) -> Pass:
        if self.watch.is_intercepted():
            raise NotFusableError("a layer has a hook or a replaced `forward`")
        return Pass(self._chain(), self.watch.parameters, shape, rows)

    def borrow(self, shape: Shape, rows: int) -> Pass:
        """Return a pass that no other thread has until `give_back`."""
        try:
            if (fused := self._idle[shape].pop()).rows >= rows:
                return fused
        except IndexError:
            pass
        return self.new_pass(shape, 1 << (rows - 1).bit_length())

    def give_back(self, fused: Pass) -> None:
        if len(idle := self._idle[fused.input.shape]) < _MOST_IDLE_PASSES:
            idle.append(fused)

    def predict(self, x: Array) -> Array:
        """Return new outputs [B, ...] for contiguous float32 `x` [B, ...], whose shape meets no obstacle."""
        fused = self.borrow(x.shape[1:], min(len(x), ROWS_AT_ONCE))
        y = _forward(fused, x)
        self.give_back(fused)
        return y

    def run(self, x: Tensor) -> Tensor:
        """`predict` for a tensor, as one node of autograd's graph."""
        parameters = self.watch.parameters
        if torch.is_grad_enabled() and (x.requires_grad or any(each.requires_grad for each in parameters)):
            return _Node.apply(_Loan(self, x), x, *parameters)
        return torch.from_numpy(self.predict(_as_floats(x)))

    def run_in_torch(self, x: Tensor) -> Tensor:
        for layer in self._chain():
            x = layer(x)
        return x


def _forward(fused: Pass, x: Array) -> Array:
    y = np.empty((len(x), *fused.output.shape), np.float32)
    run_forward(fused.table, _as_rows(x), _as_rows(y))
    return y


def _as_floats(x: Tensor) -> Array:
    return np.ascontiguousarray((x.detach() if x.requires_grad else x).numpy(), np.float32)


def differentiable_gradients(y: Tensor, inputs: Sequence[Tensor], dy: Tensor) -> list[Tensor | None]:
    """A node's backward pass in PyTorch, for when a gradient of this gradient is wanted, as for a gradient penalty."""
    wanted = [each for each in inputs if each.requires_grad]
    found = iter(torch.autograd.grad(y, wanted, dy, create_graph=True, allow_unused=True))
    return [next(found) if each.requires_grad else None for each in inputs]


def _as_rows(array: Array) -> Array:
    return array if array.ndim == 2 else array.reshape(len(array), array[:1].size)


class _Loan:
    """Keeps a pass, with what it computed, for as long as the graph may go back through it."""

    def __init__(self, program: Program, x: Tensor) -> None:
        self.program = program
        self.fused = program.borrow(tuple(x.shape[1:]), len(x))

    def __del__(self) -> None:
        self.program.give_back(self.fused)


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, loan: _Loan, x: Tensor, *parameters: Tensor) -> Tensor:
        context.loan = loan
        context.save_for_backward(x, *parameters)
        return torch.from_numpy(_forward(loan.fused, _as_floats(x)))

    @staticmethod
    def backward(context: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, *parameters = inputs = context.saved_tensors
        if torch.is_grad_enabled():
            return None, *differentiable_gradients(context.loan.program.run_in_torch(x), inputs, dy)
        sizes = [each.numel() for each in parameters]
        gradients = torch.zeros(sum(sizes))
        dx = np.empty(x.shape if x.requires_grad else (0, 0), np.float32)
        address = gradients.data_ptr() if any(context.needs_input_grad[2:]) else 0
        run_backward(context.loan.fused.table, _as_rows(dy.contiguous().numpy()), address, _as_rows(dx))
        by_parameter = map(Tensor.view_as, gradients.split(sizes), parameters)
        return None, torch.from_numpy(dx) if x.requires_grad else None, *by_parameter
