"""The commands and their flags."""

import errno
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import relive

app = typer.Typer(
    help="Train, evaluate and check reinforcement-learning agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Preset = Annotated[str | None, typer.Argument(metavar="[PRESET]", help="A preset from `relive list`, or a file.")]
ConfigFile = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A YAML, JSON or TOML config.")]
EnvId = Annotated[str | None, typer.Option("--env", metavar="ID", help="Sets env.id.")]
AgentName = Annotated[str | None, typer.Option("--agent", metavar="NAME", help="Sets agent.name.")]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Changes one key. Repeatable.")]
Trust = Annotated[bool, typer.Option("--trust", help="Import the run's own code, which runs it.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(relive.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    if not {"-h", "--help"} & set(sys.argv):
        relive.train  # noqa: B018  Every command needs it, and the package's own import is the quick one.


@app.command()
def train(
    preset: Preset = None,
    config: ConfigFile = None,
    env: EnvId = None,
    agent: AgentName = None,
    settings: Settings = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Sets train.seed.")] = None,
    num_envs: Annotated[int | None, typer.Option(metavar="N", help="Sets system.num_envs.")] = None,
    run_dir: Annotated[Path | None, typer.Option(metavar="DIR", help="By default a new folder in runs/.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --run-dir, or the latest.")] = False,
    init_from: Annotated[Path | None, typer.Option(metavar="RUN", help="Start from this run's best policy.")] = None,
) -> None:
    """Train an agent, and keep its metrics and checkpoints in a run folder."""
    from relive.cli.training import run_training

    flags = {"env.id": env, "agent.name": agent, "train.seed": seed, "system.num_envs": num_envs}
    run_training(preset, config, _overrides(settings, flags), run_dir, resume, init_from)


@app.command("eval")
def evaluate(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder or a checkpoint.")],
    checkpoint: Annotated[str, typer.Option(metavar="best|last|N", help="N is a checkpoint's steps.")] = "best",
    settings: Settings = None,
    episodes: Annotated[int, typer.Option(min=1, metavar="N", help="How many to play.")] = 10,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Chooses the episodes.")] = 0,
    sample: Annotated[bool, typer.Option("--sample", help="Draw actions instead of taking the best.")] = False,
    video: Annotated[Path | None, typer.Option(metavar="FILE", help="Record to a .gif or .mp4.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    trust: Trust = False,
) -> None:
    """Play fresh episodes with a stored policy."""
    from relive.cli.inspecting import print_evaluation

    options = {"checkpoint": checkpoint, "episodes": episodes, "seed": seed, "trust": trust, "video": video}
    print_evaluation(run, as_json, overrides=_overrides(settings, {}), deterministic=not sample, **options)


@app.command()
def verify(
    preset: Preset = None,
    config: ConfigFile = None,
    env: EnvId = None,
    agent: AgentName = None,
    settings: Settings = None,
) -> None:
    """Show a config's pipeline, and check its buffer on known answers."""
    from relive.cli.inspecting import print_verification
    from relive.cli.training import config_from

    if not print_verification(config_from(preset, config, _overrides(settings, {"env.id": env, "agent.name": agent}))):
        raise typer.Exit(1)


@app.command("list")
def list_choices() -> None:
    """List the presets, agents, buffers and bundled envs."""
    from relive.cli.inspecting import print_choices

    print_choices()


def main() -> None:
    """Exit with 0 when done, 2 when the input was refused, and 1 otherwise."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")  # Not every terminal can show γ.
    try:
        app(prog_name="relive")
    except Exception as error:
        from relive.core.errors import InputError, NotFiniteError
        from relive.envs.worker import WorkerError
        from relive.replay.allocation import TooLargeError

        is_refusal = isinstance(error, InputError | TooLargeError)
        # A full disk is no bug either, but an OSError from the user's env needs its traceback.
        is_disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
        if not (is_refusal or is_disk_full or isinstance(error, NotFiniteError | WorkerError)):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if is_refusal else 1)


def _overrides(settings: list[str] | None, flags: dict[str, Any]) -> dict[str, Any]:
    from relive.core.errors import InputError
    from relive.train.config_files import parse_yaml

    overrides = {}
    for setting in settings or []:
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set: expected KEY=VALUE, such as train.seed=3, got {setting!r}.")
        overrides[key.strip()] = parse_yaml(value, f"--set {key}")
    return overrides | {key: value for key, value in flags.items() if value is not None}
