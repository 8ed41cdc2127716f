"""The Gymnasium `VectorEnv` over a group of envs, whether they run here or in workers."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any, Protocol, TypeVar

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from relive.core import nested
from relive.core.nested import Array, Nested
from relive.core.seeding import derive_seed, first_env_seed
from relive.envs.vector.group import Description, Stepped
from relive.envs.vector.infos import NOTES, Info, InfoKeys, batch_infos, snapshot
from relive.spaces.batches import layout_of, overwrite_rows

T = TypeVar("T")


class Group(Protocol):
    """An `EnvGroup`, or a pool of workers that acts as one."""

    description: Description

    def reset(self, seeds: Mapping[int, int | None], options: Info | None) -> tuple[Nested, list[Info]]: ...
    def step(self, actions: Nested, keys: InfoKeys) -> Stepped: ...
    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]: ...
    def apply(self, function: Callable[..., T], args: Sequence[Any]) -> T: ...
    def set_attr(self, name: str, values: Sequence[Any]) -> None: ...
    def close(self) -> None: ...


class SameStepVectorEnv(VectorEnv[Any, Any, Any]):
    """Resets an env in the step that ends its episode. Every array it returns is new.

    The last observation and info of the episode are in `info["final_obs"]` and `info["final_info"]`.
    """

    def __init__(self, group: Group, ranks: range, mode: str, seed: int | None) -> None:
        self._group = group
        self._ranks = ranks
        self._unused_seed = seed
        self._obs: Nested = None
        self.num_envs = len(ranks)
        description = group.description
        self.metadata = description.metadata | {"autoreset_mode": AutoresetMode.SAME_STEP, "relive_mode": mode}
        for note in self.metadata.get(NOTES, ()):
            warnings.warn(note, stacklevel=1)  # From one place, so that each shows once.
        self.render_mode = description.render_mode
        self.single_observation_space = description.observation_space
        # A copy, so that sampling from it moves no env's generator in one mode but not in the other.
        self.single_action_space = deepcopy(description.action_space)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._actions = layout_of(self.single_action_space, "actions")
        if seed is not None:
            seed_action_spaces(self, first_env_seed(seed) + ranks.start)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Nested, Info]:
        """Reset every env, or those in `options["reset_mask"]`. `seed` is a run's seed, or one per env."""
        self._require_open()
        mask = None
        if options and "reset_mask" in options:
            options = dict(options)
            mask = self._checked_mask(options.pop("reset_mask"))
        seeds = self._env_seeds(self._unused_seed if seed is None else seed)
        rows = range(self.num_envs) if mask is None else np.flatnonzero(mask).tolist()
        obs, infos = self._group.reset({row: seeds[row] for row in rows}, options or None)
        if mask is not None:
            overwrite_rows(obs, ~mask, self._obs)
        self._obs, self._unused_seed = obs, None
        return obs, batch_infos(infos)

    def step(self, actions: Nested) -> tuple[Nested, Array, Array, Array, Info]:
        obs, next_obs, reward, terminated, truncated, info = self.advance(actions, None)
        if next_obs is not obs:
            ended = terminated | truncated
            final_obs = np.empty(self.num_envs, object)
            for row in ended.nonzero()[0].tolist():
                final_obs[row] = snapshot(nested.take(next_obs, row))
            info.update(final_obs=final_obs, _final_obs=ended, _final_info=ended.copy())
        return obs, reward, terminated, truncated, info

    def advance(self, actions: Nested, keys: InfoKeys) -> tuple[Nested, Nested, Array, Array, Array, Info]:
        """`step` for a reader of only some `keys` of `info`, with `next_obs` after `obs` and no `final_obs`.

        `next_obs` [N, ...] is what the steps led to. It is `obs` itself unless an episode ended.
        """
        if self._obs is None:
            self._require_open()
            raise gym.error.ResetNeeded("Call reset before the first step.")
        count = self.num_envs
        obs, next_obs, rewards, infos, endings = self._group.step(self._actions.checked(actions, count), keys)
        info = self._batched(infos)
        terminated = np.zeros(count, bool)
        truncated = np.zeros(count, bool)
        if endings:
            final_infos = {}
            for row, ending in endings.items():
                terminated[row], truncated[row], final_infos[row] = ending
            info["final_info"] = self._batched(final_infos)
        self._obs = obs
        return obs, next_obs, np.array(rewards), terminated, truncated, info

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Return the result of a method, or an attribute, of each env."""
        self._require_open()
        return tuple(self._group.call(name, args, kwargs))

    def apply(self, function: Callable[..., T], *args: Any) -> T:
        """Return `function(env, *args)` for the first env, in whichever process it runs."""
        self._require_open()
        return self._group.apply(function, args)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of each env, from a list or tuple of N values or from one for all."""
        self._require_open()
        if not isinstance(values, list | tuple):
            values = [values] * self.num_envs
        if len(values) != self.num_envs:
            raise ValueError(f"{name}: expected {self.num_envs} values, got {len(values)}.")
        self._group.set_attr(name, values)

    def render(self) -> tuple[Any, ...]:
        return self.call("render")

    def close_extras(self, **kwargs: Any) -> None:
        self._obs = None
        self._group.close()

    def _batched(self, infos: dict[int, Info]) -> Info:
        return batch_infos([infos.get(row, {}) for row in range(self.num_envs)]) if any(infos.values()) else {}

    def _env_seeds(self, seed: Any) -> Sequence[int | None]:
        if seed is None:
            return [None] * self.num_envs
        if np.ndim(seed) == 0:
            first = first_env_seed(seed)
            seed_action_spaces(self, first + self._ranks.start)
            return [first + rank for rank in self._ranks]
        if len(seed) != self.num_envs:
            raise ValueError(f"seed: expected one seed or {self.num_envs}, got {len(seed)}.")
        return [None if one is None else int(one) for one in seed]

    def _checked_mask(self, given: Any) -> Array:
        mask = np.asarray(given)
        if mask.dtype != bool or mask.shape != (self.num_envs,):
            raise ValueError(f"reset_mask: expected {self.num_envs} bools, got {given!r:.80}.")
        if self._obs is None:
            raise gym.error.ResetNeeded("The first reset must cover every env.")
        return mask

    def _require_open(self) -> None:
        if self.closed:
            raise gym.error.ClosedEnvironmentError("These envs are closed.")


def seed_action_spaces(envs: VectorEnv[Any, Any, Any], env_seed: int) -> None:
    """Make random actions repeatable, and unrelated to the envs' own randomness."""
    envs.single_action_space.seed(derive_seed(env_seed, 1))
    envs.action_space.seed(derive_seed(env_seed, 2))
