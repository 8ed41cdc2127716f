"""A chain of layers as a table of compiled functions, with the memory that they work in."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike
from torch import nn

from relive.core.jit import Callback
from relive.core.memory import aligned_zeros
from relive.core.nested import Array
from relive.nets.fused.kernels import layout, products

Shape = tuple[int, ...]
M = TypeVar("M", bound=nn.Module)
_LAYERS: dict[type, tuple[Callable[..., Any], Callable[[Any, "Pass"], None]]] = {}
"""By exact module type: its `forward` as it was when the layer was written, and what adds the layer to a pass."""
_FOR_ANY_LAYOUT: set[type] = set()


class NotFusableError(Exception):
    """A network needs PyTorch. The message says why, to follow "because"."""


def fused_layer(
    module_type: type[M], *, any_layout: bool = False
) -> Callable[[Callable[[M, "Pass"], None]], Callable[[M, "Pass"], None]]:
    """Register the function that adds a module of this type to a pass, or raises `NotFusableError`.

    With `any_layout`, the function also takes a value that `is_channels_last`.
    """
    if any_layout:
        _FOR_ANY_LAYOUT.add(module_type)

    def register(function: Callable[[M, Pass], None]) -> Callable[[M, Pass], None]:
        _LAYERS[module_type] = module_type.forward, function
        return function

    return register


class Value(NamedTuple):
    """What passes between two layers: the addresses of an array [rows, *shape] and of its gradient."""

    address: int
    gradient: int
    shape: Shape
    is_spare: bool = False
    """Whether the next layer may overwrite it, since no backward pass reads it."""
    is_channels_last: bool = False
    """Whether an image of shape [channels, height, width] lies in memory as [height, width, channels]."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Pass:
    """The forward and backward pass of some layers, for at most `rows` rows, in one thread at a time.

    It computes on the memory of the torch parameters. Their gradients lie in one flat array, in the given order.
    """

    def __init__(self, layers: Iterable[nn.Module], parameters: list[nn.Parameter], shape: Shape, rows: int) -> None:
        self.rows = rows
        ends = np.cumsum([parameter.numel() for parameter in parameters]).tolist()
        self._offsets = {id(each): 4 * (end - each.numel()) for each, end in zip(parameters, ends, strict=True)}
        self._kept: list[object] = []
        self._entries: list[int] = []
        self.multiply = products.multiply.address, self.memory(products.SCRATCH_FLOATS)
        """The addresses of `products.multiply` and of its scratch memory."""
        self.index_count = 0
        """Above 0, the inputs are indices into a table of this many rows."""
        self.input = self.output = self.new_value(shape)
        self.add_modules(layers)
        self.restore_layout()
        first, last = self.input, self.output
        header = len(self._entries) // 3, rows, first.address, first.size, last.address, last.size
        self.table = self._keep(np.array([*header, first.gradient, last.gradient, *self._entries], np.int64))

    def add_modules(self, modules: Iterable[nn.Module]) -> None:
        for module in modules:
            known_forward, add = _LAYERS.get(type(module), (None, None))
            if add is None or type(module).forward is not known_forward:
                raise NotFusableError(f"{type(module).__name__} has no fused layer")
            if type(module) not in _FOR_ANY_LAYOUT:
                self.restore_layout()
            add(module, self)

    def restore_layout(self) -> None:
        """Bring the last output to torch's order of axes, if a convolution has left it in another."""
        if self.output.is_channels_last:
            output = self.new_value(self.output.shape, is_spare=True)
            sizes = output.shape[0], math.prod(output.shape[1:])
            self.add_layer(layout.channels_first, layout.channels_first_backward, output, *sizes)

    def add_layer(self, forward: Callback, backward: Callback, output: Value, *arguments: int) -> None:
        """Add a layer from the last output to a new one.

        The functions are `forward(record, rows)` and `backward(record, rows, gradients, wants_input)`. The record
        holds the addresses of the input, the output and their gradients, and then `arguments`.
        """
        last = self.output
        record = np.array([last.address, output.address, last.gradient, output.gradient, *arguments], np.int64)
        self._entries += [forward.address, backward.address, self._keep(record)]
        self.output = output

    def new_value(self, shape: Shape, *, is_spare: bool = False) -> Value:
        size = self.rows * math.prod(shape)
        return Value(self.memory(size), self.memory(size), shape, is_spare)

    def memory(self, floats: int) -> int:
        """Return the address of new float32 zeros, which live as long as the pass."""
        return self._keep(aligned_zeros((floats,), np.float32))

    def constants(self, values: ArrayLike, dtype: DTypeLike = np.int64) -> int:
        """Return the address of a copy of these values, which lives as long as the pass."""
        return self._keep(np.array(values, dtype, order="C"))

    def parameter(self, parameter: torch.Tensor | None) -> tuple[int, int]:
        """Return a parameter's address, and the bytes before it among the gradients. Both are 0 for None."""
        if parameter is None:
            return 0, 0
        if parameter.device.type != "cpu" or parameter.dtype != torch.float32:
            raise NotFusableError(f"its weights are {parameter.dtype} on {parameter.device}")
        if id(parameter) not in self._offsets or not parameter.is_contiguous():
            raise NotFusableError("a layer's weights are not plain parameters")
        self._kept.append(parameter.detach())
        return parameter.data_ptr(), self._offsets[id(parameter)]

    def _keep(self, array: Array) -> int:
        self._kept.append(array)
        return int(array.ctypes.data)
