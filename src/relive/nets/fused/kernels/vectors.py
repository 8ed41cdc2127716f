"""Vector instructions that Numba cannot be talked into. They take addresses of float32, and check nothing."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from relive.core.jit import intrinsic

WIDTH = 64
"""Floats in a line: as many as a word has bits, and few enough to stay in registers."""
BLOCK = 8
TILE_ROWS = 6
TILE_COLUMNS = 32 if binding.get_host_cpu_features().get("avx512f") else 16
"""A tile of a product is two registers wide, and has as many rows as leave room for the factors."""

_FLOAT, _WORD, _LANE = ir.FloatType(), ir.IntType(64), ir.IntType(32)
_LINE = ir.VectorType(_FLOAT, WIDTH)


def _pointer(builder: Any, address: Any, kind: Any, offset: Any = None) -> Any:
    return builder.inttoptr(address if offset is None else builder.add(address, offset), kind.as_pointer())


def _lanes(positions: list[int]) -> Any:
    return ir.VectorType(_LANE, len(positions))(positions)


def _broadcast(builder: Any, value: Any, width: int) -> Any:
    first = builder.insert_element(ir.VectorType(_FLOAT, width)(None), value, _LANE(0))
    return builder.shuffle_vector(first, first, _lanes([0] * width))


def _add_product(builder: Any, total: Any, left: Any, right: Any) -> None:
    product = builder.fmul(left, right, flags=["contract"])
    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)


def _row_addresses(builder: Any, first: Any, stride: Any, count: Any, wanted: int) -> list[Any]:
    """Return the addresses of `wanted` rows. Those past `count` repeat the last, which spares a special case."""
    last = builder.sub(count, _WORD(1))
    rows = [builder.select(builder.icmp_signed("<", last, _WORD(row)), last, _WORD(row)) for row in range(wanted)]
    return [builder.add(first, builder.mul(row, stride)) for row in rows]


@intrinsic
def nonzero_bits(_: Any, line: Any) -> Any:
    """Return a word whose bit i says that float i of the line is not zero. NaN is not."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = builder.load(_pointer(builder, args[0], _LINE), align=4)
        return builder.bitcast(builder.fcmp_unordered("!=", values, _LINE(None)), _WORD)

    return types.int64(types.int64), generate


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def add_lines(_: Any, target: Any, start: Any, factors: Any, lines: Any, stride: Any, bits: Any) -> Any:
    """Set the line `target` to the line `start` plus `factors[i] * lines[i]`, for each bit i that is set."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, start, factors, lines, stride, bits = args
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
        line = builder.load(_pointer(builder, lines, _LINE, builder.mul(position, stride)), align=4)
        _add_product(builder, total, _broadcast(builder, factor, WIDTH), line)
        builder.branch(test)
        builder.position_at_end(done)
        builder.store(builder.load(total), _pointer(builder, target, _LINE), align=4)

    return types.void(*[types.int64] * 6), generate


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


def _tile_product(width: int) -> Any:
    @intrinsic
    def multiply_tile(_: Any, target: Any, start: Any, left: Any, right: Any, rows: Any, depth: Any) -> Any:
        """Set `target` [rows, width] to `start` plus `left` [rows, depth] times `right` [depth, width].

        Each matrix is its address and the bytes between its rows; `left` also has those between its columns.
        """

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            target, start, left, right = (cgutils.unpack_tuple(builder, each) for each in args[:4])
            targets, starts, lefts = (
                _row_addresses(builder, each[0], each[1], args[4], TILE_ROWS) for each in (target, start, left)
            )
            line = ir.VectorType(_FLOAT, width)
            totals = [
                cgutils.alloca_once_value(builder, builder.load(_pointer(builder, row, line), align=4))
                for row in starts
            ]
            with cgutils.for_range(builder, args[5]) as loop:
                values = builder.load(_pointer(builder, right[0], line, builder.mul(loop.index, right[1])), align=4)
                for total, row in zip(totals, lefts, strict=True):
                    factor = builder.load(_pointer(builder, row, _FLOAT, builder.mul(loop.index, left[2])))
                    _add_product(builder, total, _broadcast(builder, factor, width), values)
            for total, row in zip(totals, targets, strict=True):
                builder.store(builder.load(total), _pointer(builder, row, line), align=4)

        pair, triple = (types.UniTuple(types.int64, size) for size in (2, 3))
        return types.void(pair, pair, triple, pair, types.int64, types.int64), generate

    return multiply_tile


multiply_tile = _tile_product(TILE_COLUMNS)
multiply_narrow_tile = _tile_product(BLOCK)


@intrinsic
def dot_products(_: Any, target: Any, line: Any, lines: Any, stride: Any, count: Any, blocks: Any) -> Any:
    """Set `BLOCK` floats to the dot products of one line with `count` lines, over that many `blocks` of floats."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        block = ir.VectorType(_FLOAT, BLOCK)
        rows = _row_addresses(builder, args[2], args[3], args[4], BLOCK)
        totals = [cgutils.alloca_once_value(builder, block(None)) for _ in rows]
        with cgutils.for_range(builder, args[5]) as loop:
            offset = builder.mul(loop.index, _WORD(4 * BLOCK))
            values = builder.load(_pointer(builder, args[1], block, offset), align=4)
            for total, row in zip(totals, rows, strict=True):
                _add_product(builder, total, values, builder.load(_pointer(builder, row, block, offset), align=4))
        # Add neighbouring lanes, and pack two vectors into one, until each has a single lane left.
        sums = [builder.load(total) for total in totals]
        for even in ([0, 2, 8, 10, 4, 6, 12, 14],) * 2 + ([0, 1, 2, 3, 8, 9, 10, 11],):
            odd = [lane + (1 if len(sums) > 2 else 4) for lane in even]
            sums = [
                builder.fadd(*(builder.shuffle_vector(first, second, _lanes(lanes)) for lanes in (even, odd)))
                for first, second in zip(sums[::2], sums[1::2], strict=True)
            ]
        builder.store(sums[0], _pointer(builder, args[0], block), align=4)

    return types.void(*[types.int64] * 6), generate


@intrinsic
def copy_block(_: Any, target: Any, source: Any) -> Any:
    """Copy `BLOCK` floats."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = (_pointer(builder, address, ir.VectorType(_FLOAT, BLOCK)) for address in args)
        builder.store(builder.load(source, align=4), target, align=4)

    return types.void(types.int64, types.int64), generate
