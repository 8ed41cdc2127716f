"""Adam and target networks over one flat block of parameters, which autograd and the fused path share."""

import math
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from relive.core.nested import Array
from relive.nets.kernels import steps

BETAS = (0.9, 0.999)


class FlatParameters:
    """Moves parameters into `values` [count], of which each becomes a view.

    Those in `first` lie at its start, which is where cuDNN wants a recurrent layer's weights.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], first: Iterable[nn.Parameter] = ()) -> None:
        self.parameters = list(parameters)
        early = set(map(id, first))
        self._order = sorted(range(len(self.parameters)), key=lambda index: id(self.parameters[index]) not in early)
        self.first_indices = self._order[: len(early)]
        self.values = torch.cat([self.parameters[index].detach().reshape(-1) for index in self._order])
        self._views = self.split(self.values)
        self.gather()

    def split(self, flat: Tensor) -> list[Tensor]:
        """Return a view of `flat` [count] for each parameter."""
        parts = dict(
            zip(self._order, flat.split([self.parameters[index].numel() for index in self._order]), strict=True)
        )
        return [parts[index].view_as(parameter) for index, parameter in enumerate(self.parameters)]

    def gather(self) -> None:
        """Take back any parameter whose memory was replaced, since steps on `values` would miss it."""
        for parameter, view in zip(self.parameters, self._views, strict=True):
            if parameter.data_ptr() != view.data_ptr():
                parameter.data = view.copy_(parameter.detach())


class Adam(FlatParameters):
    """The steps of `clip_grad_norm_` and `torch.optim.Adam`, whose import alone takes seconds."""

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        max_grad_norm: float | None,
        *,
        compiled: bool,
        eps: float = 1e-8,
        first: Iterable[nn.Parameter] = (),
    ) -> None:
        super().__init__(parameters, first)
        self.max_grad_norm, self.eps, self.steps = max_grad_norm, eps, 0
        self.gradients, self._means, self._squares = (torch.zeros_like(self.values) for _ in range(3))
        self.is_compiled = compiled and self.values.device.type == "cpu" and self.values.dtype == torch.float32
        self._gradient_views = self.split(self.gradients)
        if self.is_compiled:
            self._arrays = [part.numpy() for part in (self.values, self.gradients, self._means, self._squares)]

    def gradient_of(self, parameter: Tensor) -> Array:
        """Return the memory into which the fused path writes this parameter's gradient."""
        views = zip(self.parameters, self._gradient_views, strict=True)
        return next(view for known, view in views if known is parameter).numpy()

    def minimize(self, loss: Tensor, learning_rate: float) -> None:
        self.gather()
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
        self.step(learning_rate)

    def step(self, learning_rate: float) -> None:
        """Follow `gradients`. One that is not finite is refused before it changes anything."""
        norm = steps.norm(self._arrays[1]) if self.is_compiled else float(self.gradients.norm())
        if not math.isfinite(norm):
            raise FloatingPointError("the loss or its gradient is not finite")
        self.steps += 1
        correction = math.sqrt(1 - BETAS[1] ** self.steps)
        step_size, eps = learning_rate * correction / (1 - BETAS[0] ** self.steps), self.eps * correction
        scale = 1.0 if self.max_grad_norm is None else self.max_grad_norm / (norm + 1e-6)
        if self.is_compiled:
            values, gradients, means, squares = self._arrays
            steps.adam_step(values, gradients, means, squares, min(scale, 1.0), BETAS, step_size, eps)
            return
        clipped = self.gradients * min(scale, 1.0)
        self._means.lerp_(clipped, 1 - BETAS[0])
        self._squares.lerp_(clipped * clipped, 1 - BETAS[1])
        self.values.addcdiv_(self._means, self._squares.sqrt().add_(eps), value=-step_size)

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


class Target:
    """A lagging copy, `module`, of the network that an optimiser trains."""

    def __init__(self, online: nn.Module, optimizer: Adam) -> None:
        self.module = deepcopy(online).requires_grad_(False)
        self._online, self._optimizer = online, optimizer
        copies = list(self.module.parameters())
        self._flat = FlatParameters(copies, [copies[index] for index in optimizer.first_indices])
        self._arrays = [flat.values.numpy() for flat in (self._flat, optimizer)] if optimizer.is_compiled else []
        self._has_buffers = any(key not in dict(online.named_parameters()) for key in online.state_dict())

    def follow(self, share: float) -> None:
        """Move this share of the way to the online weights. Running statistics are copied."""
        if share == 1:
            self._flat.values.copy_(self._optimizer.values)
        elif self._arrays:
            steps.move_towards(self._arrays[0], self._arrays[1], share)
        else:
            self._flat.values.lerp_(self._optimizer.values, share)
        if self._has_buffers:
            for ours, theirs in zip(self.module.buffers(), self._online.buffers(), strict=True):
                ours.copy_(theirs)

    def state_dict(self) -> dict[str, Any]:
        return self.module.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.module.load_state_dict(state)
