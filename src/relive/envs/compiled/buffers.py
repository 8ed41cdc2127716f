"""The memory through which a batch of compiled envs is stepped."""

from enum import IntEnum
from typing import TYPE_CHECKING

import numpy as np

from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.spaces.batches import layout_of
from relive.spaces.masks import ACTION_MASK, MaskReader

if TYPE_CHECKING:
    from relive.envs.compiled.env import CompiledEnv


class Word(IntEnum):
    """The places in the record. The addresses of the arrays follow the last."""

    FAILURE = 0
    COMMAND = 1
    COUNT = 2
    ENDED = 3
    """How many episodes the last step ended."""
    ROW = 4
    """The env that failed."""
    DETAIL = 5
    """The address of a rule's exception, or the number of the array that a value did not fit."""
    ATTRIBUTES = 6
    """The address of the table of attributes."""


class Command(IntEnum):
    STEP_AND_RESET = 0
    STEP = 1
    RESET = 2
    """Of the `selected` envs."""
    RAISE = 3
    """Raise the exception that a rule left."""


class Failure(IntEnum):
    NONE = 0
    RAISED = 1
    ACTION = 2
    SHAPE = 3


class View:
    """What N envs show at one moment. Every array is [N, ...]."""

    def __init__(self, env: "CompiledEnv", count: int) -> None:
        self.obs: Nested = layout_of(env.observation_space, "observation").zeros(count)
        self.info: dict[str, Array] = {key: _info_column(env, key, count) for key in env.info_keys}
        self.mask: Array | None = None
        if env.has_mask():
            size = MaskReader(env.action_space).size
            if not size:
                raise InputError(f"{type(env).__name__} has a mask, but {env.action_space} has no choices to mask.")
            self.mask = np.zeros((count, size), np.int8)
        self.reported = self.info if self.mask is None else self.info | {ACTION_MASK: self.mask}
        """The entries of Gymnasium's `info`."""
        self.arrays = leaves((self.obs, self.reported))


class Buffers:
    """The arrays [N, ...] of a batch, which never move, and the int64 `record` that holds their addresses."""

    def __init__(self, env: "CompiledEnv", count: int) -> None:
        self.actions: Nested = layout_of(env.action_space, "actions").zeros(count)
        self.wide_actions: Nested = nested.map_leaves(_widened, self.actions)
        """As the rules get them: in float64 or int64, on which Python and Numba do the same arithmetic."""
        self.current = View(env, count)
        """After any reset."""
        self.successor = View(env, count)
        """Before any reset."""
        self.reward = np.zeros((count, *env.reward_shape))
        self.terminated = np.zeros(count, bool)
        self.truncated = np.zeros(count, bool)
        self.selected = np.zeros(count, bool)
        self.ages = np.zeros(count, np.int64)
        self.limits = np.zeros(count, np.int64)
        """The age at which an episode is truncated; 0 for never."""
        self.arrays = [
            *leaves((self.actions, self.wide_actions)),
            *self.current.arrays,
            *self.successor.arrays,
            *(self.reward, self.terminated, self.truncated, self.selected, self.ages, self.limits),
        ]
        self.record = np.array([0] * len(Word) + [array.ctypes.data for array in self.arrays], np.int64)
        self.record[Word.COUNT] = count

    def number_of(self, array: Array) -> int:
        return next(number for number, other in enumerate(self.arrays) if other is array)


def leaves(tree: Nested) -> list[Array]:
    return [leaf for _, leaf in nested.named_leaves(tree, "")]


def _widened(actions: Array) -> Array:
    return actions.astype(np.float64 if actions.dtype.kind == "f" else np.int64)


def _info_column(env: "CompiledEnv", key: str, count: int) -> Array:
    value = np.asarray(getattr(env, key, None))
    if value.dtype.kind not in "biuf":
        raise InputError(f"{type(env).__name__}.info_keys: __init__ must set self.{key} to a number or an array.")
    return np.zeros((count, *value.shape), value.dtype)
