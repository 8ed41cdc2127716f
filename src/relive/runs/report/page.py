"""The report's HTML. Text is escaped, and figures are images, so nothing in a run can act on the page."""

import base64
import io
import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from relive.core.errors import InputError
from relive.core.files import PathLike, write_text
from relive.runs.report import charts
from relive.runs.report.runs import Run, compared_settings, group_by_config, read_runs
from relive.runs.report.scores import headline_score
from relive.runs.report.statistics import interquartile_mean

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>relive report</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
img { max-width: 100% } p { color: #555 } table { border-collapse: collapse; display: block; overflow-x: auto }
th, td { padding: .25rem .75rem; border-bottom: 1px solid #ddd; text-align: left }
</style>
<h1>relive report</h1>"""
_RETURNS = {"mean_return": "Training return", "eval/mean_return": "Evaluation return"}
_HEALTH = {
    "replay/priority_spread": "Priority spread (standard deviation over mean)",
    "replay/sample_age": "Mean age of a batch, in steps",
    "replay/reuse": "Rows learned from for each step collected",
    "replay/size": "Transitions held",
}
_NOT_DRAWN = ("_return", "episodes", "_length", "/sampled")
_MOST_OTHER_CURVES = 20


def write_report(runs: Sequence[PathLike], file: PathLike | None = None) -> Path:
    """Return the page's path: `file`, or report.html in the first folder."""
    path = Path(file or Path(runs[0], "report.html")).expanduser()
    found = read_runs(runs)
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"--output: expected a file that ends in .html, got {path}.")
    write_text(path, "\n".join([_HEAD, *_sections(found), "</html>\n"]))
    return path


def _sections(runs: list[Run]) -> Iterator[str]:
    groups = group_by_config(runs)
    yield _table(("Config", "Seeds", "Steps", "Seconds", "Score", "What the score is"), map(_summary, groups.items()))
    yield (
        "<p>Runs that differ only in their seed form a group. Its figures and bold lines are interquartile means, "
        "with 95% bootstrap intervals; with few seeds those are too narrow. Seeds are compared at equal steps.</p>"
    )
    keys = sorted({key for run in runs for row in run.rows for key in row})
    others = [key for key in keys if key.endswith("loss") or key.startswith(("info/", "league/win", "eval/"))]
    others = [key for key in others if key.count("/") < 2 and not key.endswith(_NOT_DRAWN)]
    sections = {
        "Returns": [(x, key, title) for key, title in _RETURNS.items() for x in ("env_steps", "time/total")],
        "Other metrics": [("env_steps", key, key) for key in others[:_MOST_OTHER_CURVES]],
        "Replay health": [("env_steps", key, title) for key, title in _HEALTH.items()],
    }
    for title, panels in sections.items():
        if figure := charts.curves(groups, panels):
            yield f"<h2>{title}</h2>{_figure(figure, title)}"
    yield f"<h2>Where the time went</h2>{_figure(charts.time_shares(groups), 'Seconds by part')}"
    for run in runs:
        yield from _league(run)
    settings = [compared_settings(group[0]) for group in groups.values()]
    rows = [[key, *(each.get(key, "") for each in settings)] for key in sorted({key for s in settings for key in s})]
    if len(groups) > 1:
        differing = (row for row in rows if any(value != row[1] for value in row[2:]))
        yield f"<h2>Config differences</h2>{_table(('Key', *groups), differing)}"
    yield f"<details><summary>All settings</summary>{_table(('Key', *groups), rows)}</details>"
    folders = [(run.name, name, run.settings.get("train.seed", "")) for name, group in groups.items() for run in group]
    yield f"<details><summary>Run folders</summary>{_table(('Folder', 'Config', 'Seed'), folders)}</details>"


def _summary(named: tuple[str, list[Run]]) -> list[Any]:
    name, group = named
    cells: list[Any] = [name, len(group)]
    for key, digits in (("env_steps", 0), ("time/total", 1)):
        values = np.array([value for run in group if not np.isnan(value := run.last(key))])
        cell = f"{interquartile_mean(values):,.{digits}f}" if len(values) else ""
        if key == "env_steps" and len(set(values)) > 1:
            cell = f"{values.min():,.0f} to {values.max():,.0f}"
        cells.append(cell)
    score = headline_score(group)
    return [*cells, score, score.meaning]


def _league(run: Run) -> Iterator[str]:
    figure = _league_chart(run)
    pictures = [file for name in ("elo", "heatmap") if (file := run.folder.path / f"tournament/{name}.png").is_file()]
    if figure is None and not pictures:
        return
    yield f"<h2>League: {escape(run.name)}</h2>"
    if figure is not None:
        advice = "" if pictures else " For a fair one, run <code>relive tournament</code>."
        yield _figure(figure, "Elo and win rates in training")
        yield f"<p>Training games give only a rough rating.{advice}</p>"
    if pictures:
        yield "<p>The run's last tournament:</p>"
    yield from (_image(file.read_bytes(), f"Tournament: {file.stem}") for file in pictures)


def _league_chart(run: Run) -> Figure | None:
    """Return None unless the run has played against its snapshots."""
    if not run.folder.league_file.is_file():
        return None
    try:
        history = json.loads(run.folder.league_file.read_bytes())["snapshots"]
        return charts.league(history) if any(entry["results"] for entry in history) else None
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{run.folder.league_file} is damaged: {error!r}.") from None


def _table(header: Iterable[Any], rows: Iterable[Iterable[Any]]) -> str:
    def line(cells: Iterable[Any], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return "\n".join(["<table>", line(header, "th"), *(line(row, "td") for row in rows), "</table>"])


def _figure(figure: Figure, description: str) -> str:
    drawn = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables show such names in full.
        figure.savefig(drawn, format="png", dpi=130)
    return _image(drawn.getvalue(), description)


def _image(content: bytes, description: str) -> str:
    return f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(content).decode()}">'
