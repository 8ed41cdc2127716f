"""What a report holds, and in which order."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from relive.core.errors import InputError
from relive.core.files import PathLike
from relive.runs.report.comparisons import comparison_section
from relive.runs.report.curves import metric_chart, points_per_line, time_chart
from relive.runs.report.document import element, folded, grid, legend, table, write_page
from relive.runs.report.groups import Groups, compared_settings, differing_keys, group_by_config
from relive.runs.report.leagues import league_section
from relive.runs.report.runs import Run, read_runs
from relive.runs.report.scores import headline_score
from relive.runs.report.statistics import interquartile_mean
from relive.runs.report.videos import Recorder, video_section

_RETURNS = {"mean_return": "Training return", "eval/mean_return": "Evaluation return"}
_HEADINGS = {
    "eval/": "Evaluation",
    "info/": "The env's info",
    "": "Learning",
    "curriculum/": "Curriculum",
    "league/": "Self-play",
    "replay/": "Replay health",
    "time/": "Where the time went",
}
"""By the start of a metric's name. Any other start gets a heading of its own."""
_EXPLAINED = {
    "random_return": "the return of random play",
    "replay/priority_spread": "standard deviation over mean",
    "replay/sample_age": "mean age of a batch, in steps",
    "replay/reuse": "rows learned from for each step collected",
    "replay/size": "transitions held",
}


def write_report(runs: Sequence[PathLike], file: PathLike | None = None) -> Path:
    """Write a report without videos, for which no env is opened. Return `file`, or report.html in the first folder."""
    return write_report_page(runs, file, None, 0)


def write_report_page(runs: Sequence[PathLike], file: PathLike | None, record: Recorder | None, videos: int) -> Path:
    """`write_report`, with up to so many `videos` from `record`."""
    path = Path(file or Path(runs[0], "report.html")).expanduser()
    found = read_runs(runs)
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"--output: expected a file that ends in .html, got {path}.")
    groups = group_by_config(found)
    with np.errstate(over="ignore", invalid="ignore"):  # A diverged run's values may be too large to add.
        charts = list(_chart_sections(groups, found))
    parts = [
        *_score_section(groups),
        *comparison_section(groups),
        *video_section(groups, record, videos),
        *charts,
        *_config_sections(groups),
    ]
    write_page(path, "relive report", parts)
    return path


def _score_section(groups: Groups) -> Iterator[str]:
    rows = (_summary(label, group) for label, group in groups.items())
    yield table(("Config", "Seeds", "Steps", "Seconds", "Score", "What the score is"), rows)
    yield element(
        "p",
        "Runs that differ only in their seed form a group. Its figures and bold lines are interquartile means, "
        "with 95% bootstrap intervals; with few seeds those are too narrow. Seeds are compared at equal steps.",
    )


def _summary(label: str, group: Sequence[Run]) -> list[Any]:
    cells: list[Any] = [label, len(group)]
    for key, digits in (("env_steps", 0), ("time/total", 1)):
        values = np.array([value for run in group if not np.isnan(value := run.last(key))])
        cell = f"{interquartile_mean(values):,.{digits}f}" if len(values) else ""
        if key == "env_steps" and len(set(values)) > 1:
            cell = f"{values.min():,.0f} to {values.max():,.0f}"
        cells.append(cell)
    score = headline_score(group)
    return [*cells, score, score.meaning]


def _chart_sections(groups: Groups, runs: Sequence[Run]) -> Iterator[str]:
    points = points_per_line(runs)
    yield "<section>"  # The legend stays on the screen as far as this reaches.
    yield element("h2", "Returns")
    advice = "Drag across a chart to zoom, and double-click to zoom out. Untick a run to hide it in every chart."
    if len(groups) < len(runs):
        advice += " A group's bold line and its band still count the hidden seeds."
    if any(len(column.rows) > points for run in runs for column in run.columns.values()):
        advice += f" Long lines are thinned to {points:,} points, which keep the extremes of each stretch."
    yield element("p", advice)
    yield legend({label: {run.name: _seed_label(run) for run in group} for label, group in groups.items()})
    axes = ("env_steps", "time/total")
    yield grid(metric_chart(groups, x, key, title, points) for key, title in _RETURNS.items() for x in axes)
    for start, keys in _metrics_by_start(runs).items():
        yield element("h2", _HEADINGS.get(start, start))
        if start == "time/":
            yield time_chart(groups)
        titles = {key: f"{key}: {_EXPLAINED[key]}" if key in _EXPLAINED else key for key in keys}
        yield grid(metric_chart(groups, "env_steps", key, title, points) for key, title in titles.items())
    for run in runs:
        yield from league_section(run)
    yield "</section>"


def _seed_label(run: Run) -> str:
    return f"seed {run.settings['train.seed']}" if "train.seed" in run.settings else run.name


def _metrics_by_start(runs: Sequence[Run]) -> dict[str, list[str]]:
    """Return every metric but the returns, by its name up to the first slash. The times come last."""
    found: dict[str, list[str]] = {start: [] for start in _HEADINGS}
    for key in sorted({key for run in runs for key in run.columns} - {"env_steps", *_RETURNS}):
        found.setdefault(key[: key.find("/") + 1], []).append(key)
    found["time/"] = found.pop("time/")
    return {start: keys for start, keys in found.items() if keys}


def _config_sections(groups: Groups) -> Iterator[str]:
    configs = [compared_settings(group[0]) for group in groups.values()]

    def settings_table(keys: list[str]) -> str:
        return table(("Key", *groups), ([key, *(config.get(key, "") for config in configs)] for key in keys))

    if len(groups) > 1:
        yield element("h2", "Config differences")
        yield settings_table(differing_keys(configs))
    yield folded("All settings", [settings_table(sorted({key for config in configs for key in config}))])
    rows = [(run.name, label, run.settings.get("train.seed", "")) for label, group in groups.items() for run in group]
    yield folded("Run folders", [table(("Folder", "Config", "Seed"), rows)])
