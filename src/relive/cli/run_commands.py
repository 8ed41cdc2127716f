"""The commands that start from a run folder, and their flags."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from relive.cli import options
from relive.cli.options import overrides_from

SampleOrGreedy = Annotated[
    bool | None,
    typer.Option("--sample/--greedy", help="Draw actions, or take the best. By default, the way that scored better."),
]


def evaluate(
    run: options.Run,
    checkpoint: options.Checkpoint = "best",
    settings: options.Settings = None,
    episodes: Annotated[int, typer.Option(min=1, metavar="N", help="How many to play.")] = 10,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Chooses the episodes.")] = 0,
    sample: SampleOrGreedy = None,
    video: Annotated[Path | None, typer.Option(metavar="FILE", help="Record to a .gif or .mp4.")] = None,
    as_json: options.AsJson = False,
    trust: options.Trust = False,
    simulations: options.Simulations = 0,
) -> None:
    """Play fresh episodes with a stored policy."""
    from relive.cli.inspecting import print_evaluation

    given = {"checkpoint": checkpoint, "episodes": episodes, "seed": seed, "trust": trust, "video": video}
    given["simulations"] = simulations
    deterministic = None if sample is None else not sample
    print_evaluation(run, as_json, overrides=overrides_from(settings, {}), deterministic=deterministic, **given)


def watch(
    run: options.Run,
    checkpoint: Annotated[
        str, typer.Option(metavar="newest|best|last|N", help="N is a checkpoint's steps.")
    ] = "newest",
    settings: options.Settings = None,
    episodes: Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after so many.")] = None,
    fps: Annotated[float | None, typer.Option(metavar="N", help="Steps a second. By default the env's own.")] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Chooses the episodes.")] = 0,
    sample: SampleOrGreedy = None,
    opponent: Annotated[
        str | None, typer.Option(metavar="NAME", help="A scripted player for a league. By default it plays itself.")
    ] = None,
    trust: options.Trust = False,
) -> None:
    """Show a run's newest policy playing in a window, also while the run trains."""
    from relive.cli.watching import watch_run

    given: dict[str, Any] = {"episodes": episodes, "fps": fps, "seed": seed, "sample": sample, "opponent": opponent}
    watch_run(run, checkpoint, overrides_from(settings, {}), trust=trust, **given)


def control(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a run that is training.")],
    name: Annotated[
        str,
        typer.Argument(
            metavar="[CONTROL]",
            help="status, n-step, diversity, greedy, pause, resume, epsilon, expert-ratio, save or quit.",
        ),
    ] = "status",
    value: Annotated[str | None, typer.Argument(metavar="[VALUE]", help="on, off, auto or a number.")] = None,
) -> None:
    """Change a run while it trains, or show how it stands."""
    from relive.runs.mailbox import send_command

    result = send_command(run, name.lower(), value)
    print(result if isinstance(result, str) else json.dumps(result, indent=2, ensure_ascii=False))


def tournament(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="League runs, or policy files.")],
    tournament_mode: Annotated[str, typer.Option(metavar="sequential|full|sparse", help="Who meets.")] = "sequential",
    window_size: Annotated[int, typer.Option(min=1, metavar="N", help="Sequential: neighbours to meet.")] = 3,
    anchors: Annotated[int, typer.Option(min=1, metavar="N", help="Sparse: snapshots that meet all.")] = 5,
    every: Annotated[int, typer.Option(min=1, metavar="N", help="Take every N-th snapshot, and the last.")] = 1,
    episodes: Annotated[int, typer.Option(min=2, metavar="N", help="Games of each pair, half on each side.")] = 200,
    opening_moves: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Random moves that start each game: 2, or 0 for mmd.")
    ] = None,
    greedy: Annotated[bool, typer.Option("--greedy", help="Take the best actions instead of drawing them.")] = False,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Chooses the games.")] = 0,
    output: Annotated[Path | None, typer.Option(metavar="DIR", help="By default tournament/ in the first run.")] = None,
    output_heatmap: Annotated[bool, typer.Option(help="Draw the win rates.")] = True,
    as_json: options.AsJson = False,
    trust: options.Trust = False,
    exploitability: Annotated[
        bool, typer.Option("--exploitability", help="Train a best response against each run's final policy.")
    ] = False,
    exploit_minutes: Annotated[float | None, typer.Option(metavar="M", help="For each estimate. 1 by default.")] = None,
    exploit_steps: Annotated[int | None, typer.Option(metavar="N", help="For each estimate, not minutes.")] = None,
) -> None:
    """Rate the snapshots of one league run or several."""
    from relive.cli.rating import print_tournament

    who = {"mode": tournament_mode, "window_size": window_size, "anchors": anchors, "every": every, "trust": trust}
    how = {"episodes": episodes, "opening_moves": opening_moves, "greedy": greedy, "seed": seed}
    limits = {"minutes": exploit_minutes, "steps": exploit_steps}
    budget = {key: limit for key, limit in limits.items() if limit is not None}
    exploit = budget if exploitability or budget else None
    print_tournament(runs, output, output_heatmap, as_json, exploit, **who, **how)


def play(
    run: options.Run,
    checkpoint: options.Checkpoint = "best",
    side: Annotated[str | None, typer.Option(metavar="NAME", help="Your side. By default the first.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, metavar="N", help="Fixes the game's chances.")] = None,
    sample: SampleOrGreedy = None,
    trust: options.Trust = False,
    simulations: options.Simulations = 0,
    show_values: Annotated[
        bool, typer.Option("--show-values", help="Show what alphazero thinks of each move.")
    ] = False,
) -> None:
    """Play a turn-based game against a league's policy."""
    from relive.league.human import play_in_terminal

    search: dict[str, Any] = {"simulations": simulations, "show_values": show_values}
    play_in_terminal(run, checkpoint=checkpoint, side=side, seed=seed, sample=sample, trust=trust, **search)


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders, or folders of them.")],
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="By default report.html in the first.")] = None,
) -> None:
    """Write one self-contained HTML page about some runs."""
    from relive.runs.report import write_report

    print(f"Wrote {write_report(runs, output)}")


def export(
    run: options.Run,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The .onnx file to write.")],
    checkpoint: options.Checkpoint = "best",
    side: options.Side = None,
    sample: SampleOrGreedy = None,
    layout: Annotated[
        str, typer.Option("--format", metavar="onnx|godot", help="With godot, what the RL Agents plugin loads.")
    ] = "onnx",
    logits: Annotated[bool, typer.Option("--logits", help="Also put out the score of each choice.")] = False,
    values: Annotated[bool, typer.Option("--values", help="Also put out the return that is expected.")] = False,
    trust: options.Trust = False,
) -> None:
    """Write a policy as ONNX, with its observation transform inside."""
    from relive.core.errors import InputError, suggest
    from relive.integrations.onnx import export_godot, export_onnx
    from relive.runs.policies import read_policy
    from relive.train import load_policy
    from relive.train.evaluation.sampling import stored_way

    writers = {"onnx": partial(export_onnx, logits=logits, values=values), "godot": partial(export_godot)}
    if (layout := layout.lower()) not in writers:
        raise InputError(f"--format: unknown format {layout!r}. {suggest(layout, writers)}")
    if layout == "godot" and (logits or values):
        raise InputError("Godot's plugin reads only `output`, which holds the logits. Leave out --logits and --values.")
    policy = load_policy(run, checkpoint=checkpoint, side=side, trust=trust)
    if sample is None:
        sample = stored_way(run, read_policy(run, checkpoint)) == "sampled"
    signature = writers[layout](policy, file, deterministic=not sample)
    way = "draws its actions at random (--greedy takes the best)" if sample else "takes the best actions"
    print(f"Wrote {file}, and onnxruntime agrees with the policy. It {way}.", *signature, sep="\n  ")
