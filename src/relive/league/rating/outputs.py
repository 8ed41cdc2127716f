"""A tournament's files: tables, the Elo curve and the heatmap."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from relive.core.files import atomic_write, write_csv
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
