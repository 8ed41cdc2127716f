"""Decides what kind of game it is, and hands it to the rules for that kind."""

from typing import Any

from relive.config.schema import Config
from relive.core.cores import usable_cores
from relive.league.auto.common import probe_game
from relive.league.auto.equilibrium import choose_for_equilibrium
from relive.league.auto.random_games import RandomGames
from relive.league.auto.search import choose_for_search
from relive.league.auto.teams import choose_for_team, choose_sides
from relive.league.games.game import Game
from relive.league.games.hall import can_be_sent
from relive.train.auto.choices import Choices

_SLOW_TURN_SECONDS = 250e-6
_MOST_WORKERS = 7
_SECONDS_THAT_REPAY_A_WORKER = 60


def choose_for_game(config: Config, factory: Any, name: str | None, choices: Choices) -> str:
    """Add the league's and the agent's settings to `choices`, and return the agent. `name` is the user's, if any."""
    config = _with_chosen_league(config, choices)
    games = probe_game(config, Game(config, factory))
    choose_sides(games, choices)
    if (seated := _with_chosen_league(config, choices)).league != config.league:
        config, games.game = seated, Game(seated, factory)
    if choose_for_search(config, games, name, choices):
        return "alphazero"
    choose = choose_for_team if games.game.is_cooperative else choose_for_equilibrium
    name = choose(config, games, name, choices)
    _choose_workers(config, games, choices)
    return name


def _with_chosen_league(config: Config, choices: Choices) -> Config:
    assert config.league is not None
    return config.model_copy(update={"league": config.league.model_copy(update=choices.data.get("league", {}))})


def _choose_workers(config: Config, games: RandomGames, choices: Choices) -> None:
    turn_seconds = games.move_seconds * len(games.moves) / len(games.turn_rewards)
    workers = min(usable_cores() - 1, _MOST_WORKERS, choices.value("system.num_envs", config.env_count) // 2 - 1)
    is_worth_it = turn_seconds > _SLOW_TURN_SECONDS and (config.train.max_seconds or 0) >= _SECONDS_THAT_REPAY_A_WORKER
    if is_worth_it and workers > 0 and not config.ray and can_be_sent(games.game):
        reason = f"a turn takes {turn_seconds * 1e3:.2g} ms, so games run in parallel"
        choices.choose(reason, {"league.workers": workers})
