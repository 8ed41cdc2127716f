"""Games between fixed players."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from relive.core.jit import running_time
from relive.core.nested import Nested
from relive.core.seeding import derive_seed
from relive.league.games.game import Game
from relive.league.games.outcome import Ranks, score_of
from relive.league.games.protocol import seeded_draws
from relive.league.games.table import Table

MAX_TABLES = 50
_TABLES_OF_A_TRIAL = 3


class Played(NamedTuple):
    score: float
    """Side 0's: 1 for a win, 0.5 for a draw."""
    returns: tuple[float, ...]
    """By side, as are `moves` and `ranks`."""
    moves: tuple[int, ...]
    was_cut: bool
    """Whether the game was still running at the turn limit."""
    ranks: Ranks

    def score_of(self, side: int) -> float:
        """Return 1 if a side has won alone, 0.5 if it shares the first place, and 0 if it has lost."""
        return score_of(self.ranks, side)

    def place_of(self, side: int) -> float:
        """Return a side's place, from 1. Sides that tie get the mean of the places that they take up."""
        rank = self.ranks[side]
        return rank + (self.ranks.count(rank) + 1) / 2


@dataclass
class Referee:
    """Owns the tables. Every game that starts is played to its end, so that short ones are not favoured."""

    game: Game
    deterministic: bool = True
    opening_moves: int = 0
    max_turns: int = 100_000
    """A game that lasts this long counts as a draw."""
    max_tables: int = MAX_TABLES
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    first_rank: int = 0
    on_turn: Callable[[Table], None] | None = None
    deadline: float = math.inf
    """The `running_time` at which games are cut. No further round starts that is unlikely to end by then."""
    ran_out_of_time: bool = False
    """Whether the deadline has cut a game."""
    _tables: list[Table] = field(default_factory=list)

    def play(self, players: Sequence[Any], games: int, seed: int) -> list[Played]:
        """`players` has a policy for each of the game's roles, which are usually its sides.

        The openings depend on the seed alone.
        """
        while len(self._tables) < min(games, self.max_tables):
            self._tables.append(self.game.new_table(self.first_rank + len(self._tables), **self.env_kwargs))
        for role, player in enumerate(players):
            player.rng = np.random.default_rng(derive_seed(seed, role))
        rng, played = np.random.default_rng(seed), list[Played]()
        # A round that the deadline cuts tells nothing, so a small one first shows how many games there is time for.
        size = self.max_tables if self.deadline == math.inf else _TABLES_OF_A_TRIAL
        with seeded_draws(seed):
            while len(played) < games and size >= 1:
                start = running_time()
                tables = self._tables[: min(size, games - len(played))]
                played += self._play_round(players, tables, rng)
                now = running_time()
                size = int(min(len(tables) * (self.deadline - now) / max(now - start, 1e-9), self.max_tables))
        return played

    def close(self) -> None:
        for table in self._tables:
            table.close()

    def _play_round(self, players: Sequence[Any], tables: list[Table], rng: np.random.Generator) -> list[Played]:
        game, counts = self.game, np.zeros((len(tables), len(self.game.sides)), int)
        for player in players:
            player.reset()
        for table in tables:
            game.start(table, rng, self.opening_moves)
        for turn in range(self.max_turns):
            if self.on_turn is not None:
                self.on_turn(tables[0])
            moves: dict[int, dict[Any, Nested]] = {row: {} for row, table in enumerate(tables) if table.waiting}
            if not moves:
                break
            if turn and running_time() >= self.deadline:
                self.ran_out_of_time = True
                break
            for role, player in enumerate(players):
                movers = [(row, name) for row in moves for name in tables[row].waiting if game.role_of[name] == role]
                for (row, name), action in zip(movers, self._ask(player, role, tables, movers), strict=True):
                    moves[row][name] = action
                    counts[row, game.roles[role].side] += 1
            for row, actions in moves.items():
                tables[row].play(actions)
        return [self._result(table, moves) for table, moves in zip(tables, counts.tolist(), strict=True)]

    def _result(self, table: Table, moves: list[int]) -> Played:
        game = self.game
        ranks = (0,) * len(game.sides) if table.waiting else game.ranks(table)
        returns = tuple(game.side_mean(table.returns, side) for side in range(len(game.sides)))
        return Played(score_of(ranks, 0), returns, tuple(moves), bool(table.waiting), ranks)

    def _ask(self, player: Any, role: int, tables: list[Table], movers: list[tuple[int, Any]]) -> Any:
        if not movers:
            return []
        game, (observations, actions) = self.game, self.game.layouts[role]
        if hasattr(player, "act_at"):  # A search needs the game itself.
            return actions.rows(player.act_at([tables[row] for row, _ in movers], deterministic=self.deterministic))
        obs = observations.zeros(len(movers))
        for position, (row, name) in enumerate(movers):
            observations.write(obs, position, tables[row].waiting[name])
        # One policy may play several sides, so their streams differ.
        side, sides = game.roles[role].side, len(game.sides)
        streams = np.array([(sides * row + side) * game.team_size + game.seats[name][1] for row, name in movers])
        reward = np.array([tables[row].last_rewards[name] for row, name in movers])
        return actions.rows(player.act(obs, deterministic=self.deterministic, env_ids=streams, reward=reward))
