"""Steps several envs in turn. Both the main process and each worker hold one such group."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeVar

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Nested
from relive.core.seeding import derive_seed, first_env_seed
from relive.envs.making.factory import EnvFactory
from relive.envs.making.global_generators import PrivateGenerators
from relive.envs.vector.infos import Info, InfoKeys, only_keys, snapshot, wanted_infos
from relive.spaces.batches import layout_of

T = TypeVar("T")

_WELL_KNOWN_PACKAGES = ("gymnasium.envs.", "relive.envs.", "ale_py.")
# The purpose, for `derive_seed`, of what a constructor draws.
_CONSTRUCTION = 6


class CopyError(InputError):
    """One copy of an env started, but another did not."""

    @classmethod
    def of(cls, error: BaseException) -> "CopyError":
        """Keep the last line, which in a worker's traceback is the error itself."""
        return cls(f"{type(error).__name__}: {error}".strip().splitlines()[-1][:200])


class Description(NamedTuple):
    """What a vector env shows of each of its envs."""

    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    metadata: dict[str, Any]
    render_mode: str | None

    def require_same_spaces(self, other: "Description") -> None:
        for kind, ours, theirs in (
            ("observation", self.observation_space, other.observation_space),
            ("action", self.action_space, other.action_space),
        ):
            if ours != theirs:
                raise InputError(f"All envs need one {kind} space, but there are {ours} and {theirs}.")


class Stepped(NamedTuple):
    """One step of N envs. Where an episode ended, `obs` [N, ...] and `infos` are those of the reset."""

    obs: Nested
    next_obs: Nested
    """What the steps led to, before any reset, [N, ...]. It is `obs` itself if no episode ended."""
    rewards: list[float]
    infos: dict[int, Info]
    """By row, those that are not empty."""
    endings: dict[int, tuple[bool, bool, Info]]
    """By row, whether an episode that ended was terminated and truncated, and its last info."""


class EnvGroup:
    """The envs of some ranks. Every array it returns is new."""

    def __init__(self, factory: EnvFactory, ranks: Sequence[int], seed: int | None = None) -> None:
        """`seed` is a run's seed, for what the constructors draw from `random` and `np.random`."""
        self._envs: list[gym.Env[Any, Any]] = []
        self._generators = None if is_well_known(factory) else PrivateGenerators()
        try:
            for rank in ranks:
                self._add(factory, rank, seed)
            if len({id(env.unwrapped) for env in self._envs}) < len(self._envs):
                raise InputError(f"{factory.name} returned the same env twice; it must make a new one each time.")
            self.description = _describe(self._envs[0])
            for env in self._envs[1:]:
                self.description.require_same_spaces(_describe(env))
            self._observations = layout_of(self.description.observation_space, "observation")
            # An array of this shape and dtype needs no other check. Both are None for a dict or tuple.
            self._plain_observation = self.description.observation_space.shape, self.description.observation_space.dtype
            self._actions = layout_of(self.description.action_space, "action")
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Mapping[int, int | None], options: Info | None) -> tuple[Nested, list[Info]]:
        """Reset the rows that `seeds` names. The others are zero in the result [N, ...]."""
        batch = self._observations.zeros(len(self._envs))
        infos: list[Info] = [{} for _ in self._envs]
        for row, seed in seeds.items():
            env = self._envs[row]
            if seed is not None:
                env.action_space.seed(derive_seed(seed, 0))
                if self._generators is not None:
                    self._generators.seed(row, seed)
            obs, infos[row] = self._run(row, env.reset, seed=seed, options=options)
            self._observations.write(batch, row, obs)
        return batch, infos

    def step(self, actions: Nested, keys: InfoKeys) -> Stepped:
        """Take checked actions [N, ...], and reset the envs whose episode ends. The infos hold only `keys`."""
        generators = self._generators
        if generators is None or not generators.are_needed:
            return self._step(self._envs, actions, keys)
        with generators.in_use():
            stepped = self._step([_Seeded(env, row, generators) for row, env in enumerate(self._envs)], actions, keys)
        generators.count_step()
        return stepped

    def _step(self, envs: Sequence["gym.Env[Any, Any] | _Seeded"], actions: Nested, keys: InfoKeys) -> Stepped:
        write = self._observations.write
        shape, dtype = self._plain_observation
        ndarray = np.ndarray  # Looking it up for each row is slow.
        obs = next_obs = self._observations.zeros(len(envs))
        rewards, infos, endings = [], {}, {}
        for row, action in enumerate(self._actions.rows(actions)):
            value, reward, terminated, truncated, info = envs[row].step(action)
            if type(value) is ndarray and value.dtype is dtype and value.shape == shape:
                next_obs[row] = value
            else:
                write(next_obs, row, value)
            rewards.append(reward if type(reward) is float else _scalar(reward))
            if terminated or truncated:
                # Copied, since the reset may write into the very arrays that the step returned.
                endings[row] = bool(terminated), bool(truncated), snapshot(only_keys(info, keys)) if info else {}
            elif info:
                infos[row] = info
        if endings:
            obs = nested.copy(next_obs)
            for row in endings:
                value, info = envs[row].reset()
                write(obs, row, value)
                if info:
                    infos[row] = info
        return Stepped(obs, next_obs, rewards, wanted_infos(infos, keys) if infos else infos, endings)

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """Return an attribute of each env, after calling it if it is a method."""
        found = [env.get_wrapper_attr(name) for env in self._envs]
        return [self._run(row, value, *args, **kwargs) if callable(value) else value for row, value in enumerate(found)]

    def apply(self, function: Callable[..., T], args: Sequence[Any]) -> T:
        """Return `function(env, *args)` for the first env."""
        return function(self._envs[0], *args)

    def set_attr(self, name: str, values: Sequence[Any]) -> None:
        for env, value in zip(self._envs, values, strict=True):
            env.set_wrapper_attr(name, value)

    def close(self) -> None:
        """Close every env, even if closing one of them fails."""
        with ExitStack() as stack:
            while self._envs:
                stack.callback(self._envs.pop().close)

    def _add(self, factory: EnvFactory, rank: int, seed: int | None) -> None:
        # Apart from the envs' own, since drawing a level once is no reason to swap generators at every step.
        generators = PrivateGenerators()
        try:
            if seed is None or self._generators is None:
                self._envs.append(factory(rank))
            else:
                generators.seed(0, derive_seed(first_env_seed(seed) + rank, _CONSTRUCTION))
                with generators.in_use():
                    self._envs.append(generators.run(0, factory, rank))
        except Exception as error:
            if self._envs and not isinstance(error, InputError):
                raise CopyError.of(error) from error
            raise

    def _run(self, row: int, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        if self._generators is None or not self._generators.are_needed:
            return function(*args, **kwargs)
        with self._generators.in_use():
            return self._generators.run(row, function, *args, **kwargs)


class _Seeded(NamedTuple):
    """An env that runs with its own states of the global generators."""

    env: gym.Env[Any, Any]
    row: int
    generators: PrivateGenerators

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        return self.generators.run(self.row, self.env.step, action)

    def reset(self) -> tuple[Any, Info]:
        return self.generators.run(self.row, self.env.reset)


def is_well_known(factory: EnvFactory) -> bool:
    """Whether all of the env's code is from packages whose envs keep no global state, and so need no watching."""
    spec = factory.source
    return (
        isinstance(spec, EnvSpec)
        and str(spec.entry_point).startswith(_WELL_KNOWN_PACKAGES)
        and not spec.additional_wrappers
        and not any(":" in wrapper.name for wrapper in factory.wrappers)
    )


def _describe(env: gym.Env[Any, Any]) -> Description:
    return Description(env.observation_space, env.action_space, dict(env.metadata), env.render_mode)


def _scalar(reward: Any) -> float:
    """Accept NumPy scalars, and the arrays of one element that many envs return."""
    try:
        return float(reward if isinstance(reward, float) or not hasattr(reward, "item") else reward.item())
    except (TypeError, ValueError):
        raise InputError(f"reward: expected one number, the env gave {reward!r:.80}.") from None
