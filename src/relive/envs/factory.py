"""Builds the env of one rank, in this process or in a worker."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from relive.core.errors import InputError, suggest
from relive.envs.config import WrapperConfig
from relive.envs.lookup import explain_missing_packages, find_wrapper

_RANK_SUM = re.compile(r"(\d+(?:_\d+)*)\s*\+\s*rank|rank\s*\+\s*(\d+(?:_\d+)*)")
_TAKEN_BY_MAKE = ("max_episode_steps", "disable_env_checker")


@dataclass(frozen=True)
class EnvFactory:
    """A recipe that can be sent to a worker, which loads `imports` before it unpacks the rest."""

    source: EnvSpec | Callable[..., Any]
    kwargs: Mapping[str, Any]
    wrappers: Sequence[WrapperConfig]
    imports: Sequence[str]

    @property
    def name(self) -> str:
        if isinstance(self.source, EnvSpec):
            return self.source.id
        return str(getattr(self.source, "__name__", "the env factory"))

    def __call__(self, rank: int) -> gym.Env[Any, Any]:
        with explain_missing_packages(self.name):
            env = _checked(self._make(rank), self.name)
        try:
            for wrapper in self.wrappers:
                with explain_missing_packages(wrapper.name):
                    wrap, kwargs = find_wrapper(wrapper.name), fill_rank(wrapper.kwargs, rank)
                    check_arguments(wrapper.name, wrap, env, **kwargs)
                    env = _checked(wrap(env, **kwargs), wrapper.name)
        except BaseException:
            env.close()
            raise
        return env

    def _make(self, rank: int) -> Any:
        kwargs = fill_rank(self.kwargs, rank)
        if isinstance(self.source, EnvSpec):
            entry_point = self.source.entry_point
            if entry_point is None:
                raise InputError(f"{self.name} exists only as a vector env; use mode 'native'.")
            creator = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
            own = {key: value for key, value in kwargs.items() if key not in _TAKEN_BY_MAKE}
            check_arguments(self.name, creator, **{**self.source.kwargs, **own})
            return gym.make(self.source, **kwargs)
        if "rank" in parameters_of(self.source):
            kwargs.setdefault("rank", rank)
        check_arguments(self.name, self.source, **kwargs)
        return self.source(**kwargs)


def fill_rank(value: Any, rank: int) -> Any:
    """Return a copy of `value` with "5000 + rank" and "{rank}" worked out, at any depth."""
    if isinstance(value, str):
        match = _RANK_SUM.fullmatch(value.strip())
        return int(match[1] or match[2]) + rank if match else value.replace("{rank}", str(rank))
    if type(value) is dict:
        return {key: fill_rank(item, rank) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(fill_rank(item, rank) for item in value)
    return value


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Return nothing for a compiled function that shows no signature."""
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}


def check_arguments(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Refuse a call that cannot work, so that a `TypeError` from inside it keeps its traceback."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return
    parameters = signature.parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in sorted(kwargs.keys() - parameters.keys()):
            raise InputError(f"{name} takes no argument {key!r}. {suggest(key, list(parameters)[len(args) :])}")
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InputError(f"Cannot create {name}: {error}.") from None


def _checked(env: Any, name: str) -> gym.Env[Any, Any]:
    if isinstance(env, gym.vector.VectorEnv):
        env.close()
        raise InputError(f"{name} returned a vector env. Return one env, or give it to VectorSource as it is.")
    if not isinstance(env, gym.Env):
        raise InputError(f"{name} returned a {type(env).__name__}, not a gymnasium.Env.")
    return env
