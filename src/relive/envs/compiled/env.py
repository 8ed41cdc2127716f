"""The class that a compiled env is written as."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.envs.compiled.batch import Batch, open_batch
from relive.envs.compiled.buffers import Command, View
from relive.envs.vector.infos import Info


class CompiledEnv(gym.Env[Any, Any], ABC):
    """A Gymnasium env whose rules are plain Python that Numba compiles.

    `__init__` is ordinary Python. It sets both spaces, and gives a first value to each attribute that the rules
    use. The rules are `start`, `advance`, `observe` and, optionally, `mask`, with whatever methods and functions
    they call. They draw random numbers from `self.np_random`.

    `mask()` returns a flag for each value of each choice in the action space, true where it is legal.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    max_episode_steps: int | None = None
    """The step at which an episode is truncated."""
    info_keys: Sequence[str] = ()
    """The attributes that are reported in `info`."""
    _batch: Batch | None = None

    def __init__(self, render_mode: str | None = None) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise InputError(f"render_mode: expected 'rgb_array' or None, got {render_mode!r}.")
        self.render_mode = render_mode

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        can_draw = cls.draw is not CompiledEnv.draw
        if "render_modes" not in vars(cls).get("metadata", {}):
            cls.metadata = {"render_fps": 15} | cls.metadata | {"render_modes": ["rgb_array"] * can_draw}

    @abstractmethod
    def start(self) -> None:
        """Set the attributes for a new episode."""

    @abstractmethod
    def advance(self, action: Any) -> tuple[Any, bool]:
        """Play one action, and return the reward and whether the episode has terminated."""

    @abstractmethod
    def observe(self) -> Nested:
        """Return the observation: an array, a number, a tuple of numbers, or a dict or tuple as the space is."""

    def draw(self) -> Array:
        """Return a picture, uint8 [height, width, 3]. This is not compiled, so it may use any library."""
        raise NotImplementedError(f"{type(self).__name__} has no draw method.")

    @property
    def reward_shape(self) -> tuple[int, ...]:
        return ()

    @classmethod
    def has_mask(cls) -> bool:
        return callable(getattr(cls, "mask", None))

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Nested, Info]:
        warn_of_options(type(self).__name__, options)
        super().reset(seed=seed)
        if self._batch is None:
            self._batch = open_batch([self])
        self._batch.buffers.selected[0] = True
        self._batch.run_alone(Command.RESET)
        return _first_row(self._batch.buffers.current)

    def step(self, action: Nested) -> tuple[Nested, float, bool, bool, Info]:
        if self._batch is None:
            raise gym.error.ResetNeeded("Call reset before the first step.")
        buffers = self._batch.buffers
        nested.map_leaves(_put_action, buffers.actions, action)
        self._batch.run_alone(Command.STEP)
        obs, info = _first_row(buffers.successor)
        reward: Any = buffers.reward[0].copy() if self.reward_shape else buffers.reward.item()
        return obs, reward, buffers.terminated.item(), buffers.truncated.item(), info

    def render(self) -> Any:
        return self.draw() if self.render_mode else None

    def __getstate__(self) -> dict[str, Any]:
        """A batch holds addresses, so a copy takes only the age of its episode from it."""
        state = dict(vars(self))
        batch = state.pop("_batch", None)
        return state if batch is None else state | {"_age": int(batch.buffers.ages[0])}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_age" in state:
            self._batch = open_batch([self])
            self._batch.buffers.ages[0] = vars(self).pop("_age")


def warn_of_options(name: str, options: Info | None) -> None:
    if options:
        warnings.warn(f"{name} ignores the reset options {list(options)}. Set its attributes instead.", stacklevel=3)


def _put_action(column: Array, action: Any) -> None:
    column[...] = np.asarray(action).reshape(column.shape)


def _first_row(view: View) -> tuple[Nested, Info]:
    obs = nested.map_leaves(lambda leaf: leaf[0].copy(), view.obs)
    return obs, {key: column[0].copy() for key, column in view.reported.items()}
