"""Adam and target networks over one flat block of parameters, which autograd and the loss kernels share."""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from relive.core.nested import Array
from relive.nets.fused.kernels import steps
from relive.nets.fused.passes import NotFusableError
from relive.nets.fused.watch import Watch


class FlatParameters:
    """Moves a module's parameters into `values` [count], of which each becomes a view."""

    def __init__(self, module: nn.Module) -> None:
        self.parameters = list(module.parameters())
        # cuDNN wants a recurrent layer's weights at the start of their memory.
        early = {id(each) for part in module.modules() if isinstance(part, nn.RNNBase) for each in part.parameters()}
        self._order = sorted(range(len(self.parameters)), key=lambda index: id(self.parameters[index]) not in early)
        self.values = parameters_to_vector(self.parameters[index].detach().contiguous() for index in self._order)
        self._views = self.split(self.values)
        self.gather()

    def split(self, flat: Tensor) -> list[Tensor]:
        """Return a view of `flat` [count] for each parameter."""
        sizes = [self.parameters[index].numel() for index in self._order]
        parts = dict(zip(self._order, flat.split(sizes), strict=True))
        return [parts[index].view_as(parameter) for index, parameter in enumerate(self.parameters)]

    def gather(self) -> None:
        """Take back any parameter whose memory was replaced, since steps on `values` would miss it."""
        for parameter, view in zip(self.parameters, self._views, strict=True):
            if parameter.data_ptr() != view.data_ptr():
                parameter.data = view.copy_(parameter.detach())


class Adam(FlatParameters):
    """Trains a module by the steps of `clip_grad_norm_` and `torch.optim.AdamW`, whose import alone takes seconds.

    A layer that is replaced later is trained too.
    """

    _watch: Watch
    _apart: tuple[int, int] | None
    steps: int
    gradients: Tensor
    arrays: list[Array]
    """The values, gradients and both moments in NumPy, if the step is compiled."""

    def __init__(
        self,
        module: nn.Module,
        max_grad_norm: float | None = None,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        compiled: bool = True,
    ) -> None:
        self.max_grad_norm = max_grad_norm
        self.betas = betas
        self.eps = eps
        self.weight_decay = weight_decay
        self.clipped_apart: nn.Module | None = None
        """A part of the module whose gradient is clipped on its own, so that it cannot crowd out the rest."""
        self.before_step: Callable[[], None] | None = None
        """May add a further loss's gradient to that of every step, also where a loss kernel has set it."""
        self._module = module
        self._may_compile = compiled
        self._start()

    def minimize(self, loss: Tensor, learning_rate: float) -> None:
        """Take one step down the gradient of a scalar loss."""
        if self._watch.has_changed():
            if list(map(id, self._module.parameters())) != list(map(id, self.parameters)):
                self._start()
            self.gather()
            self._watch = Watch(self._module)
        trained = [index for index, parameter in enumerate(self.parameters) if parameter.requires_grad]
        found = torch.autograd.grad(loss, [self.parameters[index] for index in trained], allow_unused=True)
        by_index = dict(zip(trained, found, strict=True))
        for index, view in enumerate(self._gradient_views):
            gradient = by_index.get(index)
            if gradient is None:
                view.zero_()
                if index not in trained:  # Frozen: its momentum must not move it either.
                    self.split(self._means)[index].zero_()
            else:
                view.copy_(gradient)
        frozen = [(each, each.clone()) for each in self.parameters if self.weight_decay and not each.requires_grad]
        self.step(learning_rate)
        for parameter, before in frozen:
            parameter.copy_(before)

    def add_gradient(self, loss: Tensor) -> None:
        """Add the gradient of a scalar loss to `gradients`."""
        trained = [index for index, parameter in enumerate(self.parameters) if parameter.requires_grad]
        found = torch.autograd.grad(loss, [self.parameters[index] for index in trained], allow_unused=True)
        for index, gradient in zip(trained, found, strict=True):
            if gradient is not None:
                self._gradient_views[index].add_(gradient)

    def step(self, learning_rate: float) -> None:
        """Follow `gradients` [count]. One that is not finite is refused before it changes anything."""
        if self.before_step is not None:
            self.before_step()
        count = self.steps + 1
        beta1, beta2 = self.betas
        correction = math.sqrt(1 - beta2**count)
        step_size = learning_rate * correction / (1 - beta1**count)
        max_norm = math.inf if self.max_grad_norm is None else float(self.max_grad_norm)
        if self.clipped_apart is not None:
            self._clip_apart(self.clipped_apart, max_norm)
            max_norm = math.inf
        settings = max_norm, beta1, beta2, step_size, self.eps * correction, 1.0 - learning_rate * self.weight_decay
        if self.arrays:
            values, gradients, means, squares = self.arrays
            is_finite = steps.adam_step(values, gradients, means, squares, *settings)
        else:
            is_finite = self._step_in_torch(*settings)
        if not is_finite:
            raise FloatingPointError("the loss or its gradient is not finite")
        self.steps = count

    def gradient_offset(self, parameters: list[nn.Parameter]) -> int:
        """Return the bytes in `gradients` before these parameters, which must lie in a row, for a loss kernel."""
        if not self.arrays:
            raise NotFusableError("the optimiser is not compiled")
        offset = start = parameters[0].data_ptr() - self.values.data_ptr()
        for parameter in parameters:
            if not 0 <= offset < self.values.nbytes or parameter.data_ptr() != self.values.data_ptr() + offset:
                raise NotFusableError("a parameter was replaced")
            if not parameter.requires_grad or parameter._backward_hooks:
                raise NotFusableError("a parameter is frozen or has a hook")
            offset += parameter.nbytes
        return start

    def state_dict(self) -> dict[str, Any]:
        """The moments are stored in the order of the parameters, wherever they lie in memory."""
        means, squares = (parameters_to_vector(self.split(flat)) for flat in (self._means, self._squares))
        return {"steps": self.steps, "means": means, "squares": squares}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for flat, stored in ((self._means, state["means"]), (self._squares, state["squares"])):
            parts = stored.split([parameter.numel() for parameter in self.parameters])
            for view, part in zip(self.split(flat), parts, strict=True):
                view.copy_(part.view_as(view))

    def _clip_apart(self, part: nn.Module, max_norm: float) -> None:
        if self._apart is None:
            own = set(map(id, part.parameters()))
            views = [view for each, view in zip(self.parameters, self._views, strict=True) if id(each) in own]
            self._apart = int(views[0].storage_offset()), int(views[-1].storage_offset()) + views[-1].numel()
        begin, end = self._apart
        if self.arrays:
            steps.clip_apart(self.arrays[1], begin, end, max_norm)
            return
        for pieces in ([self.gradients[begin:end]], [self.gradients[:begin], self.gradients[end:]]):
            factor = (max_norm / (torch.cat(pieces).norm() + 1e-6)).clamp(max=1.0)
            for piece in pieces:
                piece.mul_(factor)

    def _step_in_torch(
        self, max_norm: float, beta1: float, beta2: float, step_size: float, eps: float, kept: float
    ) -> bool:
        norm = float(self.gradients.norm())
        if not math.isfinite(norm):
            return False
        clipped = self.gradients * min(max_norm / (norm + 1e-6), 1.0)
        self._means.lerp_(clipped, 1 - beta1)
        self._squares.lerp_(clipped * clipped, 1 - beta2)
        self.values.mul_(kept).addcdiv_(self._means, self._squares.sqrt().add_(eps), value=-step_size)
        return True

    def _start(self) -> None:
        super().__init__(self._module)
        self.steps = 0
        self._apart = None
        self.gradients, self._means, self._squares = (torch.zeros_like(self.values) for _ in range(3))
        self._gradient_views = self.split(self.gradients)
        self._watch = Watch(self._module)
        is_compiled = self._may_compile and self.values.is_cpu and self.values.dtype == torch.float32
        parts = (self.values, self.gradients, self._means, self._squares) if is_compiled else ()
        self.arrays = [part.numpy() for part in parts]


class Target:
    """A lagging copy, `module`, of the module that an optimiser trains."""

    def __init__(self, online: nn.Module, optimizer: Adam) -> None:
        if list(map(id, online.parameters())) != list(map(id, optimizer.parameters)):
            raise ValueError("A Target needs an optimiser of just its module. Give that module one of its own.")
        self._online = online
        self._optimizer = optimizer
        self._copy()

    def __call__(self, *inputs: Any) -> Any:
        return self.module(*inputs)

    def follow(self, share: float) -> None:
        """Move this share of the way to the online weights. Running statistics are copied."""
        if self._source is not self._optimizer.values:  # A layer was replaced.
            self._copy()
        elif share == 1:
            self._values.copy_(self._source)
        elif self._array is not None:
            steps.move_towards(self._array, self._optimizer.arrays[0], share)
        else:
            self._values.lerp_(self._source, share)
        if self._has_buffers:
            for ours, theirs in zip(self.module.buffers(), self._online.buffers(), strict=True):
                ours.copy_(theirs)

    def state_dict(self) -> dict[str, Any]:
        return self.module.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.module.load_state_dict(state)

    def _copy(self) -> None:
        self.module = deepcopy(self._online).requires_grad_(False)
        self._source = self._optimizer.values
        self._values = FlatParameters(self.module).values
        self._array = self._values.numpy() if self._optimizer.arrays else None
        self._has_buffers = bool(self._online.state_dict().keys() - dict(self._online.named_parameters()).keys())
