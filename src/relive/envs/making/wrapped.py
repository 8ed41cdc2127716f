"""Recovers what an env's wrappers hide: its action mask and its own score."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from relive.core.nested import Nested
from relive.envs.making.adapter import Env, StepResult, UnlistedWrapper, layers
from relive.envs.vector.infos import GAME_REWARD, Info, snapshot
from relive.spaces.masks import MASK_NAMES, has_mask, mask_key, mask_method


def running_statistics_notes(env: Env) -> list[str]:
    """Return a warning for each wrapper that normalises observations by statistics of its own."""
    return [
        f"{type(layer).__name__} keeps running statistics that are neither saved nor shared between envs, so "
        "evaluation and a stored policy see other inputs than training did. "
        "Remove it, and set agent.normalize_observations: true."
        for layer in layers(env)
        if isinstance(layer, gym.Wrapper)
        and any(_is_observation_statistic(name, value) for name, value in vars(layer).items())
        and getattr(layer, "update_running_mean", True)
    ]


def with_game_reward(env: Env, game: Env) -> Env:
    """Report in `info` the reward from beneath the reward wrappers, if any. Those within `game` are part of it."""
    own = [id(layer) for layer in layers(game)]
    changing = [
        layer
        for layer in layers(env)
        if isinstance(layer, gym.wrappers.NormalizeReward)
        or (isinstance(layer, gym.RewardWrapper) and id(layer) not in own)
    ]
    return _GameRewardInInfo(env, changing[-1].env) if changing else env


def with_mask_in_info(env: Env, notes: list[str]) -> Env:
    """Report in `info` a mask that only a method, or an observation beneath the wrappers, gives. Adds to `notes`."""
    stack = list(layers(env))
    if has_mask(env.observation_space) or any(isinstance(layer, _MaskInInfo) for layer in stack):
        return env
    method = mask_method(env)
    if method is not None:
        # The innermost layer that has it: wrappers that forward attributes seem to have it too.
        depth = max(index for index, layer in enumerate(stack) if mask_method(layer) == method)
    elif holders := [index for index, layer in enumerate(stack) if _mask_key_of(layer.observation_space)]:
        depth = holders[0]
    else:
        return env
    for layer in stack[:depth]:
        if isinstance(layer, gym.ActionWrapper) or layer.action_space != stack[depth].action_space:
            notes.append(
                f"The action mask of {type(stack[depth]).__name__} is not used, since a wrapper changes the actions. "
                "Give that wrapper an action_masks() method."
            )
            return env
    return _MaskInInfo(env, method or _ObservedMask(stack[depth]))


class _Tap:
    """Replaces a method of one env, and shows its results to a listener. The chain of wrappers stays as it is."""

    def __init__(self, env: Env, method: str, listener: Callable[[Any], None]) -> None:
        self._call, self._listener = getattr(env, method), listener
        setattr(env, method, self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = self._call(*args, **kwargs)
        self._listener(result)
        return result


class _GameRewardInInfo(UnlistedWrapper):
    def __init__(self, env: Env, beneath: Env) -> None:
        super().__init__(env)
        self._total = 0.0
        _Tap(beneath, "step", self._add)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Nested, Info]:
        obs, info = self.env.reset(seed=seed, options=options)
        return obs, {**info, GAME_REWARD: 0.0}

    def step(self, action: Nested) -> StepResult:
        self._total = 0.0  # A sum, since a wrapper that skips frames takes several steps.
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated, {**(info or {}), GAME_REWARD: self._total}

    def _add(self, result: Any) -> None:
        self._total += np.asarray(result[1]).item()


class _ObservedMask:
    """Returns the mask in the latest observation of an env."""

    def __init__(self, env: Env) -> None:
        self._key = _mask_key_of(env.observation_space)
        self._mask: object = None
        _Tap(env, "reset", self._keep)
        _Tap(env, "step", self._keep)

    def __call__(self) -> object:
        return self._mask

    def _keep(self, result: Any) -> None:
        self._mask = (result if isinstance(result, dict) else result[0])[self._key]


class _MaskInInfo(UnlistedWrapper):
    def __init__(self, env: Env, get_mask: Callable[[], object]) -> None:
        super().__init__(env)
        self._get_mask = get_mask
        self._is_needed = True

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Nested, Info]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._is_needed = mask_key(info) is None
        return obs, self._with_mask(info) if self._is_needed else info

    def step(self, action: Nested) -> StepResult:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if self._is_needed and not terminated:
            try:
                info = self._with_mask(info)
            except LookupError:
                # A cut episode's last mask serves the bootstrap, but the method may index past the end of its data.
                if not truncated:
                    raise
        return obs, reward, terminated, truncated, info

    def _with_mask(self, info: Info | None) -> Info:
        return {**(info or {}), MASK_NAMES[1]: snapshot(self._get_mask())}


def _mask_key_of(space: spaces.Space[Any]) -> str | None:
    return mask_key(space.spaces) if isinstance(space, spaces.Dict) else None


def _is_observation_statistic(name: str, value: object) -> bool:
    is_statistic = name.endswith("_rms") or "Running" in type(value).__name__
    return is_statistic and value is not None and not name.lstrip("_").startswith(("ret", "rew"))
