"""`relive list`."""

import inspect
import shutil
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from relive.agents import POLICY_REGISTRY
from relive.cli.listing_keys import keys_by_heading
from relive.config.layers import PRESETS, layers_from, preset_names
from relive.config.loading import AUTO, load_code_of
from relive.core.errors import InputError, suggest
from relive.core.registry import Registry
from relive.envs.making.registration import COMPILED_GAMES
from relive.replay import BUFFER_REGISTRY

_MAX_WIDTH = 120
_MIN_TEXT_WIDTH = 40


def print_list(topic: str | None, name: str | None, file: Path | None, imports: list[str]) -> None:
    load_code_of(layers_from([file] if file else [], {"imports": imports}))
    topic = topic and topic.lower()
    if topic not in (None, "keys", *_TOPICS):
        raise InputError(f"Unknown topic {topic!r}. {suggest(topic or '', [*_TOPICS, 'keys'])}")
    if topic == "keys":
        _print_keys(name)
    elif name is not None:
        raise InputError(f"Only `keys` takes a name, as in `relive list keys {name}`.")
    elif topic is not None:
        _print_table(*_TOPICS[topic]())
    else:
        for describe in _TOPICS.values():
            _print_table(*describe())
            print()
        print("`relive list keys` shows the config keys.")


def _presets() -> tuple[str, dict[str, str]]:
    first_lines = {name: (PRESETS / f"{name}.yaml").read_text("utf-8").partition("\n")[0] for name in preset_names()}
    return "Presets, for `relive train PRESET`", {name: line.lstrip("# ") for name, line in first_lines.items()}


def _agents() -> tuple[str, dict[str, str]]:
    automatic = {AUTO: "Tries the env, and chooses an agent and its settings. Start here: it is the default for --env."}
    return "Agents, for --agent", automatic | _summaries(POLICY_REGISTRY)


def _buffers() -> tuple[str, dict[str, str]]:
    return "Buffers, for --set replay.buffer_name=NAME", _summaries(BUFFER_REGISTRY)


def _envs() -> tuple[str, dict[str, str]]:
    bundled = [name for name in gym.registry if name.startswith("relive/")] + list(COMPILED_GAMES)
    return "Bundled envs, for --env, which also takes any other", dict.fromkeys(sorted(bundled), "")


_TOPICS: dict[str, Callable[[], tuple[str, dict[str, str]]]] = {
    "presets": _presets,
    "agents": _agents,
    "buffers": _buffers,
    "envs": _envs,
}


def _summaries(registry: Registry[Any]) -> dict[str, str]:
    """Return the first paragraph of each class's own docstring."""
    summaries = {}
    for name in sorted(registry):
        try:
            cls = registry[name]
        except Exception as error:  # One broken plug-in must not hide the rest.
            summaries[name] = f"Cannot be imported: {error}"
            continue
        summary = inspect.cleandoc(cls.__doc__ or "").partition("\n\n")[0]
        summaries[name] = summary or f"{cls.__qualname__} in {cls.__module__}, which has no docstring."
    return summaries


def _print_table(heading: str, rows: Mapping[str, str]) -> None:
    print(f"{heading}:")
    indent = max(map(len, rows)) + 4
    for name, text in rows.items():
        if _width() - indent >= _MIN_TEXT_WIDTH:
            print(f"  {name:{indent - 2}}{_wrapped(text, indent).lstrip()}".rstrip())
        else:
            print(f"  {name}\n{_wrapped(text, 6)}".rstrip())


def _print_keys(name: str | None) -> None:
    for heading, keys in keys_by_heading(name).items():
        print(f"{heading}:")
        for key in keys:
            print(f"  {key.name} = {key.default}\n{_wrapped(key.meaning, 6)}".rstrip())
        print()
    if name is None:
        print("Each agent and buffer has keys and defaults of its own. See them with `relive list keys NAME`.")
    print("Set a key in a config file, or with --set KEY=VALUE.")


def _wrapped(text: str, indent: int) -> str:
    lines = textwrap.wrap(" ".join(text.split()), max(_width() - indent, 20), break_on_hyphens=False)
    return textwrap.indent("\n".join(lines), " " * indent)


def _width() -> int:
    return min(shutil.get_terminal_size((_MAX_WIDTH, 0)).columns, _MAX_WIDTH)
