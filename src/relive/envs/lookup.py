"""Finds envs and wrappers by name, and says what to do when one is missing."""

import importlib.util
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from relive.core.errors import InputError, suggest
from relive.core.imports import import_module, import_object

_ATARI_ID = re.compile(r"^ALE/|NoFrameskip-v\d$", re.IGNORECASE)
_PACKAGES = {
    "ale_py": "ale-py",
    "Box2D": 'swig "gymnasium[box2d]"',
    "cv2": "opencv-python-headless",
    "jax": '"gymnasium[jax]"',
    "mujoco": '"gymnasium[mujoco]"',
    "pygame": '"gymnasium[classic-control]"',
}


def find_env(env_id: str) -> EnvSpec | Callable[..., Any]:
    """Return the spec of a registered id, or the class or factory that `module:Name` refers to."""
    module_name, _, name = env_id.rpartition(":")
    module = import_module(module_name) if module_name else None
    if name not in gym.registry and callable(getattr(module, name, None)):
        return getattr(module, name)
    spec = _registered(name)
    if spec is None and importlib.util.find_spec("ale_py"):
        import_module("ale_py")  # Registers the Atari games.
        spec = _registered(name)
    elif spec is None and _ATARI_ID.search(name):
        raise InputError(f"{name} needs ale-py. Install it with: pip install ale-py")
    if spec is None:
        classes = (key for key, value in vars(module).items() if _is_env_class(value)) if module else ()
        raise InputError(f"Unknown environment {name!r}. {suggest(name, [*gym.registry, *classes])}")
    return spec


def find_wrapper(name: str) -> Callable[..., Any]:
    """Return a class of `gymnasium.wrappers`, or what `module:Name` refers to."""
    if ":" in name:
        wrapper: Callable[..., Any] = import_object(name)
        if not callable(wrapper):
            raise InputError(f"The wrapper {name!r} is a {type(wrapper).__name__}, not a class or function.")
        return wrapper
    known = {known.casefold(): known for known in gym.wrappers.__all__ if known[0].isupper()}
    if name.casefold() not in known:
        raise InputError(f"Unknown wrapper {name!r}. {suggest(name, known.values())}")
    wrapper = getattr(gym.wrappers, known[name.casefold()])
    return wrapper


@contextmanager
def explain_missing_packages(name: str) -> Iterator[None]:
    """Turn a failed import inside the block into an `InputError` that says what to install."""
    try:
        yield
    except (ImportError, gym.error.DependencyNotInstalled) as error:
        cause = error if isinstance(error, ImportError) else error.__cause__
        missing = (getattr(cause, "name", None) or "").partition(".")[0]
        if missing in _PACKAGES:
            advice = f"Install it with: pip install {_PACKAGES[missing]}"
            raise InputError(f"{name} needs {missing}. {advice}") from error
        raise InputError(f"{name} needs something that is not installed: {error}") from error


def _registered(name: str) -> EnvSpec | None:
    """Accept any letter case, and a missing version as the newest."""
    if name in gym.registry:
        return gym.registry[name]
    matches = [
        spec
        for spec in gym.registry.values()
        if name.casefold() in (spec.id.casefold(), spec.id.casefold().removesuffix(f"-v{spec.version}"))
    ]
    return max(matches, key=lambda spec: spec.version or 0, default=None)


def _is_env_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, gym.Env)
