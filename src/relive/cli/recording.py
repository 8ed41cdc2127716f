"""`relive record`, and its flags."""

from pathlib import Path
from typing import Annotated

import typer

from relive.cli import options
from relive.cli.options import overrides_from


def record(
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    env: options.EnvId = None,
    settings: options.Settings = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="The file to write. By default a new one in demos/."),
    ] = None,
    append: Annotated[bool, typer.Option("--append", help="Add to the episodes that --output holds.")] = False,
    minari: Annotated[str | None, typer.Option(metavar="ID", help="Save a Minari data set instead.")] = None,
    script: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:NAME", help="Let a function from observation to action play, or `random`."),
    ] = None,
    policy: Annotated[Path | None, typer.Option(metavar="RUN", help="Let this run's policy play.")] = None,
    checkpoint: options.Checkpoint = "best",
    sample: options.Sample = False,
    trust: options.Trust = False,
    episodes: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Stop after this many episodes. By default 10; at the keyboard, Esc stops."
        ),
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after this many steps.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, metavar="N", help="The random seed. By default a new one.")] = None,
    keys: Annotated[
        str | None, typer.Option(metavar="KEY=ACTION,...", help="The action of each key, as in left=0,right=2,none=1.")
    ] = None,
    fps: Annotated[float | None, typer.Option(metavar="N", help="Steps per second at the keyboard.")] = None,
) -> None:
    """Record episodes that you, a script or a policy play."""
    from relive.cli.recording_session import Options, run_recording

    chosen = Options(
        output, append, minari, script, policy, checkpoint, sample, trust, episodes, steps, seed, keys, fps
    )
    run_recording(preset, config, overrides_from(settings, {"env.id": env}), chosen)
