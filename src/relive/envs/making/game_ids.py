"""The names of PettingZoo's games. Importing this imports PettingZoo, so do it only where a game is in question."""

import re
from pathlib import Path
from typing import Any

import pettingzoo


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
    matches = [
        spec for spec in registered_games() if wanted in (_folded(spec.id), re.sub(r"_v\d+$", "", _folded(spec.id)))
    ]
    return max(matches, key=lambda spec: spec.version or 0, default=None)


def short_name(game_id: str) -> str:
    """Return `connect_four_v3` for `classic/connect_four-v3` and the like."""
    return re.split(r"[./]", _folded(game_id))[-1]


def is_game(game_id: str) -> bool:
    return short_name(game_id) in bundled_games() or registered_game(game_id) is not None


def _folded(game_id: str) -> str:
    return re.sub(r"-v(?=\d+$)", "_v", game_id.lower())
