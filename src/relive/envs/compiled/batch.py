"""N envs behind one C function, whether their rules are compiled or run as Python."""

import ctypes
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from gymnasium import spaces

from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.envs.compiled.buffers import Buffers, Command, Failure, View, Word, leaves

if TYPE_CHECKING:
    from relive.envs.compiled.env import CompiledEnv

SWITCH = "RELIVE_COMPILE"
"""The environment variable that says how rules run: 1 compiled, 0 as Python, `checked` with bounds checks."""
STEP_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_int64)


def open_batch(envs: Sequence["CompiledEnv"]) -> "Batch":
    setting = os.environ.get(SWITCH) or "1"
    if setting not in ("0", "1", "checked"):
        raise InputError(f"{SWITCH}: expected 0, 1 or checked, got {setting!r}.")
    if setting == "0":
        return PythonBatch(envs)
    from relive.envs.compiled.machine import MachineBatch  # Imports Numba.

    return MachineBatch(envs, checks_bounds=setting == "checked")


class Batch(ABC):
    """`function(record_address)` carries out the record's command on `buffers`."""

    function: Any

    def __init__(self, envs: Sequence["CompiledEnv"]) -> None:
        self.envs = envs
        self.name = type(envs[0]).__name__
        for space in ("observation_space", "action_space"):
            if not isinstance(getattr(envs[0], space, None), spaces.Space):
                raise InputError(f"{self.name}.__init__ must set self.{space} to a Gymnasium space.")
        self.buffers = Buffers(envs[0], len(envs))
        self.buffers.limits[:] = [env.max_episode_steps or 0 for env in envs]
        self.choices = list(zip(leaves(self.buffers.actions), _ranges(envs[0].action_space), strict=True))
        """Each array of actions, with the lowest and highest of its choices. Those of a `Box` are None."""
        self.words = self.buffers.record.data
        self.record_address = self.buffers.record.ctypes.data

    def run(self, command: Command) -> None:
        self.words[Word.COMMAND] = command
        self.function(self.record_address)
        self.words[Word.COMMAND] = Command.STEP_AND_RESET
        self.check()

    def run_alone(self, command: Command) -> None:
        """Run a batch of one env, whose attributes anyone may read or set between calls."""
        self.store(0)
        self.run(command)
        self.load(0)

    def check(self) -> None:
        """Raise what set the failure flag, if anything did, and clear the flag."""
        failure, row = self.words[Word.FAILURE], self.words[Word.ROW]
        self.words[Word.FAILURE] = Failure.NONE
        if failure == Failure.ACTION:
            action = nested.take(self.buffers.actions, row)
            raise ValueError(f"action: expected values in {self.envs[0].action_space}, got {action}")
        if failure == Failure.SHAPE:
            raise self.wrong_shape(self.buffers.arrays[self.words[Word.DETAIL]])
        if failure == Failure.RAISED:
            self._raise_from_rule(row)

    def record_for(self, rows: slice) -> Array:
        """Return a record with which `function` steps only these envs."""
        record = self.buffers.record.copy()
        record[Word.COUNT] = rows.stop - rows.start
        record[len(Word) :] = [array[rows].ctypes.data for array in self.buffers.arrays]
        return record

    def wrong_shape(self, column: Array) -> InputError:
        if column is self.buffers.reward:
            return InputError(f"{self.name}.advance must return a reward for each of the {column.shape[1]} players.")
        is_mask = column is self.buffers.current.mask or column is self.buffers.successor.mask
        rule, source = ("mask", "the action space") if is_mask else ("observe", "the observation space")
        return InputError(f"{self.name}.{rule} must return the shape {column.shape[1:]}, as {source} says.")

    @abstractmethod
    def store(self, row: int) -> None:
        """Hand the attributes of an env object to the rules."""

    @abstractmethod
    def load(self, row: int) -> None:
        """Bring the attributes of an env object up to date."""

    @abstractmethod
    def _raise_from_rule(self, row: int) -> NoReturn: ...


class PythonBatch(Batch):
    """Runs the rules as they are written. `loop.py` is its compiled twin."""

    def __init__(self, envs: Sequence["CompiledEnv"]) -> None:
        super().__init__(envs)
        self.function = STEP_FUNCTION(self._run_guarded)

    def store(self, row: int) -> None:
        """The rules work on the object itself."""

    def load(self, row: int) -> None:
        """The rules work on the object itself."""

    def _raise_from_rule(self, row: int) -> NoReturn:
        raise self._error

    def _run_guarded(self, _: int) -> None:
        try:
            self._run()
        except BaseException as error:  # It cannot pass through C.
            self._error = error
            self.words[Word.FAILURE] = Failure.RAISED

    def _run(self) -> None:
        buffers, command = self.buffers, self.words[Word.COMMAND]
        if command == Command.RESET:
            for row in np.flatnonzero(buffers.selected).tolist():
                self._start(row)
            return
        for actions, bounds in self.choices:
            if bounds and (wrong := np.argwhere((actions < bounds[0]) | (actions > bounds[1]))).size:
                self.words[Word.FAILURE], self.words[Word.ROW] = Failure.ACTION, int(wrong[0, 0])
                return
        self.words[Word.ENDED] = 0
        nested.put(buffers.wide_actions, ..., buffers.actions)
        for row, env in enumerate(self.envs):
            action = nested.map_leaves(_plain, nested.take(buffers.wide_actions, row))
            reward, buffers.terminated[row] = env.advance(action)
            if env.reward_shape and np.shape(reward) != env.reward_shape:
                raise self.wrong_shape(buffers.reward)
            buffers.reward[row] = reward
            buffers.ages[row] += 1
            buffers.truncated[row] = 0 < buffers.limits[row] <= buffers.ages[row]
            self._show(buffers.successor, row)
            if command == Command.STEP_AND_RESET and (buffers.terminated[row] or buffers.truncated[row]):
                self.words[Word.ENDED] += 1
                self._start(row)
            else:
                for current, successor in zip(buffers.current.arrays, buffers.successor.arrays, strict=True):
                    current[row] = successor[row]

    def _start(self, row: int) -> None:
        self.envs[row].start()
        self.buffers.ages[row] = 0
        self._show(self.buffers.current, row)

    def _show(self, view: View, row: int) -> None:
        def write(column: Array, value: Nested) -> None:
            if np.shape(value) != column.shape[1:] and not (np.isscalar(value) and column[row].size == 1):
                raise self.wrong_shape(column)
            column[row] = value

        env = self.envs[row]
        nested.map_leaves(write, view.obs, env.observe())
        if view.mask is not None:
            write(view.mask, np.asarray(env.mask(), bool))  # type: ignore[attr-defined]
        for key, column in view.info.items():
            column[row] = getattr(env, key)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _ranges(space: spaces.Space[Any]) -> list[tuple[Array, Array] | None]:
    """Return for each leaf of a space the lowest and the highest value of its choices."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return [bounds for part in parts for bounds in _ranges(part)]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return [(np.asarray(space.start), np.asarray(space.start + count - 1))]
    if isinstance(space, spaces.MultiBinary):
        return [(np.zeros(space.shape, int), np.ones(space.shape, int))]
    return [None]
