"""Reads run folders as plain data. Nothing in them is imported."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from relive.config.files import parse_file, read_text
from relive.config.values import by_dotted_key
from relive.core.errors import InputError
from relive.core.files import PathLike, write_text
from relive.core.nested import Array
from relive.runs.folder import RunFolder
from relive.runs.report.columns import Column, numbers_in, read_columns

_SCORE_FILE = "score.json"


@dataclass(eq=False)
class Run:
    folder: RunFolder
    name: str
    settings: dict[str, Any]
    """The config, by dotted key."""
    columns: dict[str, Column]
    """Every logged metric."""
    fresh_score: dict[str, float]
    """What `record_fresh_score` wrote, or nothing if the run has none or has trained on since."""

    @property
    def rows(self) -> list[dict[str, float]]:
        """The logged numbers, row by row. For a long run, `curve` is much quicker."""
        rows: dict[int, dict[str, float]] = {}
        for key, column in self.columns.items():
            for number, value in zip(column.rows.tolist(), column.values.tolist(), strict=True):
                rows.setdefault(number, {})[key] = value
        return [rows[number] for number in sorted(rows)]

    def curve(self, x: str, y: str) -> Array:
        """Return [2, points] from the rows in which both metrics are finite."""
        points = self._points(x, y)
        return points[:, np.isfinite(points).all(0)]

    def steps_not_finite(self, key: str) -> Array:
        """Return the env steps at which a metric is NaN or infinite."""
        steps, values = self._points("env_steps", key)
        return steps[~np.isfinite(values)]

    def last(self, key: str) -> float:
        """Return a metric's last finite value, or NaN."""
        values = self.curve(key, key)[1]
        return float(values[-1]) if len(values) else math.nan

    def _points(self, x: str, y: str) -> Array:
        if x not in self.columns or y not in self.columns:
            return np.zeros((2, 0))
        xs, ys = self.columns[x], self.columns[y]
        places = np.searchsorted(xs.rows, ys.rows).clip(max=len(xs.rows) - 1)
        has_both = xs.rows[places] == ys.rows
        return np.stack([xs.values[places[has_both]], ys.values[has_both]])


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
    score = {**summary, "env_steps": _last_step(read_columns(folder.metrics_file))}
    write_text(folder.path / _SCORE_FILE, json.dumps(score) + "\n")


def _read(folder: RunFolder, name: str) -> Run:
    config = parse_file(folder.config_file, read_text(folder.config_file))
    columns = read_columns(folder.metrics_file)
    score_file = folder.path / _SCORE_FILE
    score = numbers_in(score_file.read_bytes()) if score_file.is_file() else {}
    is_current = score.get("env_steps") == _last_step(columns) and {"mean_return", "episodes"} <= score.keys()
    settings = {key: value for key, value in by_dotted_key(config).items() if value is not None}
    return Run(folder, name, settings, columns, score if is_current else {})


def _last_step(columns: Mapping[str, Column]) -> float:
    return float(columns["env_steps"].values[-1]) if "env_steps" in columns else 0
