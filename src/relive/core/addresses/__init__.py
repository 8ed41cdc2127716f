"""Raw memory for kernels: arrays, records and functions at int64 addresses. Nothing here checks anything."""

from typing import Any

from llvmlite import ir
from numba import extending, types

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
