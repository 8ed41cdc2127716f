"""The flags that several commands share."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

Preset = Annotated[
    str | None, typer.Argument(metavar="PRESET", help="A preset from `relive list presets`, or a config file.")
]
ConfigFile = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A YAML, JSON or TOML config.")]
EnvId = Annotated[
    str | None,
    typer.Option("--env", metavar="ID", help="A Gymnasium id, FILE.py:CLASS, a PettingZoo game or godot (env.id)."),
]
AgentName = Annotated[
    str | None, typer.Option("--agent", metavar="NAME", help="An algorithm from `relive list agents` (agent.name).")
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key from `relive list keys`. Can be repeated."),
]
Seed = Annotated[int | None, typer.Option(metavar="N", help="The random seed (train.seed).")]
NumEnvs = Annotated[int | None, typer.Option(metavar="N", help="How many copies of the env run (system.num_envs).")]
Minutes = Annotated[float | None, typer.Option(metavar="M", help="How long to train (train.max_seconds).")]
RunDir = Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder. By default a new one in runs/.")]
Resume = Annotated[bool, typer.Option("--resume", help="Continue the run in --run-dir, or else the latest run.")]
InitFrom = Annotated[Path | None, typer.Option(metavar="RUN", help="Start from the weights of this run's best policy.")]
Data = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Learn from recorded episodes, by default with bc (offline.path)."),
]
PerEnvOpponents = Annotated[
    bool,
    typer.Option("--per-env-opponent-sampling", help="Self-play: each env draws its own opponent (league.assignment)."),
]
PoolSize = Annotated[
    int | None, typer.Option(metavar="N", help="Self-play: how many past opponents to keep (league.pool_size).")
]
PoolExploration = Annotated[
    float | None,
    typer.Option(metavar="P", help="Self-play: the probability of an old opponent (league.exploration)."),
]
Jobs = Annotated[
    int | None,
    typer.Option(min=1, max=4_096, metavar="N", help="How many runs train at once. By default one for each core."),
]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder or a checkpoint.")]
Checkpoint = Annotated[
    str, typer.Option(metavar="best|last|N", help="Which policy to use. N is the step of a checkpoint.")
]
Side = Annotated[
    str | None, typer.Option(metavar="NAME", help="Whose policy to use, in a game where each side has its own.")
]
Sample = Annotated[bool, typer.Option("--sample", help="Sample actions from the policy, instead of the greedy ones.")]
Simulations = Annotated[
    int,
    typer.Option(min=0, metavar="N", help="Tree-search simulations for each move of alphazero. 0 means no search."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Trust = Annotated[
    bool, typer.Option("--trust", help="Allow running the Python code that the run names, such as your own env.")
]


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
