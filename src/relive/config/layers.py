"""A config is a stack of layers: what it extends, its own file, then overrides."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relive.config.files import find_line, parse_file, read_text
from relive.config.zoo import from_zoo, is_zoo_file
from relive.core import old_names
from relive.core.errors import InputError, suggest

PRESETS = Path(__file__).parents[1] / "presets"
MAX_EXTENDS = 16
SECTIONS = ("env", "system", "agent", "replay", "train", "offline", "league", "server", "ray", "demonstrations", "tune")
_LISTS = (
    ("imports",),
    ("code_paths",),
    ("curriculum",),
    ("train", "log_info"),
    ("train", "trackers"),
    ("env", "info_keys"),
    ("env", "wrappers"),
)
_SPACES = ("observation_space", "action_space")
FILE_KEYS = (
    ("offline", "path"),
    ("demonstrations", "path"),
    ("agent", "normalize_observations"),
    ("server", "certificate"),
    ("server", "private_key"),
)


@dataclass
class Layer:
    data: dict[str, Any]
    path: Path | None = None
    text: str = ""

    @property
    def is_preset(self) -> bool:
        return self.path is not None and self.path.resolve().parent == PRESETS.resolve()

    def has(self, keys: Sequence[Any]) -> bool:
        value: Any = self.data
        for key in keys:
            if not isinstance(value, dict):
                return True
            if key not in value:
                return False
            value = value[key]
        return True

    def place(self, keys: Sequence[Any]) -> str:
        """Return "file, line N: ", or nothing for a layer that is no file."""
        return f"{self.path}, line {find_line(self.text, keys)}: " if self.path else ""


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def layers_from(sources: Sequence[Any], overrides: Mapping[str, Any]) -> list[Layer]:
    """Return the layers of presets, files or dicts, and then that of the overrides."""
    (last,) = override_layers(overrides)
    return [*(layer for source in sources for layer in read_layers(source, overrides=last.data)), last]


def read_layers(
    source: Any, folder: Path | None = None, seen: tuple[Path, ...] = (), overrides: Mapping[str, Any] | None = None
) -> list[Layer]:
    """Return the layers of a preset, a file or a dict, the most basic first.

    `overrides` are the sections that will go on top. They choose among the entries of an RL Zoo file.
    """
    if isinstance(source, Mapping):
        layer = Layer(_copied(source))
    else:
        path = _find(source, folder)
        if path.resolve() in seen:
            raise InputError(f"`extends` goes round in a cycle: {' → '.join(map(str, (*seen, path)))}.")
        if len(seen) >= MAX_EXTENDS:
            raise InputError(f"{path}: `extends` is more than {MAX_EXTENDS} files deep.")
        text, folder, seen = read_text(path), path.resolve().parent, (*seen, path.resolve())
        layer = Layer(parse_file(path, text), path, text)
        if is_zoo_file({key: value for key, value in layer.data.items() if str(key).lower() not in SECTIONS}):
            layer = Layer(from_zoo(layer.data, path, overrides or {}), path, text)
    _tidy(layer)
    parent = layer.data.pop("extends", None)
    if not isinstance(parent, str | os.PathLike | None):
        raise InputError(f"{layer.place(['extends'])}extends: expected a preset or a file, got {parent!r}.")
    return [*([] if parent is None else read_layers(parent, folder, seen, merged(layer.data, overrides or {}))), layer]


def override_layers(overrides: Mapping[str, Any]) -> list[Layer]:
    """Take `{"train.seed": 3}` or `{"train": {"seed": 3}}`. Together they make one layer."""
    combined: dict[str, Any] = {}
    for dotted, value in overrides.items():
        *sections, key = keys = str(dotted).split(".")
        if not all(keys):
            raise InputError(f"Expected a key such as train.seed, got {dotted!r}.")
        data = {key: _copied(value)}
        for section in reversed(sections):
            data = {section: data}
        layer = Layer(data)
        _tidy(layer)
        combined = merged(combined, layer.data)
    return [Layer(combined)]


def merged(base: Any, change: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return change
    # A space that names its type is complete, and the keys of another type would spoil it.
    spaces = [key for key in _SPACES if isinstance(change.get(key), dict) and "type" in change[key]]
    return base | {key: value if key in spaces else merged(base.get(key), value) for key, value in change.items()}


def _find(source: Any, folder: Path | None) -> Path:
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Expected a preset, a config file or a dict, got {source!r:.80}.")
    name = os.fspath(source)
    path = Path(folder or "", os.path.expanduser(name))
    if os.path.exists(path) and not path.is_dir():
        return path
    if name.lower() in preset_names():
        return PRESETS / f"{name.lower()}.yaml"
    if path.suffix or os.sep in name:
        raise InputError(f"There is no config file {path}.")
    raise InputError(f"Unknown preset {name!r}. {suggest(name, preset_names())}")


def _tidy(layer: Layer) -> None:
    """Settle letter case, old names, empty sections and paths."""
    data = layer.data = _renamed(layer, (), layer.data)
    for section in SECTIONS:
        if isinstance(data.get(section), str) and section in ("env", "agent"):
            data[section] = {"id" if section == "env" else "name": data[section]}
        if isinstance(data.get(section), dict):
            keys = _renamed(layer, (section,), data[section])
            data[section] = {key: {} if item is None and key.endswith("kwargs") else item for key, item in keys.items()}
        elif data.get(section) is None:
            data.pop(section, None)
        else:
            raise InputError(f"{layer.place([section])}{section}: expected keys and values, got {data[section]!r}.")
    for *sections, key in _LISTS:
        holder = data.get(sections[0], {}) if sections else data
        if key in holder and not isinstance(holder[key], list | tuple):
            holder[key] = [] if holder[key] is None else [holder[key]]
    for section, key in FILE_KEYS:
        value = data.get(section, {}).get(key)
        if isinstance(value, str | os.PathLike):
            file = Path(layer.path.parent if layer.path else "", os.path.expanduser(value))
            data[section][key] = str(file.resolve()) if os.path.exists(file) else os.fspath(value)


def _renamed(layer: Layer, parents: tuple[str, ...], section: dict[Any, Any]) -> dict[str, Any]:
    renamed: dict[str, Any] = {}
    for given, value in section.items():
        key = old_names.CONFIG_KEYS.get((*parents, str(given).lower()), str(given).lower())
        if key in renamed:
            name = ".".join((*parents, key))
            raise InputError(f"{layer.place([*parents, given])}{name} is set twice, once as {given!r}.")
        renamed[key] = value
    return renamed


def _copied(value: Any) -> Any:
    """Copy the containers only: a config given from Python may hold functions and live objects."""
    return {key: _copied(item) for key, item in value.items()} if isinstance(value, Mapping) else value
