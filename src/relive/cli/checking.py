"""`relive check`. The config is read in the checking process too, since that runs the user's code."""

from __future__ import annotations

import json
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import relive
from relive.cli import options

if TYPE_CHECKING:
    from relive.checks.findings import Report, Result
    from relive.checks.supervisor import Clock

_WIDTH = 110
_INDENT = 9


def check(
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    env: options.EnvId = None,
    settings: options.Settings = None,
    seconds: Annotated[float, typer.Option(metavar="N", min=3, max=86_400, help="The time limit of the check.")] = 12,
    as_json: options.AsJson = False,
) -> None:
    """Check that an env or a game is fit to train on.

    The exit status is 1 if it has errors.
    """
    from relive.checks.supervisor import run_supervised

    # A Godot game runs in a process of its own already, and may connect only long after `seconds`.
    report = None if _is_godot(env) else run_supervised(partial(run_checks, preset, config, env, settings), seconds)
    if report is None or _is_godot(report.facts.get("env")):
        report = _check_godot(preset, config, env, settings, seconds)
    if as_json:
        findings = [finding._asdict() for finding in report.findings]
        print(json.dumps({"ok": not report.has_errors, **report.facts, "findings": findings}))
    else:
        _print_report(report)
    if report.has_errors:
        raise typer.Exit(1)


def _is_godot(env_id: object) -> bool:
    """`envs.godot.settings.is_godot` without its imports, which would delay every check."""
    return str(env_id).lower() == "godot"


def _check_godot(
    preset: str | None, file: Path | None, env_id: str | None, settings: list[str] | None, seconds: float
) -> Report:
    from relive.checks.godot import check_godot
    from relive.checks.statistics import Scaling

    relive.train  # noqa: B018  The package's own import is the quick one.
    from relive.cli.training import config_from

    config = config_from(preset, file, options.overrides_from(settings, {"env.id": env_id}))
    return check_godot(config.env, Scaling.of(config.agent), seconds)


def run_checks(
    preset: str | None, file: Path | None, env_id: str | None, settings: list[str] | None, clock: Clock
) -> Iterator[Result]:
    """Check the env or the game that the flags name."""
    from relive.checks.findings import Fact, Finding, IfStopped
    from relive.checks.statistics import Scaling
    from relive.checks.suite import check_env, open_env
    from relive.core.errors import InputError
    from relive.envs import EnvConfig

    if env_id and not (preset or file or settings):
        # Reading a whole config imports torch, which would take seconds of the time.
        sys.path.insert(0, str(Path.cwd()))
        if subject := open_env(EnvConfig(id=env_id), [], Scaling(), clock):
            yield Fact("env", env_id)
            yield from check_env(subject)
            return

    problem = "Loading relive took all of the time, so nothing was checked."
    yield IfStopped(Finding("error", "unfinished", problem, "Run it again, or allow more time with --seconds."))
    relive.train  # noqa: B018  The package's own import is the quick one.
    from relive.cli.training import config_from

    yield IfStopped(None)
    config = config_from(preset, file, options.overrides_from(settings, {"env.id": env_id}))
    if config.env.id is None:
        raise InputError("env.id is not set, so there is no env to check. Name one with --env.")
    yield Fact("env", config.env.id)
    if _is_godot(config.env.id):
        return
    scaling = Scaling.of(config.agent)
    if config.league is None and (subject := open_env(config.env, config.imports, scaling, clock)):
        yield from check_env(subject)
    else:
        from relive.league.checks import check_game

        yield from check_game(config, scaling, clock)


def _print_report(report: Report) -> None:
    print(*_facts(report), "", sep="\n")
    for finding in report.findings:
        print(_paragraph(finding.level, f"[{finding.check}] {finding.problem}"))
        print(_paragraph("", finding.advice), end="\n\n")
    counts = Counter(finding.level for finding in report.findings)
    tally = ", ".join(f"{count} {level}{'s' * (count > 1)}" for level, count in counts.items())
    if any(finding.level == "error" and finding.check != "unfinished" for finding in report.findings):
        verdict = "Not fit to train on"
    elif any(finding.check == "unfinished" for finding in report.findings):
        verdict = "Not fully checked"
    else:
        verdict = "Fit to train on"
    print(f"{verdict}: {tally or 'nothing found'}.")


def _facts(report: Report) -> Iterator[str]:
    facts = report.facts
    names = ("env", "players", "agents", "observation_space", "action_space")
    rows = {name.replace("_", " "): facts.get(name) for name in names}
    if "steps" in facts:
        play = f"{facts['episodes']:,} episodes in {facts['steps']:,} steps"
        if "mean_return" in facts:
            play = f"return {facts['mean_return']:.4g} ± {facts['std_return']:.3g} over {play}"
        rows["random play"] = play + (f", as {facts['seat']}" if "seat" in facts else "")
        speed = float(facts["steps_per_second"])
        rows["speed"] = f"{speed:,.{0 if speed >= 10 else 2}f} steps a second"
    for name, value in rows.items():
        if value is not None:
            yield f"{name:19}{textwrap.shorten(str(value), 2 * _WIDTH, placeholder=' ...')}"


def _paragraph(label: str, text: str) -> str:
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=label.ljust(_INDENT),
        subsequent_indent=" " * _INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )
