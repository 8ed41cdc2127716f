"""From an id, a factory or a config to a running vector env."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, get_args

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv
from pydantic import ValidationError

from relive.core.arguments import require_count
from relive.core.errors import InputError, suggest
from relive.core.imports import import_module
from relive.core.seeding import first_env_seed
from relive.envs.compiled.vector import CompiledVectorEnv, runs_as_batch
from relive.envs.config import EnvConfig, Mode, WrapperConfig
from relive.envs.godot.settings import is_godot
from relive.envs.making.factory import EnvFactory
from relive.envs.making.lookup import find_env, find_wrapper
from relive.envs.vector.native import create_native
from relive.envs.workers.placement import open_envs

_MODES = get_args(get_args(Mode)[0])


def create_env(
    env: str | Callable[..., gym.Env[Any, Any]] | EnvConfig | Mapping[str, Any],
    num_envs: int = 1,
    *,
    mode: str = "auto",
    seed: int | None = None,
    first_rank: int = 0,
    imports: Iterable[str] = (),
    config: EnvConfig | None = None,
) -> VectorEnv[Any, Any, Any]:
    """Return a vector env with same-step autoreset; `metadata["relive_mode"]` says where it runs.

    `env` is an id, a factory (given `rank` if it takes one), or a config. With an id or a factory,
    `config` supplies the other settings. A `mode` other than "auto" overrides the config's.
    The envs have the ranks from `first_rank` on, and `seed` applies as they are built and at their first reset.
    `imports` are modules or .py files to load first, here and in workers.
    For the id "godot", `num_envs` counts games, and the result has a row for each of their agents.
    """
    settings = _settings(env, config)
    mode = _checked_mode(mode)
    mode = settings.mode if mode == "auto" else mode
    require_count("num_envs", num_envs, 1)
    require_count("first_rank", first_rank, 0)
    if seed is not None:
        first_env_seed(seed)  # Refuses a bad one before any env starts.
    if is_godot(settings.id if isinstance(env, EnvConfig | Mapping) else env):
        from relive.envs.godot.opening import open_godot  # It brings Numba, whose import is slow.

        return open_godot(settings, num_envs, seed)
    factory = make_factory(env, settings, [imports] if isinstance(imports, str) else list(imports))
    ranks = range(first_rank, first_rank + num_envs)
    wants_workers = settings.isolate is True or (mode == "auto" and settings.step_timeout is not None)
    if mode in ("auto", "native") and not wants_workers and runs_as_batch(factory):
        return CompiledVectorEnv(factory, ranks, seed)
    if mode == "native":
        if settings.isolate is True:
            raise InputError("env.isolate: mode 'native' has no single envs to put in processes. Use mode 'auto'.")
        return create_native(factory, ranks, seed)
    envs = open_envs(factory, ranks, settings.model_copy(update={"mode": mode}), seed)
    envs.spec = factory.source if isinstance(factory.source, EnvSpec) else None
    return envs


def _settings(env: Any, config: EnvConfig | None) -> EnvConfig:
    if not isinstance(env, EnvConfig | Mapping):
        return config or EnvConfig()
    if config is not None:
        raise InputError("`config` goes with an id or a factory, but `env` is a config already.")
    try:
        return EnvConfig.model_validate(env if isinstance(env, EnvConfig) else dict(env))
    except ValidationError as error:
        problem = error.errors()[0]
        path = ".".join(map(str, ("env", *problem["loc"])))
        if problem["type"] == "extra_forbidden":
            section = EnvConfig if len(problem["loc"]) == 1 else WrapperConfig
            advice = suggest(str(problem["loc"][-1]), section.model_fields)
            raise InputError(f"Unknown key {path}. {advice}") from None
        raise InputError(f"{path}: {problem['msg']}, got {problem['input']!r}.") from None


def make_factory(env: Any, config: EnvConfig, imports: Iterable[str] = ()) -> EnvFactory:
    """Return the recipe for single envs. `env` is an id, a factory, or `config` itself."""
    imports = list(imports)
    for name in imports:
        import_module(name)
    for wrapper in config.wrappers:
        find_wrapper(wrapper.name)
    source = config.id if isinstance(env, EnvConfig | Mapping) else env
    if source is None:
        raise InputError("env.id is not set. Name an environment, such as CartPole-v1.")
    if isinstance(source, str):
        if module_name := source.rpartition(":")[0]:
            imports.append(module_name)
        source = find_env(source)
    elif not callable(source):
        hint = " Pass a function that makes one." if isinstance(source, gym.Env) else ""
        raise InputError(f"env: expected an id, a factory or a config, got a {type(source).__name__}.{hint}")
    return EnvFactory(source, config.kwargs, config.wrappers, imports)


def _checked_mode(mode: Any) -> str:
    if str(mode).lower() not in _MODES:
        raise InputError(f"Unknown env mode {mode!r}. {suggest(str(mode), _MODES)}")
    return str(mode).lower()
