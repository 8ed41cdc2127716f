"""A batch whose rules are compiled, or loaded from the cache on disk."""

import hashlib
from collections.abc import Sequence
from copy import deepcopy
from types import FunctionType
from typing import TYPE_CHECKING, Any, NoReturn

import numba
import numpy as np
from numba import types
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from relive.core import nested
from relive.core.jit import intrinsic, kernel
from relive.core.nested import Array
from relive.envs.compiled.attributes import Attributes
from relive.envs.compiled.batch import STEP_FUNCTION, SWITCH, Batch, PythonBatch
from relive.envs.compiled.buffers import Command, Word
from relive.envs.compiled.reach import Reach

if TYPE_CHECKING:
    from relive.envs.compiled.env import CompiledEnv

_LOADED: dict[str, tuple[Any, list[object]]] = {}
"""The compiled functions of this process by digest, with the objects whose ids are part of it."""
_TRANSLATORS: list[object] = []
"""Kept alive, since Numba needs their functions' environments to pass on an error, and caches only living ones."""


class MachineBatch(Batch):
    def __init__(self, envs: Sequence["CompiledEnv"], checks_bounds: bool) -> None:
        super().__init__(envs)
        env = envs[0]
        reach = Reach(env, ["start", "advance", "observe", *["mask"] * env.has_mask(), *env.info_keys])
        self._checks_bounds = checks_bounds
        self._attributes = Attributes(envs, reach.names)
        self.words[Word.ATTRIBUTES] = self._attributes.table.ctypes.data
        digest = self._digest(reach)
        if digest not in _LOADED:
            _LOADED[digest] = self._compile(digest, caches=not reach.opaque), reach.opaque
        self._dispatcher, _ = _LOADED[digest]
        (compiled,) = self._dispatcher.overloads.values()
        self.function = STEP_FUNCTION(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name))

    def run_alone(self, command: Command) -> None:
        if not self._checks_bounds:
            return super().run_alone(command)
        # Compiled code has no traceback, so a failing step is played again in Python to find the line.
        env = self.envs[0]
        before = {name: deepcopy(getattr(env, name)) for name in self._attributes.shapes}
        generator_state = env.np_random.bit_generator.state
        try:
            return super().run_alone(command)
        except Exception as error:
            failure = error
        twin = object.__new__(type(env))
        vars(twin).update(vars(env) | before)
        twin.np_random.bit_generator.state = generator_state
        replay = PythonBatch([twin])
        replay.buffers.selected[0] = True
        nested.put(replay.buffers.actions, ..., self.buffers.actions)
        replay.run(command)
        raise failure

    def store(self, row: int) -> None:
        self._attributes.store(row)

    def load(self, row: int) -> None:
        self._attributes.load(row)

    def state_parts(self) -> tuple[Array, Array]:
        """Return where all that the rules can change lies: addresses [N, parts], and sizes [parts] in bytes."""
        addresses, sizes = self._attributes.changeable_parts()
        ages = self.buffers.ages
        return np.column_stack([addresses, ages.ctypes.data + 8 * np.arange(len(ages))]), np.array([*sizes, 8])

    def record_for(self, rows: slice) -> Array:
        record = super().record_for(rows)
        record[Word.ATTRIBUTES] = self._attributes.table[rows].ctypes.data
        return record

    def _raise_from_rule(self, row: int) -> NoReturn:
        self.words[Word.COMMAND] = Command.RAISE
        try:
            if self.words[Word.DETAIL]:
                self._dispatcher(self.record_address)
            raise RuntimeError("Compiled code failed without saying why.")
        except Exception as error:
            error.add_note(f"Raised by the compiled rules of {self.name}. To see the line, set {SWITCH}=0.")
            raise
        finally:
            self.words[Word.COMMAND] = Command.STEP_AND_RESET

    def _digest(self, reach: Reach) -> str:
        buffers, attributes = self.buffers, self._attributes
        arrays = nested.named_leaves(
            (buffers.actions, buffers.current.obs, buffers.current.reported, buffers.reward), ""
        )
        layout = [(path, array.dtype, array.shape[1:]) for path, array in arrays]
        choices = [bounds and np.array(bounds).tolist() for _, bounds in self.choices]
        code = (reach.facts, list(map(id, reach.opaque)), self._checks_bounds, np.__version__)
        facts = (code, attributes.kinds, attributes.shapes, layout, choices)
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]

    def _compile(self, digest: str, caches: bool) -> Any:
        def write(context: Any, builder: Any, _: Any, args: Any) -> Any:
            # Not reached when the cache has the code.
            from relive.envs.compiled.loop import LoopWriter
            from relive.envs.compiled.self_type import SelfType
            from relive.envs.compiled.translate import Translator

            self_type = SelfType(f"Self_{digest}", self._attributes)
            translator = Translator(self.envs[0], self_type, digest, self._checks_bounds)
            _TRANSLATORS.append(translator)
            LoopWriter(context, builder, self, translator, self._attributes.table.itemsize).write(args[0])
            return context.get_dummy_value()

        namespace = {"__name__": __name__, "_loop": intrinsic(lambda _, record: (types.none(types.int64), write))}
        run = FunctionType(_run.__code__, namespace)
        run.__qualname__ = f"run_{digest}"
        options = {"_nrt": True, "no_cfunc_wrapper": False}
        dispatcher: Any = kernel(run, **options) if caches else numba.njit(nogil=True, **options)(run)
        rtsys.initialize(cpu_target.target_context)  # Cached rules may allocate.
        dispatcher.compile((types.int64,))
        return dispatcher


def _run(record: int) -> None:
    """The function of which each env gets a copy, with a `_loop` of its own."""
    _loop(record)  # type: ignore[name-defined]  # noqa: F821
