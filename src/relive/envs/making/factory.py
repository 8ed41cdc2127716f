"""Builds the env of one rank, in this process or in a worker."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from relive.core.arguments import as_declared, check_arguments, parameters_of
from relive.core.errors import InputError
from relive.envs.config import WrapperConfig
from relive.envs.making.adapter import Env, as_gymnasium, with_current_api, without_shapeless_keys
from relive.envs.making.lookup import explain_missing_packages, find_wrapper
from relive.envs.making.wrapped import running_statistics_notes, with_game_reward, with_mask_in_info
from relive.envs.vector.infos import NOTES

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

    def __call__(self, rank: int) -> Env:
        """Return the env, wrapped and adapted. Its `metadata[NOTES]` lists anything that the user should be told."""
        with explain_missing_packages(self.name):
            env = as_gymnasium(self._make(rank), self.name)
        game = env if isinstance(self.source, EnvSpec) else env.unwrapped
        try:
            for wrapper in self.wrappers:
                with explain_missing_packages(wrapper.name):
                    wrap = find_wrapper(wrapper.name)
                    kwargs = as_declared(wrap, fill_rank(wrapper.kwargs, rank))
                    check_arguments(wrapper.name, wrap, env, **kwargs)
                    env = as_gymnasium(wrap(env, **kwargs), wrapper.name)
            notes = running_statistics_notes(env)
            env = without_shapeless_keys(with_current_api(env), notes)
            env = with_game_reward(with_mask_in_info(env, notes), game)
            if notes:
                env.metadata = {**env.metadata, NOTES: notes}
        except BaseException:
            env.close()
            raise
        return env

    def _make(self, rank: int) -> Any:
        kwargs = fill_rank(self.kwargs, rank)
        if isinstance(self.source, EnvSpec):
            return _make_registered(self.source, kwargs)
        if "rank" in parameters_of(self.source):
            kwargs.setdefault("rank", rank)
        check_arguments(self.name, self.source, **kwargs)
        return self.source(**as_declared(self.source, kwargs))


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


def _make_registered(spec: EnvSpec, kwargs: dict[str, Any]) -> Env:
    entry_point = spec.entry_point
    if entry_point is None:
        raise InputError(f"{spec.id} exists only as a vector env; use mode 'native'.")
    creator = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    kwargs = as_declared(creator, kwargs)
    own = {key: value for key, value in kwargs.items() if key not in _TAKEN_BY_MAKE}
    check_arguments(spec.id, creator, **{**spec.kwargs, **own})
    if not (isinstance(creator, type) and issubclass(creator, gym.Env)):
        # Converted before `make` sees it, which refuses anything but a `gymnasium.Env`.
        converting = partial(_create, creator, spec.id)
        vars(converting).update({"metadata": creator.metadata} if hasattr(creator, "metadata") else {})
        spec = replace(spec, entry_point=converting)
    # The checker ends in bare assertions, where the adapter converts or says what to change.
    env = gym.make(spec, **{"disable_env_checker": True, **kwargs})
    if env.unwrapped.spec is not None:
        env.unwrapped.spec.entry_point = entry_point
    return env


def _create(creator: Callable[..., Any], name: str, /, **kwargs: Any) -> Env:
    return as_gymnasium(creator(**kwargs), name)
