"""Vector instructions that Numba cannot be talked into. They take addresses of float32, and check nothing."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from relive.core.jit import intrinsic

WIDTH = 64
"""Floats in a line: as many as a word has bits, and few enough to stay in registers."""
BLOCK = 8

_FLOAT, _WORD, _LANE = ir.FloatType(), ir.IntType(64), ir.IntType(32)
_LINE = ir.VectorType(_FLOAT, WIDTH)


def _pointer(builder: Any, address: Any, kind: Any, offset: Any = None) -> Any:
    return builder.inttoptr(address if offset is None else builder.add(address, offset), kind.as_pointer())


def _lanes(positions: list[int]) -> Any:
    return ir.VectorType(_LANE, len(positions))(positions)


@intrinsic
def nonzero_bits(_: Any, line: Any) -> Any:
    """Return a word whose bit i says that float i of the line is not zero. NaN is not."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = builder.load(_pointer(builder, args[0], _LINE), align=4)
        return builder.bitcast(builder.fcmp_unordered("!=", values, _LINE(None)), _WORD)

    return types.int64(types.int64), generate


@intrinsic
def copy_line(_: Any, target: Any, source: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = (_pointer(builder, address, _LINE) for address in args)
        builder.store(builder.load(source, align=4), target, align=4)

    return types.void(types.int64, types.int64), generate


@intrinsic
def add_lines(_: Any, target: Any, start: Any, factors: Any, lines: Any, bits: Any) -> Any:
    """Set the line `target` to the line `start` plus `factors[i] * lines[i]`, for each bit i that is set."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, start, factors, lines, bits = args
        total = cgutils.alloca_once_value(builder, builder.load(_pointer(builder, start, _LINE), align=4))
        left = cgutils.alloca_once_value(builder, bits)
        test, body, done = (builder.append_basic_block(name) for name in ("test", "body", "done"))
        builder.branch(test)
        builder.position_at_end(test)
        bits = builder.load(left)
        builder.cbranch(builder.icmp_unsigned("!=", bits, _WORD(0)), body, done)
        builder.position_at_end(body)
        builder.store(builder.and_(bits, builder.sub(bits, _WORD(1))), left)
        position = builder.cttz(bits, ir.IntType(1)(1))
        factor = builder.load(_pointer(builder, factors, _FLOAT, builder.mul(position, _WORD(4))))
        line = builder.load(_pointer(builder, lines, _LINE, builder.mul(position, _WORD(4 * WIDTH))), align=4)
        factor = builder.insert_element(_LINE(None), factor, _LANE(0))
        product = builder.fmul(builder.shuffle_vector(factor, factor, _lanes([0] * WIDTH)), line, flags=["contract"])
        builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        builder.branch(test)
        builder.position_at_end(done)
        builder.store(builder.load(total), _pointer(builder, target, _LINE), align=4)

    return types.void(*[types.int64] * 5), generate


@intrinsic
def transpose_block(_: Any, target: Any, target_stride: Any, source: Any, source_stride: Any) -> Any:
    """Transpose `BLOCK` x `BLOCK` floats. The strides of the rows are in bytes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def row_at(address: Any, stride: Any, row: int) -> Any:
            return _pointer(builder, address, ir.VectorType(_FLOAT, BLOCK), builder.mul(stride, _WORD(row)))

        rows = [builder.load(row_at(args[2], args[3], row), align=4) for row in range(BLOCK)]
        # Swap the off-diagonal halves of ever smaller squares.
        for size in (4, 2, 1):
            upper = [lane + BLOCK - size if lane & size else lane for lane in range(BLOCK)]
            lower = [lane + size for lane in upper]
            rows = [
                builder.shuffle_vector(rows[row & ~size], rows[row | size], _lanes(lower if row & size else upper))
                for row in range(BLOCK)
            ]
        for row, values in enumerate(rows):
            builder.store(values, row_at(args[0], args[1], row), align=4)

    return types.void(*[types.int64] * 4), generate
