"""Finds a PettingZoo game by name."""

import importlib
import re
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pettingzoo
from gymnasium.envs.registration import load_env_creator

from relive.core.errors import InputError, suggest
from relive.core.imports import import_module, import_object
from relive.envs.lookup import explain_missing_packages


def find_game(name: str) -> Callable[..., Any]:
    """Take one of PettingZoo's own, such as `connect_four_v3`, a registered id, or `module:Name`.

    `Name` is a class or a factory, or an id that importing the module registers.
    """
    module_name, _, game_id = name.rpartition(":")
    module = import_module(module_name, name) if module_name else None
    spec = _registered(game_id)
    if module is not None and (spec is None or hasattr(module, game_id)):
        return import_object(name)
    if spec is not None and not str(spec.entry_point).startswith("pettingzoo."):
        return _creator(spec)
    files = Path(pettingzoo.__file__).parent.glob("*/*_v[0-9]*.py")
    families = {file.stem: file.parent.name for file in files if file.parent.name != "test"}
    short = re.split(r"[./]", _folded(game_id if spec is None else spec.id))[-1]
    if short in families and not (spec and (spec.kwargs or spec.max_cycles)):
        with warnings.catch_warnings(), explain_missing_packages(name):
            warnings.simplefilter("ignore", DeprecationWarning)
            module = importlib.import_module(f"pettingzoo.{families[short]}.{short}")
        # The classic games' wrappers only catch illegal moves, which masks rule out, and they double the cost.
        return module.raw_env if families[short] == "classic" else getattr(module, "parallel_env", module.env)
    if spec is None:
        known = [*families, *(spec.id for spec in _specs())]
        raise InputError(f"Unknown game {name!r}. {suggest(short, known)} Name your own as module:Name.")
    return _creator(spec)


def _specs() -> list[Any]:
    """List the registered games, parallel ones first. Older versions of PettingZoo have no registry."""
    registries = (getattr(pettingzoo, name, {}) for name in ("parallel_registry", "aec_registry"))
    return [spec for registry in registries for spec in registry.values()]


def _registered(game_id: str) -> Any:
    """Accept any letter case, and a missing version as the newest."""
    wanted = _folded(game_id)
    matches = [spec for spec in _specs() if wanted in (_folded(spec.id), re.sub(r"_v\d+$", "", _folded(spec.id)))]
    return max(matches, key=lambda spec: spec.version or 0, default=None)


def _folded(game_id: str) -> str:
    return re.sub(r"-v(?=\d+$)", "_v", game_id.lower())


def _creator(spec: Any) -> Callable[..., Any]:
    """Unlike `pettingzoo.make`, the result shows which arguments the game takes."""
    with explain_missing_packages(spec.id):
        create = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    limit = {} if spec.max_cycles in (None, -1) else {"max_cycles": spec.max_cycles}
    return partial(create, **limit | spec.kwargs)
