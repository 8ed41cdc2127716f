"""The flags that several commands share."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

Preset = Annotated[str | None, typer.Argument(metavar="[PRESET]", help="A preset from `relive list`, or a file.")]
ConfigFile = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A YAML, JSON or TOML config.")]
EnvId = Annotated[str | None, typer.Option("--env", metavar="ID", help="Sets env.id.")]
AgentName = Annotated[str | None, typer.Option("--agent", metavar="NAME", help="Sets agent.name.")]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Changes one key. Repeatable.")]
Seed = Annotated[int | None, typer.Option(metavar="N", help="Sets train.seed.")]
NumEnvs = Annotated[int | None, typer.Option(metavar="N", help="Sets system.num_envs.")]
Minutes = Annotated[float | None, typer.Option(metavar="M", help="Train for this long. Sets train.max_seconds.")]
RunDir = Annotated[Path | None, typer.Option(metavar="DIR", help="By default a new folder in runs/.")]
Resume = Annotated[bool, typer.Option("--resume", help="Continue the run in --run-dir, or the latest.")]
InitFrom = Annotated[Path | None, typer.Option(metavar="RUN", help="Start from this run's best policy.")]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder or a checkpoint.")]
Checkpoint = Annotated[str, typer.Option(metavar="best|last|N", help="N is a checkpoint's steps.")]
Side = Annotated[str | None, typer.Option(metavar="NAME", help="For a league whose sides have their own policies.")]
Sample = Annotated[bool, typer.Option("--sample", help="Draw actions instead of taking the best.")]
Simulations = Annotated[
    int, typer.Option(min=0, metavar="N", help="How far alphazero searches for each move. 0 is the network alone.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Trust = Annotated[bool, typer.Option("--trust", help="Import the run's own code, which runs it.")]


def overrides_from(settings: list[str] | None, flags: dict[str, Any]) -> dict[str, Any]:
    from relive.config.files import parse_yaml
    from relive.core.errors import InputError

    overrides = {}
    for setting in settings or []:
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set: expected KEY=VALUE, such as train.seed=3, got {setting!r}.")
        key = key.strip()
        # A token is taken as typed: YAML would change 007, and quote a bad one in its error.
        overrides[key] = value if key.lower() == "server.token" else parse_yaml(value, f"--set {key}")
    return overrides | {key: value for key, value in flags.items() if value is not None}


def seconds_from(minutes: float | None) -> float | None:
    from relive.core.errors import InputError

    if minutes is not None and not 0 < 60 * minutes < math.inf:
        raise InputError(f"--minutes: expected a number above 0, got {minutes:g}.")
    return None if minutes is None else 60 * minutes


def with_one_seed_per_flag(arguments: list[str]) -> list[str]:
    """Rewrite `--seeds 0 1 2` and `--seeds 0,1,2`, since an option takes a fixed number of values."""
    rewritten: list[str] = []
    for argument in arguments:
        if "--seeds" in rewritten[-2:] and argument.replace(",", "").isdecimal():
            for seed in filter(None, argument.split(",")):
                rewritten += [seed] if rewritten[-1] == "--seeds" else ["--seeds", seed]
        else:
            rewritten.append(argument)
    return rewritten
