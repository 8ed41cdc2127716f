"""Reads run folders as plain data. Nothing in them is imported."""

import json
import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from relive.core.errors import InputError
from relive.core.files import PathLike
from relive.core.nested import Array
from relive.train.config_files import parse_file, read_text
from relive.train.run_folder import RunFolder

_NOT_COMPARED = ("train.seed", "code_paths")


@dataclass
class Run:
    folder: RunFolder
    name: str
    settings: dict[str, Any]
    """The config, by dotted key."""
    rows: list[dict[str, float]]

    def curve(self, x: str, y: str) -> Array:
        """Return [2, points]."""
        return np.array([(row[x], row[y]) for row in self.rows if x in row and y in row]).reshape(-1, 2).T

    def last(self, key: str) -> float:
        return next((row[key] for row in reversed(self.rows) if key in row), math.nan)


def read_runs(paths: Sequence[PathLike]) -> list[Run]:
    """A path is a run folder, or holds some up to two levels down."""
    folders = []
    for path in (Path(path).expanduser() for path in paths):
        found = [file.parent for depth in ("", "*/", "*/*/") for file in sorted(path.glob(f"{depth}metrics.jsonl"))]
        if not found:
            raise InputError(f"{path} holds no run." if path.exists() else f"There is no run at {path}.")
        folders += [folder.resolve() for folder in found]
    common = os.path.commonpath([folder.parent for folder in folders])
    return [_read(RunFolder(folder), folder.relative_to(common).as_posix()) for folder in dict.fromkeys(folders)]


def group_by_config(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """Put runs that differ only in their seeds together, under distinct names.

    A repeated seed is no new evidence, and so starts another group.
    """
    groups: dict[tuple[str, int], list[Run]] = {}
    repeats = Counter[tuple[str, str]]()
    for run in runs:
        settings, seed = json.dumps(compared_settings(run), sort_keys=True, default=str), run.settings.get("train.seed")
        repeats[settings, str(seed)] += 1
        groups.setdefault((settings, repeats[settings, str(seed)]), []).append(run)
    names = [str(group[0].settings.get("name", "run")) for group in groups.values()]
    return {
        name if names.count(name) == 1 else f"{name} ({group[0].name})": group
        for name, group in zip(names, groups.values(), strict=True)
    }


def compared_settings(run: Run) -> dict[str, Any]:
    return {key: value for key, value in run.settings.items() if key not in _NOT_COMPARED}


def _read(folder: RunFolder, name: str) -> Run:
    config, rows = parse_file(folder.config_file, read_text(folder.config_file)), []
    for line in folder.metrics_file.read_bytes().splitlines():
        with suppress(ValueError, AttributeError):  # The last line of a running or killed run may be half written.
            rows.append({key: float(x) for key, x in json.loads(line).items() if type(x) in (int, float)})
    return Run(folder, name, dict(_flattened(config, "")), rows)


def _flattened(section: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value
