"""Writes the machine code that steps a batch: the compiled twin of `PythonBatch`.

It is written as LLVM instructions because its shape follows the env's spaces, and because that compiles in no time.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.callconv import RETCODE_USEREXC, excinfo_ptr_t
from numba.np.arrayobj import load_item
from numba.np.numpy_support import from_dtype

from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.envs.compiled.batch import Batch
from relive.envs.compiled.buffers import Command, Failure, View, Word
from relive.envs.compiled.self_type import WORD, array_at, read_attribute
from relive.envs.compiled.translate import Translator

_NUMBER = (types.Boolean, types.Integer, types.Float, types.IntEnumMember)


class LoopWriter:
    """Adds the body of `run(record)` to the function that `builder` is in."""

    def __init__(self, context: Any, builder: Any, batch: Batch, translator: Translator, row_bytes: int) -> None:
        self._context = context
        self._builder = builder
        self._batch = batch
        self._buffers = batch.buffers
        self._translator = translator
        self._row_bytes = row_bytes

    def write(self, record: Any) -> None:
        builder = self._builder
        self._record = builder.inttoptr(record, WORD.as_pointer())
        self._addresses = [self._read(len(Word) + number) for number in range(len(self._buffers.arrays))]
        with builder.if_then(self._is_command(Command.RAISE), likely=False):
            self._raise()
        is_step = builder.not_(self._is_command(Command.RESET))
        with builder.if_then(is_step), cgutils.for_range(builder, self._read(Word.COUNT)) as loop:
            self._row = loop.index
            self._check_action()
        builder.store(WORD(0), self._word(Word.ENDED))
        starts = cgutils.alloca_once(builder, cgutils.bool_t)
        with cgutils.for_range(builder, self._read(Word.COUNT)) as loop:
            self._row = loop.index
            address = builder.add(self._read(Word.ATTRIBUTES), builder.mul(self._row, WORD(self._row_bytes)))
            self._self = builder.inttoptr(address, cgutils.voidptr_t)
            with builder.if_else(is_step) as (stepping, resetting):
                with stepping:
                    builder.store(self._step(), starts)
                with resetting:
                    builder.store(self._get(self._buffers.selected), starts)
            with builder.if_then(builder.load(starts)):
                self._release(*self._call("start"))
                self._set(self._buffers.ages, types.int64, WORD(0))
                self._show(self._buffers.current)

    def _step(self) -> Any:
        """Step one env, and return whether it is to start again."""
        builder, buffers = self._builder, self._buffers
        kind, result = self._call("advance", self._action(buffers.actions, buffers.wide_actions))
        is_pair = isinstance(kind, types.BaseTuple) and len(kind) == 2 and isinstance(kind[1], _NUMBER)
        if not (is_pair and (buffers.reward.ndim > 1 or isinstance(kind[0], _NUMBER))):
            raise InputError(f"{self._batch.name}.advance must return (reward, terminated) on every path, got {kind}.")
        self._put(buffers.reward, kind[0], builder.extract_value(result, 0))
        self._set(buffers.terminated, kind[1], builder.extract_value(result, 1))
        age, limit = builder.add(self._get(buffers.ages), WORD(1)), self._get(buffers.limits)
        self._set(buffers.ages, types.int64, age)
        truncated = builder.and_(builder.icmp_signed(">", limit, WORD(0)), builder.icmp_signed(">=", age, limit))
        self._set(buffers.truncated, types.boolean, truncated)
        self._show(buffers.successor)
        ended = builder.or_(self._get(buffers.terminated), truncated)
        starts = builder.and_(ended, self._is_command(Command.STEP_AND_RESET))
        builder.store(builder.add(self._read(Word.ENDED), builder.zext(starts, WORD)), self._word(Word.ENDED))
        for current, successor in zip(buffers.current.arrays, buffers.successor.arrays, strict=True):
            cgutils.raw_memcpy(builder, self._item(current), self._item(successor), WORD(current[0].nbytes), 1)
        return starts

    def _check_action(self) -> None:
        builder = self._builder
        for actions, bounds in self._batch.choices:
            for index, (low, high) in enumerate(zip(*map(np.ravel, bounds), strict=True) if bounds else ()):
                value = self._context.cast(builder, self._get(actions, WORD(index)), _scalar(actions), types.int64)
                is_outside = builder.icmp_unsigned(">", builder.sub(value, WORD(int(low))), WORD(int(high - low)))
                self._fail_if(is_outside, Failure.ACTION, WORD(0))

    def _action(self, given: Nested, wide: Nested) -> tuple[Any, Any]:
        """Return the type and the value of one env's action."""
        if isinstance(given, dict | tuple):
            keys = given if isinstance(given, dict) else range(len(given))
            kinds, values = zip(*(self._action(given[key], wide[key]) for key in keys), strict=True)
            kind = types.Tuple(kinds)
            if isinstance(given, dict):
                kind = types.LiteralStrKeyDict(dict(zip(map(types.literal, given), kinds, strict=True)))
            return kind, self._context.make_tuple(self._builder, kind, values)
        with cgutils.for_range(self._builder, WORD(given[0].size)) as loop:
            self._set(wide, _scalar(given), self._get(given, loop.index), loop.index)
        if wide.ndim == 1:
            return _scalar(wide), self._get(wide)
        kind = types.Array(_scalar(wide), wide.ndim - 1, "C")
        address = self._builder.ptrtoint(self._item(wide), WORD)
        return kind, array_at(self._context, self._builder, kind, address, wide.shape[1:])

    def _show(self, view: View) -> None:
        for rule, target in (("observe", view.obs), ("mask", view.mask)):
            if target is not None:
                kind, value = self._call(rule)
                self._put(target, kind, value, as_flags=rule == "mask")
                self._release(kind, value)
        env = self._translator.self_type
        for key, column in view.info.items():
            if key not in env.kinds:
                raise InputError(f"{self._batch.name}.info_keys: self.{key} must be a plain attribute.")
            self._put(column, env.kinds[key], read_attribute(self._context, self._builder, env, self._self, key))

    def _put(self, target: Nested, kind: Any, value: Any, as_flags: bool = False) -> None:
        """Copy what a rule returned into this env's row of some arrays."""
        builder = self._builder
        if isinstance(target, dict | tuple):
            parts = [target[key] for key in sorted(target)] if isinstance(target, dict) else target
            is_tuple = isinstance(kind, types.BaseTuple) and not isinstance(kind, types.LiteralStrKeyDict)
            if not is_tuple or len(kind) != len(parts):
                form = f"a dict, written as {{...}}, of {list(target)}" if isinstance(target, dict) else "a tuple"
                raise InputError(f"{self._batch.name}.observe must return {form}, as the observation space says.")
            for index, part in enumerate(parts):
                self._put(part, kind[index], builder.extract_value(value, index))
            return

        def put_number(kind: Any, number: Any, index: Any) -> None:
            if as_flags:
                kind, number = types.boolean, self._context.cast(builder, number, kind, types.boolean)
            self._set(target, kind, number, index)

        shape = target.shape[1:]
        if isinstance(kind, _NUMBER) and math.prod(shape) == 1:
            put_number(kind, value, WORD(0))
        elif isinstance(kind, types.BaseTuple) and shape == (len(kind),) and all(isinstance(k, _NUMBER) for k in kind):
            for index, part in enumerate(kind):
                put_number(part, builder.extract_value(value, index), WORD(index))
        elif isinstance(kind, types.Array) and kind.ndim == len(shape):
            array = self._context.make_array(kind)(self._context, builder, value)
            lengths = [WORD(length) for length in shape]
            for length, expected in zip(cgutils.unpack_tuple(builder, array.shape), lengths, strict=True):
                differs = builder.icmp_signed("!=", length, expected)
                self._fail_if(differs, Failure.SHAPE, WORD(self._buffers.number_of(target)))
            with cgutils.loop_nest(builder, lengths, WORD) as indices:
                flat = WORD(0)
                for length, index in zip(lengths, indices, strict=True):
                    flat = builder.add(builder.mul(flat, length), index)
                pointer = cgutils.get_item_pointer(self._context, builder, kind, array, indices)
                put_number(kind.dtype, load_item(self._context, builder, kind, pointer), flat)
        else:
            raise InputError(f"{self._batch.wrong_shape(target)} Return an array or a tuple of numbers, not {kind}.")

    def _call(self, rule: str, *arguments: tuple[Any, Any]) -> tuple[Any, Any]:
        """Call a rule with pairs of a type and a value, and return such a pair."""
        compiled = self._translator.compile_rule(rule, *(kind for kind, _ in arguments))
        self._context.add_linking_libs([compiled.library])
        values = [self._self, *(value for _, value in arguments)]
        status, result = self._context.call_internal_no_propagate(
            self._builder, compiled.fndesc, compiled.signature, values
        )
        self._fail_if(status.is_error, Failure.RAISED, self._builder.ptrtoint(self._exception_of(status), WORD))
        return compiled.signature.return_type, result

    def _exception_of(self, status: Any) -> Any:
        """Null stands for an exception that Python's own API has set."""
        return self._builder.select(status.is_user_exc, status.excinfoptr, excinfo_ptr_t(None))

    def _release(self, kind: Any, value: Any) -> None:
        self._context.nrt.decref(self._builder, kind, value)

    def _fail_if(self, condition: Any, failure: Failure, detail: Any) -> None:
        with self._builder.if_then(condition, likely=False):
            for word, value in ((Word.FAILURE, WORD(int(failure))), (Word.ROW, self._row), (Word.DETAIL, detail)):
                self._builder.store(value, self._word(word))
            self._context.call_conv.return_native_none(self._builder)

    def _raise(self) -> None:
        convention = self._context.call_conv
        exception = self._builder.inttoptr(self._read(Word.DETAIL), excinfo_ptr_t)
        status = convention._get_return_status(self._builder, RETCODE_USEREXC, exception)
        convention.return_status_propagate(self._builder, status)

    def _word(self, place: int) -> Any:
        return self._builder.gep(self._record, [WORD(int(place))])

    def _read(self, place: int) -> Any:
        return self._builder.load(self._word(place))

    def _is_command(self, command: Command) -> Any:
        return self._builder.icmp_signed("==", self._read(Word.COMMAND), WORD(int(command)))

    def _item(self, array: Array, index: Any = None) -> Any:
        """Return a pointer into this env's row of an array, which is counted as flat."""
        builder = self._builder
        pointee = self._context.get_data_type(_scalar(array))
        start = builder.inttoptr(self._addresses[self._buffers.number_of(array)], pointee.as_pointer())
        offset = builder.mul(self._row, WORD(array[0].size))
        return builder.gep(start, [offset if index is None else builder.add(offset, index)])

    def _get(self, array: Array, index: Any = None) -> Any:
        return self._context.unpack_value(self._builder, _scalar(array), self._item(array, index))

    def _set(self, array: Array, kind: Any, value: Any, index: Any = None) -> None:
        value = self._context.cast(self._builder, value, kind, _scalar(array))
        self._context.pack_value(self._builder, _scalar(array), value, self._item(array, index))


def _scalar(array: Array) -> Any:
    return from_dtype(array.dtype)
