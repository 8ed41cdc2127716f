"""The report's charts of metrics over steps or time, and of where the time went.

A trace's `meta` lists the runs that it shows, by which the legend hides it.
"""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from relive.core.nested import Array
from relive.runs.clock import PARTS
from relive.runs.report.document import LineStyle, chart, line_style
from relive.runs.report.groups import Groups
from relive.runs.report.runs import Run
from relive.runs.report.statistics import interquartile_mean, interval

_POINTS_ON_A_PAGE = 500_000
_FEWEST_POINTS, _MOST_POINTS = 20, 4_000
_MOST_POINTS_OF_A_MEAN = 200
_FEW_POINTS = 30
"""A line with fewer has markers, without which a lone value could not be seen."""
_AXES = {"env_steps": "env steps", "time/total": "seconds"}
_HOVER_X = {"env_steps": "%{x:,.0f} steps", "time/total": "%{x:,.1f} s"}


def points_per_line(runs: Sequence[Run]) -> int:
    """Return how many points each line may have, for a page of a bounded size."""
    lines = sum(len(run.columns) for run in runs)
    return int(np.clip(_POINTS_ON_A_PAGE // max(lines, 1), _FEWEST_POINTS, _MOST_POINTS))


def metric_chart(groups: Groups, x: str, y: str, title: str, points: int) -> str:
    """Return the chart of the metric `y` over `x`, or nothing if no run has both."""
    traces: list[dict[str, Any]] = []
    for number, (label, group) in enumerate(groups.items()):
        curves = {run: curve for run in group if (curve := run.curve(x, y)).size}
        traces += _group_traces(label, curves, line_style(number), _HOVER_X[x], points)
    traces.sort(key=lambda trace: "opacity" not in trace)  # The faint ones go below the others.
    note = _not_finite_note([run for group in groups.values() for run in group], y)
    if not traces and not note:
        return ""
    layout = {"showlegend": False, "hovermode": "closest", "xaxis": {"title": {"text": _AXES[x]}}}
    return chart(title, traces, layout, note)


def time_chart(groups: Groups) -> str:
    rows = [f"group {number}" for number in range(len(groups))]
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": part,
            "legendgroup": part,
            "x": [np.mean([np.nan_to_num(run.last(f"time/{part}")) for run in group])],
            "y": [row],
            "hovertext": label,
            "hovertemplate": "%{hovertext}<br>%{fullData.name}: %{x:,.1f} s<extra></extra>",
            "marker": {"color": line_style(number).colour},
            "showlegend": False,
            "meta": [run.name for run in group],
        }
        for number, part in enumerate(PARTS)
        for row, (label, group) in zip(rows, groups.items(), strict=True)
    ]
    # The legend's entries belong to no group, so that they stay when one is hidden.
    entry = {"x": [None], "y": [None], "showlegend": True, "meta": None}
    traces += [trace | entry for trace in traces[:: len(groups)]]
    labels = ["\n".join(textwrap.wrap(label, 28, max_lines=3, placeholder="…")) for label in groups]
    layout = {
        "barmode": "stack",
        "height": 150 + 45 * len(groups),
        "legend": {"orientation": "h", "traceorder": "normal", "y": 0, "yref": "container", "yanchor": "bottom"},
        "xaxis": {"title": {"text": "seconds a run"}},
        "yaxis": {"type": "category", "autorange": "reversed", "tickvals": rows, "ticktext": labels},
    }
    return chart("Seconds by part", traces, layout)


def thinned(curve: Array, points: int) -> Array:
    """Return at most `points` of [2, N]: both ends, and the lowest and the highest of each stretch between."""
    length = curve.shape[1]
    if length <= points:
        return curve
    size = -(-length // (points // 2 - 1))
    stretches = np.pad(curve[1], (0, -length % size), mode="edge").reshape(-1, size)
    starts = np.arange(0, length, size)
    kept = np.concatenate([[0, length - 1], starts + stretches.argmin(1), starts + stretches.argmax(1)])
    return curve[:, np.unique(kept)]


def _group_traces(
    label: str, curves: dict[Run, Array], style: LineStyle, hover_x: str, points: int
) -> Iterator[dict[str, Any]]:
    """Yield a line for each seed. Where there are several, yield their mean and its interval too."""

    def line(curve: Array, name: str, runs: Sequence[Run], width: float) -> dict[str, Any]:
        return {
            "x": curve[0],
            "y": curve[1],
            "name": "\n".join(textwrap.wrap(name, 48)),
            "meta": [run.name for run in runs],
            "mode": "lines+markers" if curve.shape[1] < _FEW_POINTS else "lines",
            "line": {"color": style.colour, "dash": style.dash, "width": width},
            "hovertemplate": f"<b>%{{y:,.6~g}}</b> at {hover_x}<br>%{{fullData.name}}<extra></extra>",
        }

    shared = _on_shared_grid(list(curves.values()), min(points // 2, _MOST_POINTS_OF_A_MEAN))
    for run, curve in curves.items():
        trace = line(thinned(curve, points), f"{run.name}: {label}", [run], 1.5 if shared is None else 1)
        yield trace if shared is None else trace | {"opacity": 0.4}
    if shared is not None:
        grid, values = shared
        low, high = interval(values)
        mean = line(np.stack([grid, interquartile_mean(values)]), f"{label}, {len(curves)} seeds", list(curves), 2.5)
        outline = {"x": np.concatenate([grid, grid[::-1]]), "y": np.concatenate([low, high[::-1]])}
        fill = {"mode": "none", "fill": "toself", "fillcolor": style.colour, "opacity": 0.15, "hoverinfo": "skip"}
        yield outline | fill | {"meta": mean["meta"]}
        yield mean


def _on_shared_grid(curves: Sequence[Array], points: int) -> tuple[Array, Array] | None:
    """Return x [points] and y [seeds, points] over the range that every seed has, so that no mean jumps."""
    if len(curves) < 2:
        return None
    start = max(x[0] for x, _ in curves)
    stop = min(x[-1] for x, _ in curves)
    if start > stop:
        return None
    grid = np.unique(np.concatenate([x[(start <= x) & (x <= stop)] for x, _ in curves]))
    if len(grid) > points:
        grid = grid[np.linspace(0, len(grid) - 1, points).round().astype(int)]
    return grid, np.array([np.interp(grid, x, y) for x, y in curves])


def _not_finite_note(runs: Sequence[Run], key: str) -> str:
    found = [(run, steps) for run in runs if (steps := run.steps_not_finite(key)).size]
    if not found:
        return ""
    run, steps = min(found, key=lambda pair: pair[1][0])
    count = sum(len(steps) for _, steps in found)
    return f"NaN or infinite values are not drawn: {count:,}, the first at {steps[0]:,.0f} steps of {run.name}."
