"""Sorts runs into groups of seeds, and labels each group by the keys in which it differs from the others."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from relive.runs.report.runs import Run

Groups = Mapping[str, Sequence[Run]]
"""The runs of each group, by its label."""
Settings = Mapping[str, Any]

_NOT_COMPARED = ("train.seed", "code_paths", "train.trackers")
_MAIN_KEYS = ("env.id", "agent.name")
"""Where one of these differs, most other keys do too."""
_SECTIONS_FIRST = ("env", "agent", "replay")
_USUAL_KEYS = 3
_LONGEST_VALUE = 48


def group_by_config(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """Put runs that differ only in their seeds together, under distinct labels.

    A repeated seed is no new evidence, and so starts another group.
    """
    found: dict[tuple[str, int], list[Run]] = {}
    repeats = Counter[tuple[str, str]]()
    for run in runs:
        settings = json.dumps(compared_settings(run), sort_keys=True, default=str)
        seed = str(run.settings.get("train.seed"))
        repeats[settings, seed] += 1
        found.setdefault((settings, repeats[settings, seed]), []).append(run)
    groups = list(found.values())
    configs = [compared_settings(group[0]) for group in groups]
    labels = [_label(config, configs) for config in configs]
    while repeated := {label for label, count in Counter(labels).items() if count > 1}:
        pairs = zip(labels, groups, strict=True)
        labels = [f"{label} ({group[0].name})" if label in repeated else label for label, group in pairs]
    return dict(zip(labels, groups, strict=True))


def compared_settings(run: Run) -> dict[str, Any]:
    return {key: value for key, value in run.settings.items() if key not in _NOT_COMPARED}


def differing_keys(configs: Sequence[Settings]) -> list[str]:
    keys = sorted({key for config in configs for key in config})
    first = configs[0]
    return [key for key in keys if any(config.get(key) != first.get(key) for config in configs)]


def _label(config: Settings, configs: Sequence[Settings]) -> str:
    name = str(config.get("name", "run"))
    main_keys = [key for key in _MAIN_KEYS if any(other.get(key) != config.get(key) for other in configs)]
    is_named = any(other.get("name") != config.get("name") for other in configs)
    if is_named:  # A name that relive has made up says the env and the agent already.
        main_keys = [key for key in main_keys if str(config.get(key)).lower() not in name.lower()]
    alike = [other for other in configs if all(other.get(key) == config.get(key) for key in _MAIN_KEYS)]
    keys, left_out = _telling_keys(config, alike)
    parts = [f"{key}={_shown(config.get(key))}" for key in (*main_keys, *keys)]
    text = ", ".join(parts) + (f" and {left_out} more" if left_out else "")
    if not text:
        return name
    return f"{name}: {text}" if is_named else text


def _telling_keys(config: Settings, configs: Sequence[Settings]) -> tuple[list[str], int]:
    """Return enough keys to tell `config` from the other `configs`, and how many more of its keys differ."""
    differing = sorted((key for key in differing_keys(configs) if key != "name"), key=_place)
    own = [key for key in differing if key in config]
    chosen = own[:_USUAL_KEYS]
    # A key that it lacks is often a part of another's schedule, so those come last.
    for key in own + [key for key in differing if key not in config]:
        configs = [other for other in configs if all(other.get(each) == config.get(each) for each in chosen)]
        if any(other.get(key) != config.get(key) for other in configs):
            chosen.append(key)
    return chosen, len(set(own) - set(chosen))


def _place(key: str) -> int:
    section = key.partition(".")[0]
    return _SECTIONS_FIRST.index(section) if section in _SECTIONS_FIRST else len(_SECTIONS_FIRST)


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    half = _LONGEST_VALUE // 2
    return text if len(text) <= _LONGEST_VALUE else f"{text[:half]}…{text[-half:]}"
