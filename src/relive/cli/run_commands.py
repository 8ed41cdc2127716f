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
    typer.Option(
        "--sample/--greedy", help="Sample actions, or take the greedy ones. By default, whichever scored better."
    ),
]


def evaluate(
    run: options.Run,
    checkpoint: options.Checkpoint = "best",
    settings: options.Settings = None,
    episodes: Annotated[int, typer.Option(min=1, metavar="N", help="How many episodes to play.")] = 10,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The random seed of the episodes.")] = 0,
    sample: SampleOrGreedy = None,
    video: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a .gif or .mp4 of the episodes.")
    ] = None,
    as_json: options.AsJson = False,
    trust: options.Trust = False,
    simulations: options.Simulations = 0,
) -> None:
    """Score a trained policy on new episodes."""
    from relive.cli.inspecting import print_evaluation

    given = {"checkpoint": checkpoint, "episodes": episodes, "seed": seed, "trust": trust, "video": video}
    given["simulations"] = simulations
    deterministic = None if sample is None else not sample
    print_evaluation(run, as_json, overrides=overrides_from(settings, {}), deterministic=deterministic, **given)


def watch(
    run: options.Run,
    checkpoint: Annotated[
        str, typer.Option(metavar="newest|best|last|N", help="Which policy to show. N is the step of a checkpoint.")
    ] = "newest",
    settings: options.Settings = None,
    episodes: Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after this many episodes.")] = None,
    fps: Annotated[
        float | None, typer.Option(metavar="N", help="Steps per second. By default the env's render_fps.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The random seed of the episodes.")] = 0,
    sample: SampleOrGreedy = None,
    opponent: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A scripted opponent. By default a self-play policy plays itself."),
    ] = None,
    trust: options.Trust = False,
) -> None:
    """Watch a policy play, during training or after it."""
    from relive.cli.watching import watch_run

    given: dict[str, Any] = {"episodes": episodes, "fps": fps, "seed": seed, "sample": sample, "opponent": opponent}
    watch_run(run, checkpoint, overrides_from(settings, {}), trust=trust, **given)


def control(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a run that is training.")],
    name: Annotated[
        str,
        typer.Argument(
            metavar="CONTROL",
            help="status, n-step, diversity, greedy, pause, resume, epsilon, expert-ratio, save or quit.",
        ),
    ] = "status",
    value: Annotated[str | None, typer.Argument(metavar="VALUE", help="on, off, auto or a number.")] = None,
) -> None:
    """Change a run while it trains, or show its status."""
    from relive.runs.mailbox import send_command

    result = send_command(run, name.lower(), value)
    print(result if isinstance(result, str) else json.dumps(result, indent=2, ensure_ascii=False))


def tournament(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Self-play runs, or policy files.")],
    tournament_mode: Annotated[
        str, typer.Option(metavar="sequential|full|sparse", help="Which pairs of snapshots play.")
    ] = "sequential",
    window_size: Annotated[
        int, typer.Option(min=1, metavar="N", help="Sequential: how many neighbours each plays.")
    ] = 3,
    anchors: Annotated[int, typer.Option(min=1, metavar="N", help="Sparse: how many snapshots play all others.")] = 5,
    every: Annotated[int, typer.Option(min=1, metavar="N", help="Take every N-th snapshot, and the last.")] = 1,
    episodes: Annotated[int, typer.Option(min=2, metavar="N", help="Games for each pair, half on each side.")] = 200,
    opening_moves: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Random moves that start each game: 2, or 0 for mmd.")
    ] = None,
    greedy: Annotated[bool, typer.Option("--greedy", help="Take the greedy actions instead of sampling.")] = False,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The random seed of the games.")] = 0,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder to write. By default tournament/ in the first run.")
    ] = None,
    output_heatmap: Annotated[bool, typer.Option(help="Draw a heat map of the win rates.")] = True,
    as_json: options.AsJson = False,
    trust: options.Trust = False,
    exploitability: Annotated[
        bool, typer.Option("--exploitability", help="Train a best response against each run's final policy.")
    ] = False,
    exploit_minutes: Annotated[
        float | None, typer.Option(metavar="M", help="Minutes for each best response. By default 1.")
    ] = None,
    exploit_steps: Annotated[
        int | None, typer.Option(metavar="N", help="Steps for each best response, instead of minutes.")
    ] = None,
) -> None:
    """Give Elo ratings to the snapshots of self-play runs."""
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
    seed: Annotated[int | None, typer.Option(min=0, metavar="N", help="The random seed of the game.")] = None,
    sample: SampleOrGreedy = None,
    trust: options.Trust = False,
    simulations: options.Simulations = 0,
    show_values: Annotated[bool, typer.Option("--show-values", help="Show alphazero's estimate of each move.")] = False,
) -> None:
    """Play a turn-based game against a self-play policy."""
    from relive.league.human import play_in_terminal

    search: dict[str, Any] = {"simulations": simulations, "show_values": show_values}
    play_in_terminal(run, checkpoint=checkpoint, side=side, seed=seed, sample=sample, trust=trust, **search)


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders, or folders of them.")],
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The file to write. By default report.html in the first RUN.")
    ] = None,
    videos: Annotated[int, typer.Option(min=0, metavar="N", help="How many of the best groups get a video.")] = 2,
    trust: options.Trust = False,
) -> None:
    """Write an HTML page that shows and compares runs."""
    from relive.train.evaluation.report_videos import write_report_with_videos

    show_progress = partial(print, flush=True)
    path = write_report_with_videos(runs, output, trust=trust, videos=videos, show_progress=show_progress)
    print(f"Wrote {path}")


def export(
    run: options.Run,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The .onnx file to write.")],
    checkpoint: options.Checkpoint = "best",
    side: options.Side = None,
    sample: SampleOrGreedy = None,
    layout: Annotated[
        str, typer.Option("--format", metavar="onnx|godot", help="godot is the model that Godot RL Agents loads.")
    ] = "onnx",
    logits: Annotated[bool, typer.Option("--logits", help="Also output the score of each discrete action.")] = False,
    values: Annotated[bool, typer.Option("--values", help="Also output the expected return.")] = False,
    trust: options.Trust = False,
) -> None:
    """Export a policy as an ONNX model, for use in a game."""
    from relive.core.errors import InputError, suggest
    from relive.integrations.onnx import export_godot, export_onnx
    from relive.runs.policies import read_policy, stored_stage
    from relive.train import load_policy
    from relive.train.evaluation.sampling import stored_way

    writers = {"onnx": partial(export_onnx, logits=logits, values=values), "godot": partial(export_godot)}
    if (layout := layout.lower()) not in writers:
        raise InputError(f"--format: unknown format {layout!r}. {suggest(layout, writers)}")
    if layout == "godot" and (logits or values):
        raise InputError("Godot's plugin reads only `output`, which holds the logits. Leave out --logits and --values.")
    policy = load_policy(run, checkpoint=checkpoint, side=side, trust=trust)
    stored = read_policy(run, checkpoint)
    if sample is None:
        sample = stored_way(run, stored) == "sampled"
    signature = writers[layout](policy, file, deterministic=not sample)
    way = "draws its actions at random (--greedy takes the best)" if sample else "takes the best actions"
    print(f"Wrote {file}, and onnxruntime agrees with the policy. It {way}.", *signature, sep="\n  ")
    if stage := stored_stage(stored):
        print(f"It was trained {'only ' * stage.is_early}up to {stage}.")
