"""The names of PettingZoo's games. Importing this imports PettingZoo, so do it only where a game is in question."""

import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pettingzoo

_MPE_IDS = re.compile(r"(?:mpe2?[./])?((?:simple|collect_treasure)\w*)")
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
    """Return a spec, or None. Accept any letter case, a missing version as the newest, and MPE2's short names."""
    wanted = {_folded(game_id)}
    if (mpe := _MPE_IDS.fullmatch(_folded(game_id))) and find_spec("mpe2"):
        import_module("mpe2")  # The particle games have left PettingZoo, and register as they are imported.
        wanted.add(f"mpe/{mpe[1]}")
    matches = [
        spec for spec in registered_games() if wanted & {_folded(spec.id), re.sub(r"_v\d+$", "", _folded(spec.id))}
    ]
    return max(matches, key=lambda spec: spec.version or 0, default=None)


def short_name(game_id: str) -> str:
    """Return `connect_four_v3` for `classic/connect_four-v3` and the like."""
    return re.split(r"[./]", _folded(game_id))[-1]


def is_game(game_id: str) -> bool:
    if OPENSPIEL_PREFIX.match(game_id):
        return True
    return short_name(game_id) in bundled_games() or registered_game(game_id) is not None


def _folded(game_id: str) -> str:
    return re.sub(r"-v(?=\d+$)", "_v", game_id.lower())
