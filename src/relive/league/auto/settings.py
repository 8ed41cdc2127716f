"""Decides what kind of game it is, and hands it to the rules for that kind."""

from typing import Any

from relive.config.schema import Config
from relive.league.auto.equilibrium import choose_for_equilibrium
from relive.league.games.game import Game
from relive.train.auto.choices import Choices


def choose_for_game(config: Config, factory: Any, name: str | None, choices: Choices) -> str:
    """Add the league's and the agent's settings to `choices`, and return the agent. `name` is the user's, if any."""
    game = Game(config, factory)
    if not game.is_cooperative:
        return choose_for_equilibrium(config, game, name, choices)
    choices.choose("it learns from the games of its latest self", {"agent.name": name or "ppo"})
    return name or "ppo"
