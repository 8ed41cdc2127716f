"""The commands that start from a config, and their flags."""

from pathlib import Path
from typing import Annotated, Any

import typer

from relive.cli import options
from relive.cli.options import overrides_from, seconds_from


def train(
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    env: options.EnvId = None,
    agent: options.AgentName = None,
    settings: options.Settings = None,
    seed: options.Seed = None,
    minutes: options.Minutes = None,
    seeds: Annotated[list[int] | None, typer.Option(metavar="N...", help="Train each, and summarise them.")] = None,
    num_envs: options.NumEnvs = None,
    run_dir: options.RunDir = None,
    resume: options.Resume = False,
    init_from: options.InitFrom = None,
    data: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Learn from recorded play, by default with bc. Sets offline.path."),
    ] = None,
    per_env_opponent_sampling: Annotated[
        bool, typer.Option("--per-env-opponent-sampling", help="Sets league.assignment to per_env.")
    ] = False,
    opponent_pool_size: Annotated[int | None, typer.Option(metavar="N", help="Sets league.pool_size.")] = None,
    opponent_pool_exploration: Annotated[
        float | None, typer.Option(metavar="CHANCE", help="Sets league.exploration.")
    ] = None,
) -> None:
    """Train an agent, and keep its metrics and checkpoints in a run folder."""
    from relive.cli.training import names_agent, run_training

    flags = {
        "env.id": env,
        "agent.name": agent,
        "train.seed": seed,
        "train.max_seconds": seconds_from(minutes),
        "system.num_envs": num_envs,
        "league.assignment": "per_env" if per_env_opponent_sampling else None,
        "league.pool_size": opponent_pool_size,
        "league.exploration": opponent_pool_exploration,
    }
    if data is not None:
        flags["offline.path"] = data
        if not (resume or init_from or names_agent(preset, config, overrides_from(settings, flags))):
            flags["agent.name"] = "bc"
    if seeds:
        from relive.cli.seeds import train_seeds  # Its report imports Matplotlib, which is slow.

        train_seeds(seeds, preset, config, overrides_from(settings, flags), run_dir, resume, init_from)
    else:
        run_training(preset, config, overrides_from(settings, flags), run_dir, resume, init_from)


def serve(
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    env: options.EnvId = None,
    agent: options.AgentName = None,
    settings: options.Settings = None,
    seed: options.Seed = None,
    minutes: options.Minutes = None,
    num_envs: Annotated[int | None, typer.Option(metavar="N", help="Sets server.max_clients.")] = None,
    run_dir: options.RunDir = None,
    resume: options.Resume = False,
    init_from: options.InitFrom = None,
    port: Annotated[int | None, typer.Option(metavar="N", help="Sets server.port.")] = None,
    policy: Annotated[Path | None, typer.Option(metavar="RUN", help="Only play, with this run's best policy.")] = None,
    side: options.Side = None,
    trust: options.Trust = False,
) -> None:
    """Train from games that connect over TCP."""
    from relive.cli.serving import serve_policy
    from relive.cli.training import run_training
    from relive.core.errors import InputError

    flags = {"env.id": env, "agent.name": agent, "train.seed": seed, "server.max_clients": num_envs}
    others = {"server.port": port, "train.max_seconds": seconds_from(minutes)}
    overrides: dict[str, Any] = {"server": {}} | overrides_from(settings, flags | others)
    if policy is None:
        run_training(preset, config, overrides, run_dir, resume, init_from)
    elif run_dir or resume or init_from or minutes:
        raise InputError("--policy only plays, so it goes with none of --run-dir, --resume, --init-from and --minutes.")
    else:
        serve_policy(policy, preset, config, overrides, side, trust)


def verify(
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    env: options.EnvId = None,
    agent: options.AgentName = None,
    settings: options.Settings = None,
) -> None:
    """Show a config's pipeline, and check its buffer on known answers."""
    from relive.cli.inspecting import print_verification
    from relive.cli.training import config_from

    overrides = overrides_from(settings, {"env.id": env, "agent.name": agent})
    if not print_verification(config_from(preset, config, overrides)):
        raise typer.Exit(1)


def list_choices() -> None:
    """List the presets, agents, buffers and bundled envs."""
    from relive.cli.inspecting import print_choices

    print_choices()
