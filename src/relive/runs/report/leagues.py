"""The report's section on a league: its ratings, whom it beat in training, and its last tournament."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from relive.core.errors import InputError
from relive.runs.report.document import chart, element, grid, image
from relive.runs.report.runs import Run

History = Sequence[Mapping[str, Any]]
"""The list of snapshots in a run's league.json."""
_MOST_SNAPSHOTS = 60
"""Along a side of the heat map. With more, neighbours share a cell."""
_HEIGHT = 400
_POINTS = (1, 0.5, 0)
"""For a win, a draw and a loss."""


def league_section(run: Run) -> Iterator[str]:
    charts = _charts(run)
    pictures = [file for name in ("elo", "heatmap") if (file := run.folder.path / f"tournament/{name}.png").is_file()]
    if not charts and not pictures:
        return
    yield element("h2", f"League: {run.name}")
    if charts:
        advice = "" if pictures else " For a fair one, run <code>relive tournament</code>."
        yield grid(charts)
        yield f"<p>Training games give only a rough rating.{advice}</p>"
    if pictures:
        yield element("p", "The run's last tournament:")
    yield from (image(file.read_bytes(), f"Tournament: {file.stem}") for file in pictures)


def _charts(run: Run) -> list[str]:
    """Return none unless the run has played against its snapshots."""
    if not run.folder.league_file.is_file():
        return []
    try:
        history = json.loads(run.folder.league_file.read_bytes())["snapshots"]
        has_played = any(entry["results"] for entry in history)
        return [_ratings(history, run), _win_rates(history, run)] if has_played else []
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{run.folder.league_file} is damaged: {error!r}.") from None


def _ratings(history: History, run: Run) -> str:
    traces = [
        {
            "x": np.array([entry["env_steps"] for entry in history], float),
            "y": np.array([entry["elo"][side] for entry in history], float),
            "name": side or "both sides",
            "mode": "lines+markers",
            "hovertemplate": "<b>%{y:,.0f}</b> at %{x:,.0f} steps<br>%{fullData.name}<extra></extra>",
            "meta": [run.name],
        }
        for side in history[0]["elo"]
    ]
    legend = {"orientation": "h", "y": 1, "yanchor": "bottom"}
    layout = {"height": _HEIGHT, "showlegend": True, "legend": legend, "xaxis": {"title": {"text": "env steps"}}}
    return chart("Elo from training games", traces, layout)


def _win_rates(history: History, run: Run) -> str:
    size = -(-len(history) // _MOST_SNAPSHOTS)

    def cell_name(name: str) -> str:
        def stretch(number: re.Match[str]) -> str:
            first = int(number[0]) // size * size
            return f"{first:04d}–{min(first + size, len(history)) - 1:04d}"

        return re.sub(r"\b\d{4,}$", stretch, name) if size > 1 else name

    counts: dict[tuple[str, str], Any] = {}
    for number, entry in enumerate(history):
        learner = cell_name(f"{number:04d}")
        for opponent, results in entry["results"].items():
            cell = (learner, cell_name(opponent))
            counts[cell] = np.add(counts.get(cell, 0), results)
    rates = {cell: round(results @ _POINTS / results.sum(), 3) for cell, results in counts.items() if results.sum()}
    learners, opponents = (sorted(set(names)) for names in zip(*counts, strict=True))
    trace = {
        "type": "heatmap",
        "x": opponents,
        "y": learners,
        "z": [[rates.get((learner, opponent)) for opponent in opponents] for learner in learners],
        "zmin": 0,
        "zmax": 1,
        "colorscale": [[0, "#ca4a42"], [0.5, "#f7f7f7"], [1, "#3580b9"]],
        "colorbar": {"tickformat": ".0%", "thickness": 12},
        "hoverongaps": False,
        "hovertemplate": "<b>%{z:.0%}</b> for %{y} against %{x}<extra></extra>",
        "texttemplate": "%{z:.0%}" if max(len(learners), len(opponents)) <= 14 else "",
        "meta": [run.name],
    }
    axis = {"type": "category", "showgrid": False}
    layout = {
        "height": _HEIGHT,
        "plot_bgcolor": "#bbb",
        "xaxis": axis | {"title": {"text": "opponent"}},
        "yaxis": axis | {"title": {"text": "learner, on its way to snapshot"}, "autorange": "reversed"},
    }
    return chart("Win rates in training games", [trace], layout, "A draw counts half. Grey pairs have not played.")
