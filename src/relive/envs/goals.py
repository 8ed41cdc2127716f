"""Applies an env's `compute_reward` or `compute_terminated` to many goals, however it was written."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Array, Nested

GoalMethod = Callable[[Nested, Nested, Any], Any]

# A function for one goal may take a batch without complaint, so the two ways of calling it are compared.
_GOALS_COMPARED_AT_FIRST = 1000
_CALLS_BETWEEN_COMPARISONS = 256


@dataclass
class GoalCaller:
    """Calls a function once for a batch if that gives each goal's own value, and otherwise once for each goal."""

    name: str
    takes_batches: bool = True
    calls: int = 0
    goals: int = 0

    def __call__(self, function: GoalMethod, achieved: Nested, desired: Nested, extras: Nested) -> Any:
        """Map goals [M, ...] and the stored entries of `info` [M, ...] to values [M]."""
        count = len(next(nested.named_leaves(achieved, ""))[1])
        inputs = achieved, desired, extras or {}
        compares = self.goals < _GOALS_COMPARED_AT_FIRST or self.calls % _CALLS_BETWEEN_COMPARISONS == 0
        self.calls += 1
        self.goals += count
        together = _call_together(function, inputs, count) if self.takes_batches else None
        if together is not None and not compares:
            return together
        try:
            apart = _call_apart(function, inputs, count)
        except Exception as error:
            if together is None:
                # Stable-Baselines3 passes a batch with one `info` for each goal.
                infos = np.array([nested.take(inputs[2], row) for row in range(count)], object)
                together = _call_together(lambda reached, wanted, _: function(reached, wanted, infos), inputs, count)
            if together is None:
                raise self._refusal(error) from error
            return together
        if together is not None and np.allclose(together, apart, rtol=1e-4, atol=1e-6):
            return together
        self.takes_batches = False
        return apart

    def _refusal(self, error: Exception) -> InputError:
        advice = "It must map an achieved goal, a desired goal and an info to one number."
        if isinstance(error, KeyError):
            advice = f"If it reads info[{error}], list that key in env.info_keys."
        return InputError(f"{self.name} fails on one goal and on a batch ({error!r:.200}). {advice}")


def call_method(
    env: gym.Env[Any, Any], caller: GoalCaller, achieved: Nested, desired: Nested, extras: Nested
) -> tuple[Any, GoalCaller]:
    """Return the values [M] of the env's method, and `caller`, which is a copy if the env is in a worker."""
    # The env is in mid-episode, and some draw a new goal when they are told that theirs was reached.
    attributes = dict(vars(env.unwrapped))
    try:
        return caller(env.get_wrapper_attr(caller.name), achieved, desired, extras), caller
    finally:
        vars(env.unwrapped).update(attributes)


def info_keys_read(env: gym.Env[Any, Any], name: str) -> dict[str, bool] | None:
    """Return the keys of `info` that a goal method reads, and whether it needs each. None if there is no method."""
    try:
        method = env.get_wrapper_attr(name)
    except AttributeError:
        return None
    info = _RecordingInfo()
    attributes = dict(vars(env.unwrapped))
    # Any fault shows again, with advice, when real goals are given.
    with suppress(Exception), np.errstate(all="ignore"):
        goal = gym.vector.utils.create_empty_array(env.observation_space["achieved_goal"], 1)  # type: ignore[index]
        method(nested.take(goal, 0), nested.take(nested.copy(goal), 0), info)
    vars(env.unwrapped).update(attributes)
    return {key: is_needed for key, is_needed in info.read.items() if isinstance(key, str)}


class _RecordingInfo(dict[str, Any]):
    def __init__(self) -> None:
        self.read: dict[object, bool] = {}

    def __missing__(self, key: str) -> Any:
        self.read[key] = True
        return np.float64(0)

    def __contains__(self, key: object) -> bool:
        self.read.setdefault(key, False)
        return False

    def get(self, key: str, default: Any = None) -> Any:
        self.read.setdefault(key, False)
        return default


def _call_together(function: GoalMethod, inputs: tuple[Nested, ...], count: int) -> Array | None:
    """Return values [M], or None if the function does not give one for each goal."""
    try:
        values = np.asarray(function(*nested.copy(inputs)))
    except Exception:
        return None
    return values.reshape(count) if values.shape in ((count,), (count, 1)) else None


def _call_apart(function: GoalMethod, inputs: tuple[Nested, ...], count: int) -> Array:
    inputs = nested.copy(inputs)
    return np.array([np.asarray(function(*nested.take(inputs, row))).item() for row in range(count)])
