"""Finds envs and wrappers by name, and says what to do when one is missing."""

import importlib.util
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from relive.core.errors import InputError, IsAGameError, suggest
from relive.core.imports import how_to_install, import_module, import_object
from relive.envs.making.registration import COMPILED_GAMES, register_retro_games

ATARI_IDS = re.compile(r"(^|:)ALE/|NoFrameskip-v\d$", re.IGNORECASE)
_CONSOLES = "32x|Arcade|Atari2600|GameBoy|GameGear|GbAdvance|GbColor|Genesis|N64|Nes|PCEngine|Saturn|SCD|Sms|Snes"
_SUITES = {
    "ale_py": ATARI_IDS,
    "minatar": re.compile(r"^MinAtar/", re.IGNORECASE),
    "gymnasium_robotics": re.compile(r"^(Fetch|Hand|Adroit|Franka|PointMaze_|AntMaze_)", re.IGNORECASE),
    "minigrid": re.compile(r"^(MiniGrid|BabyAI)-", re.IGNORECASE),
    "miniworld": re.compile(r"^MiniWorld-", re.IGNORECASE),
    "popgym": re.compile(r"^popgym-", re.IGNORECASE),
    "stable_retro": re.compile(rf"-({_CONSOLES})(-v\d+)?$", re.IGNORECASE),
    "shimmy": re.compile(r"^(dm_control|bsuite)/", re.IGNORECASE),
}
"""Packages whose envs are registered only once they are imported, and what their ids look like."""
_EXTRAS = {
    "ale_py": "atari",
    "Box2D": "box2d",
    "gymnasium_robotics": "robotics",
    "minatar": "minatar",
    "mujoco": "mujoco",
    "pyspiel": "openspiel",
    "stable_retro": "retro",
}
_PACKAGES = {"cv2": "opencv-python-headless", "mpe2": "mpe2", "jax": '"gymnasium[jax]"'}
_PACKAGES |= {suite: suite for suite in _SUITES if suite not in _EXTRAS}
ADD_A_LEAGUE = "To train on it by self-play, add `league: {}` to the config, or pass --set league={}."


def find_env(env_id: str) -> EnvSpec | Callable[..., Any]:
    """Return the spec of a registered id, or the class or factory that `module:Name` refers to."""
    module_name, _, name = env_id.rpartition(":")
    module = import_module(module_name, env_id) if module_name else None
    if name not in gym.registry and callable(getattr(module, name, None)):
        return getattr(module, name)
    spec = _registered(name)
    if spec is None:
        _register_suite(name)
        spec = _registered(name)
    if spec is None:
        from relive.envs.making.game_ids import is_game

        if is_game(name):
            raise IsAGameError(f"{name} is a game of several players. {ADD_A_LEAGUE}")
        classes = (key for key, value in vars(module).items() if _is_env_class(value)) if module else ()
        raise InputError(f"Unknown environment {name!r}. {suggest(name, [*gym.registry, *COMPILED_GAMES, *classes])}")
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
        if missing in _EXTRAS:
            raise InputError(f"{name} needs {missing}. {how_to_install(_EXTRAS[missing])}") from error
        if missing in _PACKAGES:
            raise InputError(f"{name} needs {missing}. Install it with: pip install {_PACKAGES[missing]}") from error
        raise InputError(f"{name} needs something that is not installed: {error}") from error


def _register_suite(name: str) -> None:
    # Atari's old ids, such as Pong-v4, look like any other.
    fallback = "ale_py" if importlib.util.find_spec("ale_py") else None
    if package := next((package for package, ids in _SUITES.items() if ids.search(name)), fallback):
        with explain_missing_packages(name):
            importlib.import_module(package)
            if package == "minatar" and not any(known.startswith("MinAtar/") for known in gym.registry):
                importlib.import_module("minatar.gym").register_envs()
            elif package == "stable_retro":
                register_retro_games()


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
