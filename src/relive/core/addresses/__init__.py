"""Raw memory for kernels: arrays, records and functions at int64 addresses. Nothing here checks anything."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from relive.core.jit import intrinsic

_WORD = ir.IntType(64)


def _array_at(context: Any, builder: Any, kind: Any, address: Any, shape: list[Any]) -> Any:
    array = context.make_array(kind)(context, builder)
    strides = [_WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.inttoptr(address, array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


@intrinsic
def vector(_: Any, address: Any, length: Any) -> Any:
    """Return the float32 [length] at an address."""
    kind = types.float32[::1]
    return kind(types.int64, types.int64), lambda context, builder, _, args: _array_at(
        context, builder, kind, args[0], [args[1]]
    )


@intrinsic
def matrix(_: Any, address: Any, rows: Any, columns: Any) -> Any:
    """Return the float32 [rows, columns] at an address."""
    kind = types.float32[:, ::1]
    return kind(*[types.int64] * 3), lambda context, builder, _, args: _array_at(
        context, builder, kind, args[0], list(args[1:])
    )


def _read(_: Any, address: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], ir.ArrayType(_WORD, count.literal_value).as_pointer()))

    return types.UniTuple(types.int64, count.literal_value)(types.int64, count), generate


read: Any = extending.intrinsic(prefer_literal=True)(_read)
"""`read(address, count)` returns the int64 at an address as a tuple. The count is a constant."""


@intrinsic
def call(_: Any, function: Any, arguments: Any) -> Any:
    """Call the `Callback` at an address with a tuple of integers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values = [
            context.cast(builder, builder.extract_value(args[1], index), kind, types.int64)
            for index, kind in enumerate(arguments)
        ]
        builder.call(
            builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [_WORD] * len(values)).as_pointer()), values
        )

    return types.void(types.int64, arguments), generate


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = (builder.inttoptr(address, ir.IntType(8).as_pointer()) for address in args[:2])
        cgutils.raw_memcpy(builder, target, source, args[2], 1)

    return types.void(*[types.int64] * 3), generate


DTYPES = [np.dtype(name) for name in ("f4", "f8", "i8", "i4", "i2", "i1", "u1", "u2", "u4", "?")]
"""The dtypes that `load` and `store` know. A dtype's code is its place here."""


def _for_each_dtype(context: Any, builder: Any, args: Any, use: Callable[[Any, Any], None]) -> None:
    """Branch on the code `args[1]`, and give `use` the Numba type and the pointer to number `args[2]` of `args[0]`."""
    done = builder.append_basic_block("done")
    switch = builder.switch(args[1], done)
    for code, dtype in enumerate(DTYPES):
        kind = types.uint8 if dtype.kind == "b" else numba.from_dtype(dtype)
        switch.add_case(_WORD(code), block := builder.append_basic_block(dtype.name))
        builder.position_at_end(block)
        address = builder.add(args[0], builder.mul(args[2], _WORD(dtype.itemsize)))
        use(kind, builder.inttoptr(address, context.get_value_type(kind).as_pointer()))
        builder.branch(done)
    builder.position_at_end(done)


@intrinsic
def load(_: Any, address: Any, code: Any, index: Any) -> Any:
    """Return one number of an array whose dtype is known only by its code, as float64."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = cgutils.alloca_once(builder, ir.DoubleType())

        def use(kind: Any, pointer: Any) -> None:
            builder.store(context.cast(builder, builder.load(pointer), kind, types.float64), result)

        _for_each_dtype(context, builder, args, use)
        return builder.load(result)

    return types.float64(*[types.int64] * 3), generate


@intrinsic
def store(_: Any, address: Any, code: Any, index: Any, value: Any) -> Any:
    """Set one number of such an array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def use(kind: Any, pointer: Any) -> None:
            builder.store(context.cast(builder, args[3], types.float64, kind), pointer)

        _for_each_dtype(context, builder, args, use)

    return types.void(*[types.int64] * 3, types.float64), generate
