"""Finds all the code and constants that an env's rules can reach, so that any edit gives a new cache key."""

import dis
import enum
import inspect
import sys
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_LIBRARIES = {"numpy", "numba", "scipy"}
_PLAIN = (bool, int, float, complex, str, bytes, slice, range, type(None), type(...), np.generic, np.dtype)


class Reach:
    """What some methods of an env refer to, directly or through other methods and functions.

    It reads the loaded code and not the files, so it also works in a notebook.
    """

    def __init__(self, env: object, rules: Iterable[str]) -> None:
        self._env = env
        self.names: set[str] = set()
        """The names of all attributes that the code uses, of `self` or anything else."""
        self.facts: list[object] = []
        """Plain values that determine the compiled code."""
        self.opaque: list[object] = []
        """Objects that are known only by their identity, which rules out a cache on disk."""
        self._functions: list[FunctionType] = []
        for rule in rules:
            self._add_attribute(rule)

    def _add_attribute(self, name: str) -> None:
        if name in self.names:
            return
        self.names.add(name)
        member = inspect.getattr_static(self._env, name, None)
        if name != "np_random" and (function := function_of(member)):
            self.facts.append((name, type(member).__name__, name in vars(self._env)))
            self._add(function)
        elif is_constant(member):
            self.facts.append((name, member))

    def _add(self, value: Any, names: Iterable[str] = (), within: tuple[object, ...] = ()) -> None:
        """`names` are the attributes that the referring code uses."""
        if function := function_of(value):
            self._add_function(function)
        elif isinstance(value, enum.Enum):
            self._add((type(value), value.name))
        elif isinstance(value, _PLAIN):
            self.facts.append((type(value).__name__, value.tobytes() if isinstance(value, np.generic) else value))
        elif isinstance(value, np.ndarray):
            self.facts.append((value.dtype, value.shape, value.strides, value.tobytes()))
        elif isinstance(value, tuple | frozenset):
            self.facts.append((type(value).__name__, getattr(value, "_fields", None), len(value)))
            for part in value if isinstance(value, tuple) else sorted(value, key=repr):
                self._add(part)
        elif isinstance(value, CodeType):
            self.facts.append((value.co_code, value.co_exceptiontable, value.co_names, value.co_varnames))
            self._add((value.co_consts, value.co_freevars, value.co_argcount, value.co_kwonlyargcount, value.co_flags))
        elif isinstance(value, BuiltinFunctionType | np.ufunc) or is_from_library(value):
            self.facts.append((getattr(value, "__module__", None), value.__name__))
        elif isinstance(value, enum.EnumMeta):
            members: Any = value.__members__
            self._add((issubclass(value, int), *((name, member.value) for name, member in members.items())))
        elif isinstance(value, type) and issubclass(value, tuple | BaseException):
            self._add((value.__module__, value.__qualname__, getattr(value, "_fields", None)))
            self._add(tuple(getattr(value, "_field_defaults", {}).items()))
            # The cache would name the class, which another process may be unable to import.
            if value.__module__ == "__main__":
                self.opaque.append(value)
        elif is_namespace(value):
            for name in names:
                if hasattr(value, name) and not any(value is outer for outer in within):
                    self.facts.append(name)
                    self._add(getattr(value, name), names, (*within, value))
        else:
            self.opaque.append(value)

    def _add_function(self, function: FunctionType) -> None:
        if function in self._functions:
            self.facts.append(self._functions.index(function))
            return
        self._functions.append(function)
        self._add((function.__code__, function.__defaults__, tuple((function.__kwdefaults__ or {}).items())))
        instructions = list(_instructions(function.__code__))
        names = sorted({each.argval for each in instructions if each.opname.endswith(("_ATTR", "_METHOD"))})
        for name in sorted({each.argval for each in instructions if each.opname == "LOAD_GLOBAL"}):
            self.facts.append(name in function.__globals__)
            self._add(function.__globals__.get(name), names)
        for cell in function.__closure__ or ():
            self._add(cell.cell_contents, names)
        for name in names:
            self._add_attribute(name)


def function_of(value: Any) -> FunctionType | None:
    """Return the user's Python function behind a value, if there is one. It may be decorated with `numba.njit`."""
    if isinstance(value, property):
        value = value.fget
    elif isinstance(value, staticmethod):
        value = value.__func__
    if type(value).__name__ == "CPUDispatcher":
        value = value.py_func
    return value if isinstance(value, FunctionType) and not is_from_library(value) else None


def is_constant(value: Any) -> bool:
    """Say whether an attribute with this value is compiled into the rules."""
    return value is None or type(value) is str


def is_namespace(value: Any) -> bool:
    """Say whether a value is one of the user's modules or classes, whose members are looked up when compiling."""
    is_known_to_numba = isinstance(value, type) and issubclass(value, tuple | enum.Enum | BaseException)
    return isinstance(value, ModuleType | type) and not is_known_to_numba and not is_from_library(value)


def is_from_library(value: Any) -> bool:
    """Say whether a module, class or function is part of Python, NumPy or Numba."""
    if not isinstance(value, ModuleType) and not (callable(value) and hasattr(value, "__name__")):
        return False
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None) or ""
    package = name.partition(".")[0]
    if package in _LIBRARIES:
        return True
    # A user's own file may be called as a module of the standard library is.
    path = getattr(sys.modules.get(package), "__file__", None) or sys.base_prefix
    return package in sys.stdlib_module_names and path.startswith((sys.base_prefix, sys.base_exec_prefix))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
