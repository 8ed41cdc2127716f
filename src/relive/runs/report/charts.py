"""The report's figures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from relive.runs.clock import PARTS
from relive.runs.plots import as_text, draw_win_rates
from relive.runs.report.runs import Run
from relive.runs.report.statistics import interquartile_mean, interval

Groups = Mapping[str, Sequence[Run]]
_POINTS, _FEW_POINTS = 200, 30
_AXES = {"env_steps": "env steps", "time/total": "seconds"}


def curves(groups: Groups, panels: Sequence[tuple[str, str, str]]) -> Figure | None:
    """Each panel is an x key, a y key and a title. Those that no run has are left out."""
    runs = [run for group in groups.values() for run in group]
    panels = [(x, y, title) for x, y, title in panels if any(run.curve(x, y).size for run in runs)]
    if not panels:
        return None
    rows = -(-len(panels) // 2)
    figure = Figure(figsize=(10, 3.2 * rows + 0.25 * len(groups)), layout="constrained")
    for number, (x, y, title) in enumerate(panels):
        axes = figure.add_subplot(rows, 2, number + 1, title=as_text(title), xlabel=_AXES[x])
        axes.grid(alpha=0.3)
        if x == "env_steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        for colour, group in enumerate(groups.values()):
            _draw_group(axes, [curve for run in group if (curve := run.curve(x, y)).size], f"C{colour}")
    names = [as_text(f"{name}, {len(group)} seed{'s' * (len(group) > 1)}") for name, group in groups.items()]
    handles = [Line2D([], [], color=f"C{colour}") for colour in range(len(groups))]
    figure.legend(handles, names, loc="outside upper left", frameon=False)
    return figure


def time_shares(groups: Groups) -> Figure:
    figure = Figure(figsize=(10, 1.2 + 0.4 * len(groups)), layout="constrained")
    axes, left = figure.subplots(), np.zeros(len(groups))
    for part in PARTS:
        seconds = [np.mean([np.nan_to_num(run.last(f"time/{part}")) for run in group]) for group in groups.values()]
        axes.barh(range(len(groups)), seconds, left=left, label=part)
        left += seconds
    axes.set_yticks(range(len(groups)), [as_text(name) for name in groups])
    axes.set(xlabel="seconds a run", ylim=(len(groups) - 0.5, -0.5))
    figure.legend(loc="outside upper center", ncols=len(PARTS), frameon=False)
    return figure


def league(history: Sequence[Mapping[str, Any]]) -> Figure:
    """`history` is the list in a run's league.json."""
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    ratings, heatmap = figure.subplots(1, 2, width_ratios=(2, 3))
    for side in history[0]["elo"]:
        points = [(entry["env_steps"], entry["elo"][side]) for entry in history]
        ratings.plot(*zip(*points, strict=True), marker=".", label=as_text(side or "both sides"))
    ratings.set(title="Elo from training games", xlabel="env steps")
    ratings.xaxis.set_major_formatter(EngFormatter(sep=""))
    ratings.legend()
    opponents = sorted({name for entry in history for name in entry["results"]})
    counts = np.array([[entry["results"].get(name, (0, 0, 0)) for name in opponents] for entry in history[1:]])
    rates = counts @ (1, 0.5, 0) / np.where(counts.sum(2), counts.sum(2), np.nan)
    draw_win_rates(heatmap, rates, [f"{number:04d}" for number in range(1, len(history))], opponents)
    heatmap.set(title="Training games", ylabel="learner, on its way to snapshot")
    return figure


def _draw_group(axes: Any, seeds: Sequence[Any], colour: str) -> None:
    """The mean covers only the range that every seed has, so that it never jumps when one ends."""
    for x, y in seeds:
        step, alone = len(x) // (5 * _POINTS) + 1, len(seeds) == 1
        marker = "." if len(x) < _FEW_POINTS else None
        axes.plot(
            x[::step], y[::step], color=colour, marker=marker, alpha=1 if alone else 0.25, lw=1.5 if alone else 0.7
        )
    if len(seeds) > 1 and (start := max(x[0] for x, _ in seeds)) <= (stop := min(x[-1] for x, _ in seeds)):
        grid = np.linspace(start, stop, _POINTS)
        values = np.array([np.interp(grid, x, y) for x, y in seeds])
        axes.plot(grid, interquartile_mean(values), color=colour)
        axes.fill_between(grid, *interval(values), color=colour, alpha=0.2, lw=0)
