"""Products of sparse rows that lie on a grid and may overlap, as the windows of a convolution do."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from relive.core.jit import Callback, intrinsic
from relive.nets.fused.kernels.vectors import WIDTH, _add_product, _broadcast, _pointer, nonzero_bits

NARROW, _MEDIUM, _WIDE = 16, 48, 96
"""Floats that are held in registers at once. Three taps of 16 or of 32 channels fit exactly."""
_FLOAT, _WORD = ir.FloatType(), ir.IntType(64)


def _line_product(width: int, changes_lines: bool) -> Any:
    @intrinsic
    def line_product(_: Any, line: Any, factors: Any, lines: Any, stride: Any, bits: Any) -> Any:
        """For each set bit i, do `line += factors[i] * lines[i]`, or else `lines[i] += factors[i] * line`."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            line, factors, lines, stride, bits = args
            kind = ir.VectorType(_FLOAT, NARROW)

            def pieces(address: Any) -> list[Any]:
                return [_pointer(builder, address, kind, _WORD(4 * first)) for first in range(0, width, NARROW)]

            held = [cgutils.alloca_once_value(builder, builder.load(piece, align=4)) for piece in pieces(line)]
            left = cgutils.alloca_once_value(builder, bits)
            body, done = builder.append_basic_block("body"), builder.append_basic_block("done")
            builder.branch(body)
            builder.position_at_end(body)
            position = builder.cttz(bits := builder.load(left), ir.IntType(1)(1))
            factor = builder.load(_pointer(builder, factors, _FLOAT, builder.mul(position, _WORD(4))))
            factor = _broadcast(builder, factor, NARROW)
            for ours, theirs in zip(held, pieces(builder.add(lines, builder.mul(position, stride))), strict=True):
                if changes_lines:
                    total = cgutils.alloca_once_value(builder, builder.load(theirs, align=4))
                    _add_product(builder, total, factor, builder.load(ours))
                    builder.store(builder.load(total), theirs, align=4)
                else:
                    _add_product(builder, ours, factor, builder.load(theirs, align=4))
            builder.store(bits := builder.and_(bits, builder.sub(bits, _WORD(1))), left)
            builder.cbranch(builder.icmp_unsigned("!=", bits, _WORD(0)), body, done)
            builder.position_at_end(done)
            if not changes_lines:
                for ours, piece in zip(held, pieces(line), strict=True):
                    builder.store(builder.load(ours), piece, align=4)

        return types.void(*[types.int64] * 5), generate

    return line_product


_gather_narrow, _gather_medium, _gather_wide = (_line_product(width, False) for width in (NARROW, _MEDIUM, _WIDE))
_scatter_narrow, _scatter_medium, _scatter_wide = (_line_product(width, True) for width in (NARROW, _MEDIUM, _WIDE))


@Callback
def multiply_windows(
    to_weight: int,
    a: int,
    a_outer: int,
    a_inner: int,
    depth: int,
    c: int,
    c_outer: int,
    c_inner: int,
    width: int,
    b: int,
    outer: int,
    inner: int,
) -> None:
    """At each of `outer` x `inner` places, do `c` [width] += `a` [depth] @ `b` [depth, width], skipping zeros in `a`.

    With `to_weight`, add the outer product of `a` and `c` to `b` instead. `a` and `c` each come with the bytes
    between their places. `width` is a multiple of `NARROW`, and `WIDTH` floats can be read past any of `a`.
    """
    column, stride = 0, 4 * width
    while column < width:
        piece = _WIDE if width - column >= _WIDE else _MEDIUM if width - column >= _MEDIUM else NARROW
        # This panel of `b` stays in the first-level cache while every place passes by.
        for begin in range(0, depth, WIDTH):
            panel = b + begin * stride + 4 * column
            mask = -1 if depth - begin >= WIDTH else (1 << (depth - begin)) - 1
            for first in range(outer):
                for second in range(inner):
                    factors = a + first * a_outer + second * a_inner + 4 * begin
                    line = c + first * c_outer + second * c_inner + 4 * column
                    bits = nonzero_bits(factors) & mask
                    if not bits:
                        continue
                    if to_weight:
                        if piece == _WIDE:
                            _scatter_wide(line, factors, panel, stride, bits)
                        elif piece == _MEDIUM:
                            _scatter_medium(line, factors, panel, stride, bits)
                        else:
                            _scatter_narrow(line, factors, panel, stride, bits)
                    elif piece == _WIDE:
                        _gather_wide(line, factors, panel, stride, bits)
                    elif piece == _MEDIUM:
                        _gather_medium(line, factors, panel, stride, bits)
                    else:
                        _gather_narrow(line, factors, panel, stride, bits)
        column += piece
