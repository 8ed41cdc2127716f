"""A tournament's files: tables, the Elo curve and the heatmap."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from relive.core.files import atomic_write, write_csv
from relive.league.rating.exploitability import Exploitability
from relive.league.rating.standings import Standings
from relive.runs.plots import as_text, draw_win_rates


def write_standings(standings: Standings, folder: Path, *, heatmap: bool = True) -> list[Path]:
    """Return the files."""
    tables = {"ratings.csv": standings.ratings, "pairs.csv": standings.pairs}
    figures = {"elo.png": _elo_curve(standings)} | ({"heatmap.png": _heatmap(standings)} if heatmap else {})
    for name, rows in tables.items():
        write_csv(folder / name, rows)
    (folder / "heatmap.png").unlink(missing_ok=True)  # An earlier one would not match the tables.
    for name, figure in figures.items():
        with atomic_write(folder / name) as file:
            figure.savefig(file, format="png", dpi=100)
    return [folder / name for name in (*tables, *figures)]


def write_exploitability(estimates: Mapping[str, Exploitability], folder: Path) -> Path:
    """Write a row for each run, with a column for each side's gain. Return the file."""
    sides = dict.fromkeys(side for each in estimates.values() for side in each.gains)
    rows = [
        {"run": run, "estimate": each.estimate, "margin": each.margin, "steps": each.steps}
        | {f"gain of {side}": each.gains.get(side) for side in sides}
        for run, each in estimates.items()
    ]
    write_csv(file := folder / "exploitability.csv", rows)
    return file


def _elo_curve(standings: Standings) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes, curves = figure.subplots(), dict[tuple[str, str], list[list[float]]]()
    for row in standings.ratings:
        point = [row[key] for key in ("env_steps", "elo", "elo_low", "elo_high")]
        curves.setdefault((row["run"], row["side"]), []).append(point)
    lines = []
    for points in curves.values():
        steps, elo, low, high = np.array(points).T
        lines += axes.plot(steps, elo, marker=".")
        axes.fill_between(steps, low, high, alpha=0.25, color=lines[-1].get_color())
    if mixture := [row for row in standings.ratings if row["equilibrium"]]:
        steps, elo, share = np.array([[row["env_steps"], row["elo"], row["equilibrium"]] for row in mixture]).T
        axes.scatter(steps, elo, s=20 + 400 * share, facecolors="none", edgecolors="black", zorder=3)
        axes.set_title("A ring's area shows the snapshot's share of the equilibrium", fontsize="medium")
    if len(curves) > 1:
        axes.legend(lines, [as_text(" ".join(key).strip()) for key in curves])
    axes.set(xlabel="env steps", ylabel="Elo above the first, with 95% interval")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    return figure


def _heatmap(standings: Standings) -> Figure:
    names = [entrant.name for entrant in standings.entrants]
    figure = Figure(figsize=(8, 7), layout="constrained")
    draw_win_rates(figure.subplots(), standings.win_rates, names, names)
    return figure
