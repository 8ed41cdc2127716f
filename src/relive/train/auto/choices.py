"""The settings that the rules have chosen, and why."""

from collections.abc import Mapping
from typing import Any

from relive.config.layers import Layer, merged


class Choices:
    """Collects settings by dotted key. One that the user has set is passed over, and `value` returns the user's."""

    def __init__(self, given: Mapping[str, Any], inherited: frozenset[str] = frozenset()) -> None:
        """`given` are the user's sections. `inherited` are keys that stored weights will decide."""
        self.given = given
        self.data: dict[str, Any] = {}
        self._lines: list[str] = []
        self._minor: list[str] = []
        self._inherited = inherited

    @property
    def lines(self) -> list[str]:
        """Each choice with its reason. Those that have none of their own share the last line."""
        return self._lines + [f"{', '.join(self._minor)}: these follow from the choices above"] * bool(self._minor)

    def is_given(self, *keys: str) -> bool:
        return any(key in self._inherited or Layer(dict(self.given)).has(key.split(".")) for key in keys)

    def value(self, key: str, default: Any = None) -> Any:
        section, name = key.split(".")
        return self.given.get(section, {}).get(name, self.data.get(section, {}).get(name, default))

    def note(self, line: str) -> None:
        """Say why something was not chosen."""
        self._lines.append(line)

    def choose(self, reason: str, settings: Mapping[str, Any]) -> None:
        own = {key: value for key, value in settings.items() if not self.is_given(key)}
        for key, value in own.items():
            section, name = key.split(".")
            self.data = merged(self.data, {section: {name: value}})
        shown = [f"{key} {_shown(value)}" for key, value in own.items()]
        if not reason:
            self._minor += shown
        elif own:
            self._lines.append(f"{', '.join(shown)}: {reason}")


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        if "start" in value:
            return f"{value['start']:g} → {value['end']:g}"
        return "{" + ", ".join(f"{key}: {_shown(item)}" for key, item in value.items() if item != "") + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_shown, value)) + "]"
    return f"{value:.3g}" if isinstance(value, float) else str(value).lower() if isinstance(value, bool) else str(value)
