"""A residual block, and its fused form."""

from torch import Tensor, nn

from relive.core.addresses import read, vector
from relive.core.jit import Callback
from relive.nets.fused.kernels.passes import copy_rows
from relive.nets.fused.passes import NotFusableError, Pass, fused_layer


class Residual(nn.Sequential):
    """Adds its input to what its layers make of it. As a layer of a `Sequential` it runs fused."""

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = x + super().forward(x)
        return output


@Callback
def _fork(record: int, rows: int) -> None:
    """Both branches read the input where it lies."""


@Callback
def _fork_backward(record: int, rows: int, gradients: int, wants_input: int) -> None:
    _, _, dx, _, width, by_sum = read(record, 6)
    gradient, skipped = vector(dx, rows * width), vector(by_sum, rows * width)
    for index in range(rows * width):
        gradient[index] += skipped[index]


@Callback
def _join(record: int, rows: int) -> None:
    x, y, _, _, width, skip = read(record, 6)
    inner, skipped, total = vector(x, rows * width), vector(skip, rows * width), vector(y, rows * width)
    for index in range(rows * width):
        total[index] = inner[index] + skipped[index]


@Callback
def _join_backward(record: int, rows: int, gradients: int, wants_input: int) -> None:
    _, _, dx, dy, width = read(record, 5)
    copy_rows(vector(dx, rows * width), vector(dy, rows * width))


@fused_layer(Residual, any_layout=True)
def _add_residual(block: Residual, fused: Pass) -> None:
    if len(block) and getattr(block[0], "inplace", False):
        raise NotFusableError("the first layer of a Residual overwrites its input")
    skip = fused.output._replace(is_spare=False)
    total = fused.new_value(skip.shape, is_spare=True)._replace(is_channels_last=skip.is_channels_last)
    fused.add_layer(_fork, _fork_backward, skip, skip.size, total.gradient)
    fused.add_modules(block)
    if not skip.is_channels_last:
        fused.restore_layout()
    if (fused.output.shape, fused.output.is_channels_last) != (skip.shape, skip.is_channels_last):
        raise NotFusableError("the layers of a Residual change the shape or the layout of its input")
    fused.add_layer(_join, _join_backward, total, skip.size, skip.address)
