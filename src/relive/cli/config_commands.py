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
    seeds: Annotated[
        list[int] | None, typer.Option(metavar="N...", help="Train one run for each seed, and summarise them.")
    ] = None,
    num_envs: options.NumEnvs = None,
    run_dir: options.RunDir = None,
    resume: options.Resume = False,
    init_from: options.InitFrom = None,
    data: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Learn from recorded episodes, by default with bc (offline.path)."),
    ] = None,
    per_env_opponent_sampling: Annotated[
        bool,
        typer.Option(
            "--per-env-opponent-sampling", help="Self-play: each env draws its own opponent (league.assignment)."
        ),
    ] = False,
    opponent_pool_size: Annotated[
        int | None, typer.Option(metavar="N", help="Self-play: how many past opponents to keep (league.pool_size).")
    ] = None,
    opponent_pool_exploration: Annotated[
        float | None,
        typer.Option(metavar="P", help="Self-play: the probability of an old opponent (league.exploration)."),
    ] = None,
) -> None:
    """Train an agent.

    With only --env and --minutes, the agent and its settings are chosen for you. The metrics and checkpoints go to a
    run folder, which the other commands take as RUN. Ctrl-C saves the run, and --resume continues it.
    """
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
    num_envs: Annotated[
        int | None, typer.Option(metavar="N", help="How many games may connect (server.max_clients).")
    ] = None,
    run_dir: options.RunDir = None,
    resume: options.Resume = False,
    init_from: options.InitFrom = None,
    port: Annotated[int | None, typer.Option(metavar="N", help="The TCP port to listen on (server.port).")] = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Play with this run's best policy, and do not train.")
    ] = None,
    side: options.Side = None,
    trust: options.Trust = False,
) -> None:
    """Train from games outside Python, which connect over TCP."""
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
    """Test a config's replay buffer and returns on known answers."""
    from relive.cli.inspecting import print_verification
    from relive.cli.training import config_from

    overrides = overrides_from(settings, {"env.id": env, "agent.name": agent})
    if not print_verification(config_from(preset, config, overrides)):
        raise typer.Exit(1)


def list_choices(
    topic: Annotated[
        str | None,
        typer.Argument(metavar="TOPIC", help="presets, agents, buffers, envs or keys. By default all but the keys."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Argument(metavar="NAME", help="After `keys`: a section, an agent, a buffer, or a word to search for."),
    ] = None,
    config: Annotated[
        Path | None, typer.Option("--config", metavar="FILE", help="Include what this config's `imports` register.")
    ] = None,
    imports: Annotated[
        list[str] | None,
        typer.Option("--import", metavar="MODULE", help="Include what this module or .py file registers."),
    ] = None,
) -> None:
    """List the presets, agents, buffers, envs or config keys."""
    from relive.cli.listing import print_list

    print_list(topic, name, config, imports or [])
