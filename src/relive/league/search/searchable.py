"""A game as a search sees it."""

from typing import Any

import numpy as np
from gymnasium import spaces

from relive.core.errors import InputError
from relive.league.games.game import Game
from relive.league.games.table import Table
from relive.league.search.compiled_games import CompiledSimulator, runs_compiled
from relive.league.search.python_games import PythonSimulator
from relive.league.search.simulator import Simulator
from relive.spaces.codec import ActionCodec


class NotSearchableError(InputError):
    """Why a game cannot be searched. `reason` can follow "because"."""

    def __init__(self, name: str, reason: str = "", advice: str = "") -> None:
        advice = advice or "Leave out agent.name, and one that suits the game is chosen."
        super().__init__(f"{name} cannot be searched, because {reason}. {advice}" if reason else name)
        self.reason = reason


class SearchableGame:
    """Opens simulators of a turn-based game whose players have the same spaces. `table` has been reset."""

    def __init__(self, game: Game, rank: int = 0, *, has_chance: bool = True, env_kwargs: Any = None) -> None:
        self.name = game.name
        self.spaces = game.spaces[0]
        self.has_chance = has_chance
        """Unless this is false, no move is expected to turn out the same twice."""
        if not game.is_turn_based:
            raise NotSearchableError(game.name, "its players move at the same time")
        if game.is_cooperative:
            raise NotSearchableError(game.name, "it has no opponents")
        if not isinstance(self.spaces[1], spaces.Discrete):
            raise NotSearchableError(game.name, "its action space is not Discrete")
        if not game.is_shared:
            raise NotSearchableError(game.name, "its sides do not share one policy")
        self.codec = ActionCodec(self.spaces[1])
        self.layout = game.layouts[0][0]
        self.table: Table = game.new_table(rank, **env_kwargs or {})
        self.table.reset(0)
        self.players: list[Any] = list(getattr(self.table.env, "possible_agents", None) or self.table.env.agents)
        self.is_compiled = runs_compiled(self.table)

    def simulator(self, width: int, slots: int, rng: np.random.Generator) -> Simulator:
        if self.is_compiled:
            return CompiledSimulator(self.table, width, slots, rng)
        return PythonSimulator(self.table, self.players, self.layout, width, slots, rng, remembers=not self.has_chance)

    def close(self) -> None:
        self.table.close()
