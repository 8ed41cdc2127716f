"""`relive tournament`."""

import json
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from dataclasses import asdict
from itertools import starmap
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track

from relive.core.errors import InputError
from relive.league import Standings, run_tournament
from relive.league.rating.exploitability import Exploitability, check_budget, estimate_exploitability
from relive.league.rating.outputs import write_exploitability, write_standings


def print_tournament(
    runs: list[Path],
    output: Path | None,
    heatmap: bool,
    as_json: bool,
    exploit: dict[str, Any] | None = None,
    **options: Any,
) -> None:
    """`exploit` is the budget of each estimate of exploitability, or None for no estimates."""
    folder = output or (runs[0].parent if runs[0].is_file() else runs[0]) / "tournament"
    if any(part.is_file() for part in (folder, *folder.parents)):
        raise InputError(f"--output: {folder} is, or lies in, a file.")
    if exploit is not None:
        check_budget(**exploit)
    summary, lines, files = dict[str, Any](), list[str](), list[Path]()
    with redirect_stdout(sys.stderr):  # What a game prints must not end up in the JSON.
        if exploit is None or len(runs) > 1 or not runs[0].is_file():  # One policy alone has nobody to meet.
            standings = run_tournament(runs, cache=folder / "games.jsonl", progress=_with_bar, **options)
            files += write_standings(standings, folder, heatmap=heatmap)
            summary |= standings.summary()
            lines += _lines(standings)
        if exploit is not None:
            how = exploit | {key: options[key] for key in ("greedy", "seed", "trust")}
            found = {str(run): estimate_exploitability(run, show_progress=print, **how) for run in dict.fromkeys(runs)}
            files.append(write_exploitability(found, folder))
            summary["exploitability"] = [{"run": run, **asdict(each)} for run, each in found.items()]
            lines += starmap(_exploitability_line, found.items())
    if as_json:
        print(json.dumps(summary))
    else:
        print(*lines, f"Wrote {', '.join(file.name for file in files)} to {folder}", sep="\n")


def _with_bar(pairs: list[Any]) -> Iterable[Any]:
    return track(pairs, "Playing", console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())


def _lines(standings: Standings) -> Iterable[str]:
    names = [f"{row['name']} {row['side']}".strip() for row in standings.ratings]
    width = max(*map(len, names), len("Snapshot"))
    yield f"{'Snapshot':{width}}  {'Steps':>11}  {'Elo':>6}  {'95% interval':>15}  Equilibrium  Wins, draws, losses"
    for name, row in zip(names, standings.ratings, strict=True):
        interval, record = f"{row['elo_low']:.0f} to {row['elo_high']:.0f}", "{wins}, {draws}, {losses}".format(**row)
        share = f"{row['equilibrium']:.1%}" if row["equilibrium"] else "-"
        yield f"{name:{width}}  {row['env_steps']:>11,}  {row['elo']:>6.0f}  {interval:>15}  {share:>11}  {record}"
    yield f"\n{standings.results.sum():,} games, {standings.new_games:,} of them new."
    if unmet := standings.unmet_pairs:
        yield f"The equilibrium goes by Elo for {unmet:,} pairs that have not met. --tournament-mode full plays them."
    for row in standings.regressions:
        yield "Late loses to early: {later} scores {win_rate:.0%} against {earlier} (p = {p_value:.2g})".format(**row)
    if not standings.regressions:
        yield "No snapshot is significantly beaten by an earlier one that it met."
    for cycle in standings.cycles:
        yield f"Cycle: {' beats '.join([*cycle, cycle[0]])}"


def _exploitability_line(run: str, found: Exploitability) -> str:
    gains = ", ".join(f"{side} {gain:.3g}" for side, gain in found.gains.items())
    line = (
        f"Exploitability of {run}: at least {found.estimate:.3g} ± {found.margin:.2g} a game ({gains}), "
        f"by best responses of {found.steps:,} steps."
    )
    if min(found.gains.values()) < -2 * found.margin:
        line += " A response played worse than the policy itself, so this says little. Raise --exploit-minutes."
    return line
