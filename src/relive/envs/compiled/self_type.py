"""Teaches Numba what `self` is in a rule: a pointer to a row of the table of attributes."""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, errors
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr

from relive.envs.compiled.attributes import GENERATOR, Attributes, fits

WORD = ir.IntType(64)
_GENERATOR_TYPE = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")
_BIT_GENERATOR_TYPE = types.NumPyRandomBitGeneratorType("NumPyRandomBitGeneratorType")


class RuleError(Exception):
    """A line of a rule that cannot be compiled, for a reason that this package knows."""

    def __init__(self, problem: str, location: Any = None) -> None:
        super().__init__(problem)
        self.location = location


class SelfType(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, attributes: Attributes) -> None:
        super().__init__(name)
        self.kinds = attributes.kinds | {GENERATOR: _GENERATOR_TYPE}
        self.shapes = attributes.shapes
        self.offsets = {name: attributes.offset_of(name) for name in self.kinds}


extending.register_model(SelfType)(extending.models.OpaqueModel)


@infer_getattr
class _AttributeTypes(AttributeTemplate):  # type: ignore[misc]
    key = SelfType

    def generic_resolve(self, env: SelfType, name: str) -> Any:
        return env.kinds.get(name)


def read_attribute(context: Any, builder: Any, env: SelfType, row: Any, name: str) -> Any:
    kind = env.kinds[name]
    if name != GENERATOR and name not in env.shapes:
        return context.unpack_value(builder, kind, _pointer(builder, env, row, name, context.get_data_type(kind)))
    address = builder.load(_pointer(builder, env, row, name, WORD))
    if name == GENERATOR:
        return _generator_at(context, builder, address)
    return array_at(context, builder, kind, address, env.shapes[name])


lower_getattr_generic(SelfType)(read_attribute)


def _assign(_: Any, env: Any, name: Any, value: Any, is_in_place: Any) -> Any:
    if not isinstance(env, SelfType) or not isinstance(name, types.StringLiteral):
        return None
    key = name.literal_value
    kind = env.kinds.get(key)
    problem = None
    if kind is None or key == GENERATOR:
        problem = f"self.{key} cannot be set in a rule unless __init__ gives it a number, or a tuple of numbers."
    elif key in env.shapes:
        if not is_in_place.literal_value:
            problem = f"self.{key} is an array, which a rule cannot replace. Write into it: self.{key}[:] = ..."
    elif not fits(value, kind):
        problem = (
            f"self.{key} starts as {kind} in __init__, so it cannot hold {types.unliteral(value)}. "
            "Give it a first value of that type, such as 0.0 for a float, or convert this one."
        )

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        # Not raised while typing, when the type of the value may be provisional.
        if problem:
            raise errors.TypingError(problem)
        if key not in env.shapes:
            pointer = _pointer(builder, env, args[0], key, context.get_data_type(kind))
            context.pack_value(builder, kind, context.cast(builder, args[2], value, kind), pointer)
        return context.get_dummy_value()

    return types.none(env, name, value, is_in_place), generate


assign: Any = extending.intrinsic(prefer_literal=True)(_assign)
"""`assign(self, name, value, is_in_place)` stands for `self.name = value`, which Numba would silently round."""


def array_at(context: Any, builder: Any, kind: Any, address: Any, shape: tuple[int, ...]) -> Any:
    """Return a contiguous array over memory that it does not own."""
    array = context.make_array(kind)(context, builder)
    strides = [context.get_abi_sizeof(context.get_data_type(kind.dtype))]
    for length in reversed(shape):
        strides.insert(0, strides[0] * length)
    context.populate_array(
        array,
        data=builder.inttoptr(address, array.data.type),
        shape=[WORD(length) for length in shape],
        strides=[WORD(stride) for stride in strides[1:]],
        itemsize=WORD(strides[-1]),
        meminfo=None,
    )
    return array._getvalue()


def _pointer(builder: Any, env: SelfType, row: Any, name: str, pointee: Any) -> Any:
    return builder.bitcast(builder.gep(row, [WORD(env.offsets[name])]), pointee.as_pointer())


def _generator_at(context: Any, builder: Any, address: Any) -> Any:
    """Return a `Generator` over NumPy's `bitgen_t`, which is a state and the functions that draw from it."""
    words = builder.inttoptr(address, WORD.as_pointer())
    bits = cgutils.create_struct_proxy(_BIT_GENERATOR_TYPE)(context, builder)
    for index, field in enumerate(("state", "fnptr_next_uint64", "fnptr_next_uint32", "fnptr_next_double")):
        setattr(bits, field, builder.load(builder.gep(words, [WORD(index)])))
    generator = cgutils.create_struct_proxy(_GENERATOR_TYPE)(context, builder)
    generator.bit_generator = bits._getvalue()
    return generator._getvalue()
