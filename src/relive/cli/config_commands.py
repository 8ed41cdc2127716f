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
    data: options.Data = None,
    per_env_opponent_sampling: options.PerEnvOpponents = False,
    opponent_pool_size: options.PoolSize = None,
    opponent_pool_exploration: options.PoolExploration = None,
    jobs: options.Jobs = None,
) -> None:
    """Train an agent.

    With only --env and --minutes, the agent and its settings are chosen for you. The metrics and checkpoints go to a
    run folder, which the other commands take as RUN. Ctrl-C saves the run, and --resume continues it.
    """
    from relive.cli.training import run_training
    from relive.core.errors import InputError

    flags = _run_flags(
        env, agent, seed, num_envs, per_env_opponent_sampling, opponent_pool_size, opponent_pool_exploration
    )
    overrides = overrides_from(settings, flags | {"train.max_seconds": seconds_from(minutes), "offline.path": data})
    if data is not None and not (resume or init_from):
        overrides = _cloning_by_default(preset, config, overrides)
    if seeds:
        from relive.cli.seeds import train_seeds  # A single run has no use for the report's libraries.

        train_seeds(seeds, preset, config, overrides, run_dir, resume, init_from, jobs)
    elif jobs is not None:
        raise InputError("--jobs says how many of the --seeds train at once. For one run, set system.threads.")
    else:
        run_training(preset, config, overrides, run_dir, resume, init_from)


def tune(
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    env: options.EnvId = None,
    agent: options.AgentName = None,
    settings: options.Settings = None,
    seed: options.Seed = None,
    minutes: Annotated[
        float | None, typer.Option(metavar="M", help="The time of the whole search; 10 by default (tune.max_seconds).")
    ] = None,
    trials: Annotated[int | None, typer.Option(metavar="N", help="The most trials to start (tune.trials).")] = None,
    seeds: Annotated[
        list[int] | None, typer.Option(metavar="N...", help="The fresh seeds for the best trials (tune.seeds).")
    ] = None,
    jobs: options.Jobs = None,
    num_envs: options.NumEnvs = None,
    run_dir: options.RunDir = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the study in --run-dir, or else the latest.")
    ] = False,
    init_from: options.InitFrom = None,
    data: options.Data = None,
    per_env_opponent_sampling: options.PerEnvOpponents = False,
    opponent_pool_size: options.PoolSize = None,
    opponent_pool_exploration: options.PoolExploration = None,
) -> None:
    """Search for better settings, and write them to best.yaml.

    Trials train side by side, and poor ones are stopped early. The best few are then trained again on fresh seeds, and
    the winner's config is written. The config's own values, and those of --set, are where the search starts.
    """
    from relive.core.errors import InputError
    from relive.core.imports import requiring_extra

    try:
        with requiring_extra("tune"):
            from relive.cli.tuning import run_tuning
    except ModuleNotFoundError as error:
        raise InputError(f"relive tune: {error}") from None
    flags = _run_flags(
        env, agent, seed, num_envs, per_env_opponent_sampling, opponent_pool_size, opponent_pool_exploration
    )
    flags |= {"tune.max_seconds": seconds_from(minutes), "tune.trials": trials, "tune.seeds": seeds or None}
    overrides = overrides_from(settings, flags | {"offline.path": data})
    if data is not None and not init_from:
        overrides = _cloning_by_default(preset, config, overrides)
    run_tuning(preset, config, overrides, run_dir, resume, init_from, jobs)


def _run_flags(
    env: str | None,
    agent: str | None,
    seed: int | None,
    num_envs: int | None,
    per_env_opponents: bool,
    pool_size: int | None,
    pool_exploration: float | None,
) -> dict[str, Any]:
    return {
        "env.id": env,
        "agent.name": agent,
        "train.seed": seed,
        "system.num_envs": num_envs,
        "league.assignment": "per_env" if per_env_opponents else None,
        "league.pool_size": pool_size,
        "league.exploration": pool_exploration,
    }


def _cloning_by_default(preset: str | None, config: Path | None, overrides: dict[str, Any]) -> dict[str, Any]:
    from relive.cli.training import names_agent

    return overrides if names_agent(preset, config, overrides) else overrides | {"agent.name": "bc"}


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
