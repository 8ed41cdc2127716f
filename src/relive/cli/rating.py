"""`relive tournament`."""

import json
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track

from relive.core.errors import InputError
from relive.league import Standings, run_tournament
from relive.league.rating.outputs import write_standings


def print_tournament(runs: list[Path], output: Path | None, heatmap: bool, as_json: bool, **options: Any) -> None:
    folder = output or (runs[0].parent if runs[0].is_file() else runs[0]) / "tournament"
    if any(part.is_file() for part in (folder, *folder.parents)):
        raise InputError(f"--output: {folder} is, or lies in, a file.")
    with redirect_stdout(sys.stderr):  # What a game prints must not end up in the JSON.
        standings = run_tournament(runs, cache=folder / "games.jsonl", progress=_with_bar, **options)
    files = write_standings(standings, folder, heatmap=heatmap)
    if as_json:
        print(json.dumps(standings.summary()))
    else:
        print(*_lines(standings), f"Wrote {', '.join(file.name for file in files)} to {folder}", sep="\n")


def _with_bar(pairs: list[Any]) -> Iterable[Any]:
    return track(pairs, "Playing", console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())


def _lines(standings: Standings) -> Iterable[str]:
    names = [f"{row['name']} {row['side']}".strip() for row in standings.ratings]
    width = max(*map(len, names), len("Snapshot"))
    yield f"{'Snapshot':{width}}  {'Steps':>11}  {'Elo':>6}  {'95% interval':>15}  Wins, draws, losses"
    for name, row in zip(names, standings.ratings, strict=True):
        interval, record = f"{row['elo_low']:.0f} to {row['elo_high']:.0f}", "{wins}, {draws}, {losses}".format(**row)
        yield f"{name:{width}}  {row['env_steps']:>11,}  {row['elo']:>6.0f}  {interval:>15}  {record}"
    yield f"\n{standings.results.sum():,} games, {standings.new_games:,} of them new."
    for row in standings.regressions:
        yield "Late loses to early: {later} scores {win_rate:.0%} against {earlier} (p = {p_value:.2g})".format(**row)
    if not standings.regressions:
        yield "No snapshot is significantly beaten by an earlier one that it met."
    for cycle in standings.cycles:
        yield f"Cycle: {' beats '.join([*cycle, cycle[0]])}"
