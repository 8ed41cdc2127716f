"""Makes an env as people write them into one that follows Gymnasium's current API."""

from collections.abc import Iterator, Mapping
from typing import Any, SupportsFloat, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from relive.core.arguments import accepts, parameters_of
from relive.core.errors import InputError, IsAGameError
from relive.core.nested import Nested
from relive.envs.making.lookup import ADD_A_LEAGUE
from relive.envs.vector.infos import Info
from relive.spaces.leaves import leaf_spaces

Env: TypeAlias = gym.Env[Any, Any]
StepResult: TypeAlias = tuple[Nested, SupportsFloat, bool, bool, Info]

_SPACES = ("observation_space", "action_space")
_STEP_LINE = "End it with: return obs, reward, terminated, truncated, info"


def as_gymnasium(env: Any, name: str) -> Env:
    """Return what a constructor or wrapper called `name` made as a `gymnasium.Env` with Gymnasium's spaces."""
    if isinstance(env, gym.vector.VectorEnv):
        env.close()
        raise InputError(f"{name} returned a vector env. Return one env, or give it to VectorSource as it is.")
    has_players = callable(getattr(env, "action_space", None)) and hasattr(env, "unwrapped")
    has_players |= any(cls.__module__.startswith("pettingzoo.") for cls in type(env).__mro__)  # Spaces may be plain.
    if (has_players and not isinstance(env, gym.Env)) or hasattr(getattr(env, "unwrapped", env), "as_pettingzoo"):
        raise IsAGameError(f"{name} is a game of several players. {ADD_A_LEAGUE}")
    if not all(callable(getattr(env, method, None)) for method in ("reset", "step")):
        raise InputError(f"{name} returned a {type(env).__name__}, not a gymnasium.Env.")
    result: Env = env if isinstance(env, gym.Env) else _DuckTyped(env)
    for attribute in _SPACES:
        space = getattr(env, attribute, None)
        if result is not env or not isinstance(space, spaces.Space):
            setattr(result, attribute, _gymnasium_space(space, name, attribute))
    return result


def with_current_api(env: Env) -> Env:
    """Put a `CurrentApi` around each of the user's layers whose caller expects the current API.

    A wrapper of the user's own keeps the env that it was given, since it may rely on the old API or on attributes.
    """
    for layer in list(layers(env)):
        if not isinstance(layer, gym.Wrapper) or isinstance(layer, CurrentApi) or _is_known(layer.env):
            continue
        if _is_gymnasiums(type(layer)) or (_has_known_methods(layer) and not _reset_takes(layer.env, "seed")):
            layer.env = CurrentApi(layer.env)
    return env if _is_known(env) else CurrentApi(env)


def layers(env: Env) -> Iterator[Env]:
    """Yield an env's wrappers from the outside in, and then the env itself."""
    yield env
    while isinstance(env, gym.Wrapper):
        env = env.env
        yield env


class UnlistedWrapper(gym.Wrapper[Any, Any, Any, Any]):
    """A wrapper that relive adds. It is no part of the env's spec, and takes none of its attributes."""

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        return self.env.spec

    def set_wrapper_attr(self, name: str, value: Any, **options: bool) -> Any:
        return self.env.set_wrapper_attr(name, value, **options)


class CurrentApi(UnlistedWrapper):
    """Converts what `reset` and `step` take and return. If the first step needs nothing, it drops out of `step`."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._name = type(env.original if isinstance(env, _DuckTyped) else env).__name__
        self._takes_seed = _reset_takes(env, "seed")
        self._takes_options = _reset_takes(env, "options")
        parameters = parameters_of(env.reset).values()
        required = (parameter.name for parameter in parameters if parameter.default is parameter.empty)
        self._required_by_reset = {name: None for name in required if name in ("seed", "options")}
        self._is_first_step = True

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Nested, Info]:
        arguments: Info = dict(self._required_by_reset)
        if seed is not None and self._takes_seed:
            arguments["seed"] = seed
        elif seed is not None:
            gym.Env.reset(self.env.unwrapped, seed=seed)  # Seeds `np_random`.
            if callable(set_seed := getattr(self.env.unwrapped, "seed", None)):
                set_seed(seed % 2**32)  # The most that NumPy's RandomState takes.
        if options is not None and self._takes_options:
            arguments["options"] = options
        elif options:
            raise InputError(f"{self._name}.reset takes no options. Write: def reset(self, seed=None, options=None)")
        result = self.env.reset(**arguments)
        obs, info = result if self._has_info(result) else (result, None)
        if obs is None:
            raise InputError(f"{self._name}.reset returned no observation. End it with: return obs, info")
        return _as_arrays(obs, self.observation_space), self._as_info(info)

    def step(self, action: Nested) -> StepResult:
        given: Any = self.env.step(action)
        if not isinstance(given, tuple | list) or len(given) not in (4, 5):
            what = f"{len(given)} values" if isinstance(given, tuple | list) else f"{given!r:.40}"
            raise InputError(f"{self._name}.step returned {what}. {_STEP_LINE}")
        obs = _as_arrays(given[0], self.observation_space)
        reward = self._one_value(given[1], "reward")
        terminated = bool(self._one_value(given[2], "terminated"))
        if len(given) == 5:
            truncated = bool(self._one_value(given[3], "truncated"))
            info = self._as_info(given[4])
        else:
            info = self._as_info(given[3])
            truncated = terminated and bool(info.get("TimeLimit.truncated"))
            terminated = terminated and not truncated
        if self._is_first_step:
            self._is_first_step = False
            is_current = len(given) == 5 and obs is given[0] and reward is given[1] and info is given[4]
            if is_current and np.ndim(given[2]) == np.ndim(given[3]) == 0:
                vars(self).setdefault("step", self.env.step)
        return obs, reward, terminated, truncated, info

    def _has_info(self, result: object) -> bool:
        """Tell `obs, info` from an observation that is itself a pair."""
        if not (isinstance(result, tuple | list) and len(result) == 2):
            return False
        space = self.observation_space
        if isinstance(space, spaces.Tuple) and len(space) == 2 and isinstance(space[1], spaces.Dict):
            return not (isinstance(result[1], Mapping) and result[1].keys() == space[1].keys())
        return result[1] is None or isinstance(result[1], Mapping) or _is_empty(result[1])

    def _as_info(self, info: object) -> Info:
        if isinstance(info, Mapping):
            return info if isinstance(info, dict) else dict(info)
        if info is None or _is_empty(info):
            return {}
        raise InputError(f"{self._name} returned {info!r:.40} as its info. Return a dict there, such as {{}}.")

    def _one_value(self, value: Any, what: str) -> Any:
        if isinstance(value, float | int | np.number | np.bool_):
            return value
        array = np.asarray(value)
        if array.size != 1 or array.dtype.kind not in "biuf":
            raise InputError(f"{what}: expected one number, but {self._name}.step gave {value!r:.80}. {_STEP_LINE}")
        return array.item()


class WithoutKeys(UnlistedWrapper):
    """Shows only the part of a dict observation that `space` has."""

    def __init__(self, env: Env, space: spaces.Dict) -> None:
        super().__init__(env)
        self.observation_space = space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Nested, Info]:
        obs, info = self.env.reset(seed=seed, options=options)
        return _selected(obs, self.observation_space), info

    def step(self, action: Nested) -> StepResult:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return _selected(obs, self.observation_space), reward, terminated, truncated, info


def without_shapeless_keys(env: Env, notes: list[str]) -> Env:
    """Leave out the keys of a dict observation that no array can hold, such as `Text`, and add to `notes`."""
    left_out: list[str] = []

    def with_shapes(space: spaces.Dict, name: str) -> spaces.Dict:
        kept: list[tuple[str, spaces.Space[Any]]] = []
        for key, part in space.items():
            if isinstance(part, spaces.Dict):
                if inner := with_shapes(part, f"{name}[{key!r}]"):
                    kept.append((key, inner))
            elif all(leaf.shape is not None and leaf.dtype is not None for _, leaf in leaf_spaces(part)):
                kept.append((key, part))
            else:
                left_out.append(f"{name}[{key!r}] ({type(part).__name__})")
        return spaces.Dict(kept)

    if not isinstance(env.observation_space, spaces.Dict):
        return env
    space = with_shapes(env.observation_space, "observation")
    if not (left_out and space):
        return env
    notes.append(
        f"Left out for having no fixed shape: {', '.join(left_out)}. "
        "If the task depends on it, add a wrapper that turns it into an array."
    )
    return WithoutKeys(env, space)


class _DuckTyped(gym.Env[Any, Any]):
    """Stands in for an object that has an env's methods but another base class, such as the old `gym.Env`."""

    def __init__(self, original: Any) -> None:
        self.original = original
        self.metadata = {"render_modes": [], **(getattr(original, "metadata", None) or {})}
        self.render_mode = getattr(original, "render_mode", None)
        for method in ("reset", "step", "render", "close"):
            if hasattr(original, method):
                setattr(self, method, getattr(original, method))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("original", "env"):
            raise AttributeError(name)
        return getattr(self.original, name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        is_set = force or hasattr(self.original, name)
        if is_set:
            setattr(self.original, name, value)
        return is_set


def _reset_takes(env: Any, keyword: str) -> bool:
    """A wrapper's `reset(**kwargs)` takes what the env beneath it takes."""
    if keyword in parameters_of(env.reset):
        return True
    inner = getattr(env.original if isinstance(env, _DuckTyped) else env, "env", None)
    return accepts(env.reset, keyword) and (not hasattr(inner, "reset") or _reset_takes(inner, keyword))


def _gymnasium_space(space: Any, name: str, attribute: str) -> spaces.Space[Any]:
    """Rebuild a space of the old `gym` package, or a dict or tuple of spaces."""
    if isinstance(space, spaces.Space):
        return space
    kinds = {cls.__name__ for cls in type(space).__mro__}
    if "Box" in kinds:
        return spaces.Box(space.low, space.high, space.shape, space.dtype)
    if "Discrete" in kinds:
        return spaces.Discrete(space.n, start=getattr(space, "start", 0))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(space.nvec)
    if "MultiBinary" in kinds:
        return spaces.MultiBinary(space.n)
    parts = getattr(space, "spaces", space)
    if kinds & {"Dict", "dict"}:
        return spaces.Dict([(key, _gymnasium_space(part, name, attribute)) for key, part in parts.items()])
    if kinds & {"Tuple", "tuple"}:
        return spaces.Tuple([_gymnasium_space(part, name, attribute) for part in parts])
    example = "Discrete(2)" if attribute == "action_space" else "Box(-1, 1, (4,))"
    raise InputError(
        f"The {attribute} of {name} is {space!r:.40}, which is no space. "
        f"Set it in __init__, as in: self.{attribute} = gymnasium.spaces.{example}"
    )


def _as_arrays(obs: Nested, space: spaces.Space[Any]) -> Nested:
    """Return the very same observation, unless wrappers would trip over it: a list, or 3 for [3] and the reverse."""
    if isinstance(space, spaces.Dict):
        if not isinstance(obs, Mapping):
            return obs
        parts = {key: _as_arrays(part, space[key]) if key in space.spaces else part for key, part in obs.items()}
        return obs if all(parts[key] is obs[key] for key in obs) else parts
    if space.shape is None or (isinstance(obs, np.ndarray | np.generic) and obs.shape == space.shape):
        return obs
    if space.shape == () and isinstance(obs, int | float):
        return obs
    try:
        array = np.asarray(obs)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise InputError(f"observation: expected numbers of the shape {space.shape}, the env gave {obs!r:.80}.")
    # Any other difference in shape is refused where the observation is written into its batch.
    return array.reshape(space.shape)[()] if array.size == np.prod(space.shape) == 1 else array


def _selected(obs: Nested, space: spaces.Space[Any]) -> Nested:
    if not (isinstance(space, spaces.Dict) and isinstance(obs, Mapping)):
        return obs
    return {key: _selected(obs[key], part) for key, part in space.items() if key in obs}


def _is_empty(value: object) -> bool:
    return isinstance(value, list | tuple | str) and not value


def _is_gymnasiums(code: object) -> bool:
    return str(getattr(code, "__module__", "")).startswith(("gymnasium.", "relive.envs."))


def _has_known_methods(env: Env) -> bool:
    return _is_gymnasiums(env.reset) and _is_gymnasiums(env.step)


def _is_known(env: Env) -> bool:
    """Say whether a layer is sure to follow the current API."""
    if isinstance(env, gym.Wrapper) and type(env).step is gym.Wrapper.step and not _is_gymnasiums(type(env)):
        return _has_known_methods(env) and _is_known(env.env)
    return _has_known_methods(env) and not isinstance(env, _DuckTyped)
