"""How a run is presented to a tracker: its name, its group, and its config without secrets."""

import re
from pathlib import Path
from typing import Any

_HIDDEN = "<hidden>"
_SECRET_WORDS = r"token|secret|passw|passphrase|pwd|credential|auth(?!or)|authorization|(?:api|access|private).?key"
_SECRET_KEY = re.compile(rf"{_SECRET_WORDS}|^env_vars$", re.I)
_SECRET_NUMBER_KEY = re.compile(r"passw|pwd", re.I)
_SECRET_IN_TEXT = re.compile(rf"(://)[^/\s]+(?=@)|((?:{_SECRET_WORDS})[\w-]{{0,40}}=)[^&\s]+", re.I)
"""A password in a URL, or the value of a flag or a query parameter."""


def name_and_group(run_dir: Path) -> tuple[str, str | None]:
    """Name a run after its folder. Those of `--seeds` and `relive tune` form a group, named after theirs."""
    folder = run_dir.resolve()
    if folder.parent.name == "trials" and folder.name.isdecimal():
        group, member = folder.parents[1].name, f"trial-{folder.name}"
    elif folder.parent.name == "finals" and folder.name.startswith("trial-"):
        group, member = folder.parents[1].name, folder.name
    elif re.fullmatch(r"seed-\d+", folder.name):
        group, member = folder.parent.name, folder.name
    else:
        return folder.name, None
    return f"{group}/{member}", group


def without_secrets(value: Any, *, is_secret: bool = False) -> Any:
    """Return plain data with no password in a URL, and no text under a key such as `token` or `api_key`."""
    if isinstance(value, dict):
        return {
            key: _HIDDEN
            if isinstance(item, int) and _SECRET_NUMBER_KEY.search(str(key))
            else without_secrets(item, is_secret=is_secret or bool(_SECRET_KEY.search(str(key))))
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [without_secrets(item, is_secret=is_secret) for item in value]
    if isinstance(value, str):
        return _HIDDEN if is_secret else _SECRET_IN_TEXT.sub(rf"\1\2{_HIDDEN}", value)
    return value
