"""Decides what kind of game it is, and hands it to the rules for that kind."""

from typing import Any

from relive.config.schema import Config
from relive.league.games.game import Game
from relive.train.auto.choices import Choices


def choose_for_game(config: Config, factory: Any, name: str | None, choices: Choices) -> str:
    """Add the league's and the agent's settings to `choices`, and return the agent. `name` is the user's, if any."""
    Game(config, factory)
    choices.choose("it learns from the games of its latest self", {"agent.name": name or "ppo"})
    return name or "ppo"
