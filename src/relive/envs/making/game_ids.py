"""The names of PettingZoo's games. Importing this imports PettingZoo, so do it only where a game is in question."""

import re
from importlib.util import find_spec
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

import pettingzoo

from relive.envs.making.registration import compiled_game

_MPE_IDS = re.compile(r"(?:mpe2?[./:])?((?:simple|collect_treasure)\w*)")
OPENSPIEL_PREFIX = re.compile(r"open_?spiel/", re.IGNORECASE)


def bundled_games() -> dict[str, str]:
    """Return the family of each of PettingZoo's own games, as in {"connect_four_v3": "classic"}."""
    files = Path(pettingzoo.__file__).parent.glob("*/*_v[0-9]*.py")
    return {file.stem: file.parent.name for file in files if file.parent.name != "test"}


def registered_games() -> list[Any]:
    """Return the specs in PettingZoo's registries, parallel ones first. Older versions have none."""
    registries = (getattr(pettingzoo, name, {}) for name in ("parallel_registry", "aec_registry"))
    return [spec for registry in registries for spec in registry.values()]


def registered_game(game_id: str) -> Any:
    """Return a spec, or None. Accept any letter case, and a missing version as the newest."""
    wanted = _folded(game_id)
    matches = [spec for spec in registered_games() if wanted in (_folded(spec.id), _unversioned(spec.id))]
    return max(matches, key=lambda spec: spec.version or 0, default=None)


def particle_game(game_id: str) -> str | None:
    """Return the module of one of MPE2's games, such as `mpe2.simple_spread_v3` for `simple_spread`, or None."""
    if not (match := _MPE_IDS.fullmatch(_folded(game_id))):
        return None
    if (package := find_spec("mpe2")) is None:  # Importing the module will say what to install.
        return f"mpe2.{match[1]}" if match[0] != _unversioned(match[1]) else None
    names = sorted(module.name for module in iter_modules(package.submodule_search_locations) if not module.ispkg)
    return next((f"mpe2.{name}" for name in reversed(names) if match[1] in (name, _unversioned(name))), None)


def short_name(game_id: str) -> str:
    """Return `connect_four_v3` for `classic/connect_four-v3` and the like."""
    return re.split(r"[./]", _folded(game_id))[-1]


def is_game(game_id: str) -> bool:
    if OPENSPIEL_PREFIX.match(game_id) or particle_game(game_id):
        return True
    return short_name(game_id) in bundled_games() or bool(registered_game(game_id) or compiled_game(game_id))


def _folded(game_id: str) -> str:
    return re.sub(r"-v(?=\d+$)", "_v", game_id.lower())


def _unversioned(game_id: str) -> str:
    return re.sub(r"_v\d+$", "", _folded(game_id))
