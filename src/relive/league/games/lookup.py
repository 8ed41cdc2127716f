"""Finds a PettingZoo game by name."""

import importlib
import warnings
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from gymnasium.envs.registration import load_env_creator, registry

from relive.core.errors import InputError, suggest
from relive.core.imports import import_module, import_object
from relive.envs.making.game_ids import (
    OPENSPIEL_PREFIX,
    bundled_games,
    particle_game,
    registered_game,
    registered_games,
    short_name,
)
from relive.envs.making.lookup import explain_missing_packages
from relive.envs.making.registration import compiled_game


def find_game(name: str) -> Callable[..., Any]:
    """Take one of PettingZoo's own, such as `connect_four_v3`, a registered id, `openspiel/NAME`, or `module:Name`.

    `Name` is a class, a factory, a module that has one, or an id that importing the module registers.
    """
    if prefix := OPENSPIEL_PREFIX.match(name):
        with explain_missing_packages(name):
            from relive.league.games.openspiel import OpenSpielGame
        return partial(OpenSpielGame, name[prefix.end() :])
    if entry_point := compiled_game(name):
        return load_env_creator(entry_point)
    module_name, _, game_id = name.rpartition(":")
    module = import_module(module_name, name) if module_name else None
    spec = registered_game(game_id)
    if spec is None and short_name(game_id) not in bundled_games() and (particles := particle_game(name)):
        with explain_missing_packages(name):
            return _game_in(importlib.import_module(particles))
    if module is not None and (spec is None or hasattr(module, game_id)):
        found = import_object(name)
        return _game_in(found) if isinstance(found, ModuleType) else found
    if spec is not None and not str(spec.entry_point).startswith("pettingzoo."):
        return _creator(spec)
    families = bundled_games()
    short = short_name(game_id if spec is None else spec.id)
    if short in families and not (spec and (spec.kwargs or spec.max_cycles)):
        with warnings.catch_warnings(), explain_missing_packages(name):
            warnings.simplefilter("ignore", DeprecationWarning)
            module = importlib.import_module(f"pettingzoo.{families[short]}.{short}")
        # The classic games' wrappers only catch illegal moves, which masks rule out, and they double the cost.
        return module.raw_env if families[short] == "classic" else _game_in(module)
    if spec is None and name in registry:
        advice = "A league, and the alphazero agent, need a game of several players. Leave them out."
        raise InputError(f"{name} is a Gymnasium env. {advice}")
    if spec is None:
        known = [*families, *(spec.id for spec in registered_games())]
        raise InputError(f"Unknown game {name!r}. {suggest(short, known)} Name your own as module:Name.")
    return _creator(spec)


def _game_in(module: ModuleType) -> Callable[..., Any]:
    """Return the factory of a module that is laid out as PettingZoo's own games are."""
    for name in ("parallel_env", "env"):
        if callable(make := getattr(module, name, None)):
            return make
    raise InputError(f"{module.__name__} is a module with no `parallel_env` or `env`. Name a class as module:Name.")


def _creator(spec: Any) -> Callable[..., Any]:
    """Unlike `pettingzoo.make`, the result shows which arguments the game takes."""
    with explain_missing_packages(spec.id):
        create = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    limit = {} if spec.max_cycles in (None, -1) else {"max_cycles": spec.max_cycles}
    return partial(create, **limit | spec.kwargs)
