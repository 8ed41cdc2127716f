"""Gives a hindsight buffer the env's own rules for other goals."""

import warnings
from functools import partial
from typing import Any, Self

from relive.core.errors import InputError
from relive.core.imports import import_object
from relive.core.nested import Nested
from relive.envs.goals import GoalCaller, call_method, info_keys_read
from relive.replay import HindsightReplayBuffer, get_buffer_class
from relive.replay.snapshots.contents import FUNCTIONS
from relive.train.sources.envs import Envs


def with_goal_functions(replay: dict[str, Any], envs: Envs) -> dict[str, Any]:
    """A hindsight buffer's function may be `env`, and `compute_reward` is that by default."""
    if not (replay and issubclass(get_buffer_class(replay.get("buffer_name", "ReplayBuffer")), HindsightReplayBuffer)):
        return replay
    replay.setdefault("compute_reward", "env")
    for key in FUNCTIONS:
        if replay.get(key) == "env":
            _store_info_for(key, envs)
            replay[key] = _EnvMethod(key, envs)
        elif isinstance(replay.get(key), str):
            replay[key] = partial(GoalCaller(key), import_object(replay[key]))
    return replay


class _EnvMethod:
    """A goal method of a training env, which may be in another process."""

    def __init__(self, name: str, envs: Envs) -> None:
        self._caller = GoalCaller(name)
        self._envs = envs

    def __call__(self, achieved: Nested, desired: Nested, extras: Nested) -> Any:
        values, self._caller = self._envs.apply(call_method, self._caller, achieved, desired, extras)
        return values

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A policy holds its settings, and a copy of it needs no envs of its own."""
        return self


def _store_info_for(name: str, envs: Envs) -> None:
    """Have the entries of `info` that the method needs stored with each step."""
    keys = envs.apply(info_keys_read, name) if envs.exist else None
    if keys is None:
        raise InputError(f"replay.{name}: the env has no such method. Name one as module:function.")
    for key, is_needed in keys.items():
        if key in envs.info_keys:
            continue
        if is_needed and envs.store_info(key):
            advice = "It is stored with each step, and is right for other goals only if it does not depend on the goal."
        else:
            advice = "If the env reports it, list it in env.info_keys: replayed steps have no other info."
        warnings.warn(f"The env's {name} reads info[{key!r}]. {advice}", stacklevel=2)
