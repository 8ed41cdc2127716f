"""Reads run folders as plain data. Nothing in them is imported."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from relive.config.files import parse_file, read_text
from relive.core.errors import InputError
from relive.core.files import PathLike, write_text
from relive.core.nested import Array
from relive.runs.folder import RunFolder

_NOT_COMPARED = ("train.seed", "code_paths")
_SCORE_FILE = "score.json"


@dataclass
class Run:
    folder: RunFolder
    name: str
    settings: dict[str, Any]
    """The config, by dotted key."""
    rows: list[dict[str, float]]
    fresh_score: dict[str, float]
    """What `record_fresh_score` wrote, or nothing if the run has none or has trained on since."""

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
    folders = list(dict.fromkeys(folders))
    return [_read(RunFolder(folder), name) for folder, name in zip(folders, short_names(folders), strict=True)]


def short_names(folders: Sequence[PurePath]) -> list[str]:
    """Return each path from the parent that all share. On different Windows drives there is none."""
    shared = (parent for parent in folders[0].parents if all(parent in folder.parents for folder in folders))
    parent = next(shared, None)
    return [(folder if parent is None else folder.relative_to(parent)).as_posix() for folder in folders]


def record_fresh_score(folder: RunFolder, summary: Mapping[str, float]) -> None:
    """Keep an evaluation of a finished run's best policy, for reports."""
    score = {**summary, "env_steps": _last_step(_read_rows(folder))}
    write_text(folder.path / _SCORE_FILE, json.dumps(score) + "\n")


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
    config = parse_file(folder.config_file, read_text(folder.config_file))
    rows = _read_rows(folder)
    score_file = folder.path / _SCORE_FILE
    score = _numbers(score_file.read_bytes()) if score_file.is_file() else {}
    is_current = score.get("env_steps") == _last_step(rows) and {"mean_return", "episodes"} <= score.keys()
    return Run(folder, name, dict(_flattened(config, "")), rows, score if is_current else {})


def _read_rows(folder: RunFolder) -> list[dict[str, float]]:
    return list(filter(None, map(_numbers, folder.metrics_file.read_bytes().splitlines())))


def _last_step(rows: Sequence[Mapping[str, float]]) -> float:
    return rows[-1].get("env_steps", 0) if rows else 0


def _numbers(line: bytes) -> dict[str, float]:
    with suppress(ValueError, AttributeError):  # The last line of a running or killed run may be half written.
        return {key: float(x) for key, x in json.loads(line).items() if type(x) in (int, float)}
    return {}


def _flattened(section: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value
