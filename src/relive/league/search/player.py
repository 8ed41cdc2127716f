"""A stored policy that searches before it moves."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from relive.agents.alphazero import MAX_SIMULATIONS, SearchPolicy
from relive.config.schema import Config
from relive.core.errors import InputError
from relive.core.nested import Nested
from relive.league.games.game import Game
from relive.league.games.table import Table
from relive.league.search.search import Search, SearchResult
from relive.league.search.searchable import SearchableGame
from relive.league.search.simulator import Positions
from relive.league.search.survey import survey

_MOST_NODES = 2**16
"""Of the trees that are searched together."""


class SearchPlayer:
    """Plays for a referee, who shows it the tables themselves. It compares up to `considered_moves` moves."""

    def __init__(self, policy: SearchPolicy, game: SearchableGame, simulations: int, considered_moves: int) -> None:
        self.policy = policy
        self.game = game
        self.rng = np.random.default_rng()
        self._simulations = simulations
        self._considered_moves = min(considered_moves, simulations)
        self._search: Search | None = None

    def act_at(self, tables: Sequence[Table], *, deterministic: bool = True) -> Nested:
        """Return the move [N] of the player who is to move at each table."""
        return self.game.codec.decode(self.search(tables, deterministic=deterministic).move[:, None], None)

    def search(self, tables: Sequence[Table], *, deterministic: bool = True) -> SearchResult:
        width = min(len(tables), max(_MOST_NODES // self._simulations, 1))
        if self._search is None or len(self._search.roots) < width:
            open_simulator = partial(self.game.simulator, rng=self.rng)
            self._search = Search(self.policy, open_simulator, width, self._simulations, self._considered_moves)
        results = []
        for first in range(0, len(tables), width):
            some = tables[first : first + width]
            self._search.simulator.copy(self._search.roots[: len(some)], some)
            results.append(self._search.run(self._positions_at(some), None if deterministic else self.rng))
        return SearchResult(*map(np.concatenate, zip(*results, strict=True)))

    def reset(self, env_ids: Any = None) -> None:
        """Nothing is kept between moves."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def _positions_at(self, tables: Sequence[Table]) -> Positions:
        game = self.game
        obs, players = game.layout.zeros(len(tables)), np.zeros(len(tables), np.int64)
        for row, table in enumerate(tables):
            ((player, seen),) = table.waiting.items()
            game.layout.write(obs, row, seen)
            players[row] = game.players.index(player)
        return Positions(obs, players, np.zeros((len(tables), len(game.players))))


def search_player(policy: Any, game: Game, config: Config, simulations: int, considered_moves: int = 0) -> SearchPlayer:
    """Refuse a policy that has no values to search with, and a game in which a search would see too much."""
    assert config.league is not None
    if not isinstance(policy, SearchPolicy):
        raise InputError("Only an alphazero policy can search, and this run's is not one.")
    if not 1 <= simulations <= MAX_SIMULATIONS:
        raise InputError(f"simulations: expected 0 to {MAX_SIMULATIONS:,}, got {simulations:,}.")
    searchable = SearchableGame(game, env_kwargs=config.train.eval_kwargs)
    settings: Any = policy.config
    if settings.players != len(searchable.players):
        raise InputError(
            f"This policy has values for {settings.players} players, but {game.name} has {len(searchable.players)}. "
            "Leave out --simulations."
        )
    survey(searchable, is_vouched_for=config.league.perfect_information)
    return SearchPlayer(policy, searchable, simulations, considered_moves or settings.considered_moves)
