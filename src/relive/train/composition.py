"""Opens the source that a config names. Each kind is imported only for a run that uses it."""

from typing import Any

from relive.agents import AlphaZeroConfig
from relive.config.schema import Config
from relive.core.errors import InputError
from relive.core.steps import Source
from relive.train.auto.choices import Choices
from relive.train.sources.envs import Envs
from relive.train.sources.protocol import BlockSource


def open_source(config: Config, envs: Envs) -> BlockSource | Source:
    if envs.are_godot and (config.league or config.server or config.ray):
        raise InputError("A Godot game connects to the trainer itself, so leave out `league`, `server` and `ray`.")
    if config.offline:
        from relive.train.sources.offline import OfflineSource

        return OfflineSource(config, envs)
    if config.league and isinstance(config.agent, AlphaZeroConfig):
        from relive.league.search.source import SearchSource

        return SearchSource(config, envs)
    if config.league:
        from relive.league.source import LeagueSource

        return LeagueSource(config, envs)
    if config.server:
        from relive.remote.server.source import ServerSource

        return ServerSource(config, envs)
    if config.ray:
        from relive.remote.cluster.source import cluster_of_envs

        return cluster_of_envs(config, envs)
    return envs.for_training()


def choose_for_game(config: Config, factory: Any, name: str | None, choices: Choices) -> str:
    """Add the settings for a league's game to `choices`, and return the agent's name."""
    from relive.league.auto import settings

    return settings.choose_for_game(config, factory, name, choices)
