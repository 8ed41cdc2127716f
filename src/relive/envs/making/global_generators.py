"""Seeds envs that draw from `random` and `np.random`, and leaves the caller's own draws from those alone."""

# ruff: noqa: NPY002
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from relive.core.seeding import derive_seed

P = ParamSpec("P")
T = TypeVar("T")

# Purposes for `derive_seed`. The two generators share an algorithm, so they must not share a seed.
_PYTHON, _NUMPY, _PROCESS = 3, 4, 5
# Swapping costs more than a cheap step, so it stops for a generator that no env has used by then.
_WATCHED_STEPS = 128


class PrivateGenerators:
    """A private state of both global generators for each seeded env, swapped in while its code runs.

    An env then draws the same numbers whatever else runs in its process.
    """

    def __init__(self) -> None:
        self._python: dict[int, tuple[Any, ...]] = {}
        self._numpy: dict[int, np.random.MT19937] = {}
        self._steps = 0
        self._swaps_python = True
        self._swaps_numpy = True
        self._python_was_used = False
        self._numpy_was_used = False
        self._numpy_when_seeded: dict[int, bytes] = {}

    @property
    def are_needed(self) -> bool:
        return bool(self._python) and (self._swaps_python or self._swaps_numpy)

    def seed(self, row: int, seed: int) -> None:
        self._note_numpy_use(row)
        self._python[row] = random.Random(derive_seed(seed, _PYTHON)).getstate()
        self._numpy[row] = np.random.MT19937(derive_seed(seed, _NUMPY))
        self._numpy_when_seeded[row] = _fingerprint(self._numpy[row])

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Set the caller's states aside. `run` may be called only inside this block."""
        python = random.getstate() if self._swaps_python else None
        numpy = get_bit_generator()
        # A swap drops the spare value that `normal` keeps. Envs that never draw must not cost the caller even that.
        full_state: Any = np.random.get_state(legacy=False) if self._steps < _WATCHED_STEPS else None
        try:
            yield
        finally:
            if python is not None:
                random.setstate(python)
            if get_bit_generator() is not numpy:
                set_bit_generator(numpy)
                if full_state is not None and full_state["has_gauss"]:
                    np.random.set_state(full_state)

    def run(self, row: int, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a function of the env in `row`. An env that was never seeded draws from the states that it finds."""
        if row not in self._python:
            return function(*args, **kwargs)
        if self._swaps_numpy:
            set_bit_generator(self._numpy[row])
        if not self._swaps_python:
            return function(*args, **kwargs)
        random.setstate(self._python[row])
        result = function(*args, **kwargs)
        state = random.getstate()
        self._python_was_used = self._python_was_used or state != self._python[row]
        self._python[row] = state
        return result

    def count_step(self) -> None:
        self._steps += 1
        if self._steps == _WATCHED_STEPS:
            for row in self._numpy:
                self._note_numpy_use(row)
            self._swaps_python = self._python_was_used
            self._swaps_numpy = self._numpy_was_used

    def _note_numpy_use(self, row: int) -> None:
        if row in self._numpy and _fingerprint(self._numpy[row]) != self._numpy_when_seeded[row]:
            self._numpy_was_used = True


def seed_global_generators(seed: int) -> None:
    """Seed `random` and `np.random` for the whole process, as only a trainer or a worker may."""
    seed = derive_seed(seed, _PROCESS)
    random.seed(derive_seed(seed, _PYTHON))
    np.random.seed(derive_seed(seed, _NUMPY))


def global_generators_restored() -> ExitStack:
    """Return a context that, on exit, puts `random` and `np.random` back as they are now."""
    stack = ExitStack()
    stack.callback(random.setstate, random.getstate())
    stack.callback(np.random.set_state, np.random.get_state(legacy=False))
    return stack


def _fingerprint(generator: np.random.MT19937) -> bytes:
    state: Any = generator.state["state"]
    return np.append(state["key"], state["pos"]).tobytes()
