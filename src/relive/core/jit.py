"""How this package compiles with Numba.

Kernels run without Numba's reference counting, whose atomic operations would cost more than their work.
So they cannot allocate: callers pass every output and scratch array.
"""

import gc
import hashlib
import inspect
import os
import time
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import extending, types
from numba.core import event
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock

from relive.core.errors import InputError
from relive.core.kernel_cache import cache_on_disk

F = TypeVar("F", bound=Callable[..., Any])

if numba.config.DISABLE_JIT:
    raise InputError(
        "NUMBA_DISABLE_JIT is set, but relive's kernels work on raw memory and run only when compiled. Unset it. "
        "To debug a compiled function of your own, call its py_func."
    )

# A child that is forked while another thread compiles would wait for this lock for ever.
_COMPILER_LOCK = global_compiler_lock._lock
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_COMPILER_LOCK.acquire, after_in_parent=_COMPILER_LOCK.release, after_in_child=_COMPILER_LOCK.release
    )

BOUNDS_CHECKED = bool(numba.config.BOUNDSCHECK)
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic


class Compiling(event.Listener):  # type: ignore[misc]
    """Counts the seconds that Numba spends compiling, so that rates and budgets can leave them out."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.cpu_seconds = 0.0
        self.on_first: Callable[[], object] | None = None
        """Is called, once, when the next compilation starts."""
        self._depth = 0

    def on_start(self, _: object) -> None:
        self._depth += 1
        if self._depth == 1:
            # The collector would walk all of torch's objects again and again, which takes a fifth of the time.
            self._was_collecting = gc.isenabled()
            gc.disable()
            self._start = time.perf_counter()
            self._cpu_start = time.thread_time()
            announce, self.on_first = self.on_first, None
            if announce is not None:
                announce()

    def on_end(self, _: object) -> None:
        self._depth -= 1
        if self._depth == 0:
            self.seconds += time.perf_counter() - self._start
            self.cpu_seconds += time.thread_time() - self._cpu_start
            if self._was_collecting:
                gc.enable()


compiling = Compiling()
event.register("numba:compile", compiling)


def running_time() -> float:
    """Return the seconds of a clock that stands still while Numba compiles."""
    return time.perf_counter() - compiling.seconds


def kernel(function: F, **options: Any) -> F:
    """Compile a function that Python calls, and cache it on disk."""
    # Numba notices a change only in the function's own file, and not that bounds checks were switched.
    function.__qualname__ += f"_{_digest(_folders_behind(function))}"
    compiled = numba.njit(**_OPTIONS | options)(function)
    cache_on_disk(compiled)
    return cast(F, compiled)


class HotKernel:
    """A kernel whose `call` skips Numba's dispatch, which takes microseconds over a tuple of arrays.

    The first call fixes the argument types, and later ones are not checked. So pass only arrays that the
    package itself has made. With bounds checks on, as in the tests, a change of type is an error.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._dispatcher: Any = kernel(function)
        self.call: Callable[..., Any] = self._call_checked

    def _call_checked(self, *args: Any) -> Any:
        result = self._dispatcher(*args)
        (signature,) = self._dispatcher.signatures
        if not BOUNDS_CHECKED:
            self.call = self._dispatcher.get_overload(signature)
        return result


class Callback:
    """A kernel that other kernels call by its `address`, so that it is compiled once and not into each of them.

    It takes only int64, such as addresses and counts, and returns nothing.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._dispatcher: Any = kernel(function, no_cfunc_wrapper=False, fastmath={"contract"})
        self._signature = (numba.int64,) * function.__code__.co_argcount

    @cached_property
    def address(self) -> int:
        self._dispatcher.compile(self._signature)
        compiled = self._dispatcher.overloads[self._signature]
        return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name))

    def __call__(self, *arguments: int) -> None:
        self._dispatcher(*arguments)


class _UnoptimizedLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Holds code only for the kernels that link it in, which optimise it and turn it into machine code."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _InlineCompiler(Compiler):  # type: ignore[misc]
    """Numba would optimise an inlined function twice at every level of calls, and make machine code that never runs."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        state = self.state
        state.flags.no_compile = True
        state.library = _UnoptimizedLibrary(state.targetctx.codegen(), function.__qualname__)
        # The entry point only serves as a key, but has to be a built-in function.
        compiled = super().compile_extra(function)._replace(entry_point=object().__sizeof__)
        state.targetctx.insert_user_function(compiled.entry_point, compiled.fndesc, [compiled.library])
        return compiled


def inline(function: F, **options: Any) -> F:
    """Compile a function that only kernels call."""
    options |= {"forceinline": True, "no_cpython_wrapper": True, "pipeline_class": _InlineCompiler}
    compiled = numba.njit(**_OPTIONS, **options)(function)
    # Numba would compile it anew for each constant argument, though inlining folds those anyway.
    template_for = compiled.get_call_template
    compiled.get_call_template = lambda args, keywords: template_for(tuple(map(types.unliteral, args)), keywords)
    return cast(F, compiled)


def view(function: F) -> F:
    """`inline` for a function that returns an array, which without reference counting no real call may."""
    return inline(function, inline="always")


def is_compiling() -> bool:
    """Say whether another thread is compiling, or loading a kernel from the cache."""
    if not _COMPILER_LOCK.acquire(blocking=False):
        return True
    _COMPILER_LOCK.release()
    return False


def _folders_behind(function: Callable[..., Any]) -> frozenset[Path]:
    """Return the folder of a function, and those of the compiled functions that its module has imported."""
    imported = (getattr(value, "__wrapped__", None) for value in function.__globals__.values() if _is_compiled(value))
    return frozenset(Path(inspect.getfile(each)).parent for each in (function, *filter(None, imported)))


def _is_compiled(value: object) -> bool:
    return type(value).__module__.startswith("numba.") and callable(value)


@cache
def _digest(folders: frozenset[Path]) -> str:
    sources = [path.read_bytes() for folder in sorted(folders) for path in sorted(folder.glob("*.py"))]
    return hashlib.sha256(repr((sources, _OPTIONS, BOUNDS_CHECKED)).encode()).hexdigest()[:8]
