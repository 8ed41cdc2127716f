"""Byte copies and prefetches by address, so that one compiled kernel serves every dtype and shape."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from relive.core.jit import BOUNDS_CHECKED, inline, intrinsic
from relive.core.memory import CACHE_LINE
from relive.core.nested import Array

_POINTER = ir.IntType(8).as_pointer()
_INT32 = ir.IntType(32)


@intrinsic
def base_address(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        return builder.ptrtoint(data, ir.IntType(64))

    return types.int64(array), generate


@intrinsic
def _memcpy(_: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = (builder.inttoptr(address, _POINTER) for address in args[:2])
        cgutils.raw_memcpy(builder, target, source, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def zero_bytes(_: Any, target: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.memset(builder, builder.inttoptr(args[0], _POINTER), args[1], 0)

    return types.void(types.int64, types.int64), generate


@intrinsic
def same_bytes(_: Any, left: Any, right: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        prototype = ir.FunctionType(_INT32, [_POINTER, _POINTER, ir.IntType(64)])
        memcmp = cgutils.get_or_insert_function(builder.module, prototype, "memcmp")
        left, right = (builder.inttoptr(address, _POINTER) for address in args[:2])
        return builder.icmp_signed("==", builder.call(memcmp, [left, right, args[2]]), _INT32(0))

    return types.boolean(types.int64, types.int64, types.int64), generate


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start loading a cache line. Any address is safe.

    It goes to the second-level cache, which keeps several times as many loads under way as the first.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        prototype = ir.FunctionType(ir.VoidType(), [_POINTER, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        for_reading, second_level, as_data = _INT32(0), _INT32(2), _INT32(1)
        builder.call(function, [builder.inttoptr(args[0], _POINTER), for_reading, second_level, as_data])

    return types.void(types.int64), generate


@inline
def copy_bytes(target: int, source: int, size: int) -> None:
    # A constant size compiles to a move or two; a short row is not worth a library call.
    if 32 <= size <= 256:
        done = 0
        while done < size - 32:
            _memcpy(target + done, source + done, 32)
            done += 32
        _memcpy(target + size - 32, source + size - 32, 32)
    elif size == 8:
        _memcpy(target, source, 8)
    elif size == 4:
        _memcpy(target, source, 4)
    else:
        _memcpy(target, source, size)


@inline
def at(array: Array, row: int) -> Any:
    """Index without the test for a negative row."""
    return array[np.uint64(row)]


@inline
def row_address(array: Array, row: int) -> int:
    if BOUNDS_CHECKED and not 0 <= row < len(array):
        raise IndexError("row out of bounds")
    return base_address(array) + row * array.strides[0]


@inline
def prefetch_row(array: Array, row: int) -> None:
    prefetch(base_address(array) + row * array.strides[0])


@inline
def prefetch_bytes(address: int, size: int) -> None:
    """Past two lines, the processor sees a run and fetches the rest itself."""
    prefetch(address)
    prefetch(address + min(size - 1, CACHE_LINE))


@inline
def packed_address(block: Array, rows: int, row: int, leaf: Any) -> int:
    """Find one row's leaf in a block of bytes that holds each leaf as its own array [rows, ...]."""
    offset: int = rows * leaf.packed + row * leaf.size
    if BOUNDS_CHECKED and not (0 <= row < rows and offset + leaf.size <= len(block)):
        raise IndexError("leaf out of bounds")
    return base_address(block) + offset
