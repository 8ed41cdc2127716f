"""Notices when a module stops being what it was."""

from collections.abc import Iterable
from itertools import chain
from operator import attrgetter

import torch
from torch import nn
from torch.nn.modules import module as torch_module

_HOOKS = ("forward", "forward_pre", "backward", "backward_pre")
_TRAINING = attrgetter("requires_grad", "_backward_hooks")


def _settings_of(module: nn.Module) -> Iterable[str]:
    """Name the attributes that a fused pass has built in."""
    if type(module) in (nn.Conv2d, nn.Embedding, nn.Flatten, nn.LayerNorm):
        return [name for name in module.__constants__ if name in vars(module)]  # type: ignore[union-attr]
    return getattr(type(module), "settings", ())


class Watch:
    """Sees replaced layers and parameters, moved or frozen weights, new attributes and changed `settings`."""

    def __init__(self, root: nn.Module) -> None:
        self.modules = list(root.modules())
        self.parameters = list(root.parameters())
        self._hooks = [getattr(module, f"_{kind}_hooks") for module in self.modules for kind in _HOOKS]
        self._hooks += [getattr(torch_module, f"_global_{kind}_hooks") for kind in _HOOKS]
        self._members = [
            table.values() for each in self.modules for table in (each._modules, each._parameters) if table
        ]
        self._attributes = [vars(module) for module in self.modules]
        self._settings = [(vars(each), name) for each in self.modules for name in _settings_of(each)]
        self._start = self._state()

    def has_changed(self) -> bool:
        return self._state() != self._start

    def is_intercepted(self) -> bool:
        """Say whether a hook, or a `forward` set on a module, adds to what the layers compute."""
        return any(self._hooks) or any("forward" in attributes for attributes in self._attributes)

    def _state(self) -> list[object]:
        # This runs before every action, so it stays in C as far as it can.
        return [
            any(self._hooks),
            *map(id, chain.from_iterable(self._members)),
            *map(torch.Tensor.data_ptr, self.parameters),
            *map(_TRAINING, self.parameters),
            *map(len, self._attributes),
            *[attributes[name] for attributes, name in self._settings],
        ]
