"""A little random play in a game, and what it shows."""

import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtri, stdtr

from relive.core import nested
from relive.core.jit import running_time
from relive.core.nested import Array, Nested
from relive.core.steps import Steps
from relive.envs.workers.cost import StepCost
from relive.league.games.game import Game
from relive.league.games.protocol import seeded_draws
from relive.league.games.table import Table
from relive.train.auto.probe import Play, Probe

_MOST_MOVES = 8_000
_MOST_BYTES = 2**25
_FEWEST_TO_COMPARE = 10
_LEVEL = 1e-5
"""Of the test that sides differ. It is strict, since a policy for each side learns from only a part of the moves."""


@dataclass
class Move:
    player: Any
    obs: Nested
    action: Nested
    reward: float = 0.0
    """What the player earned until its next move."""
    is_last: bool = False
    """Whether the player has no later move in this game."""


class RandomGames:
    """Some thousands of random moves, or as many as fit into `seconds`."""

    def __init__(self, game: Game, seed: int, seconds: float = math.inf) -> None:
        self.game = game
        self.moves: list[Move] = []
        self.players = list(game.seats)
        self.turn_rewards: list[Array] = []
        """What each turn paid to each of `players`."""
        self.returns: list[Array] = []
        """What each game that ended paid to each of `players`."""
        self.has_early_exits = False
        """Whether a player was ever out while the game went on."""
        self._playing_seconds = 0.0
        self._bytes = 0
        self._deadline = running_time() + seconds
        rng = np.random.default_rng(seed)
        with closing(game.new_table(0)) as table, seeded_draws(seed):
            game.start(table, rng)  # A first reset may load or compile something.
            while not self._has_enough():
                self._play_game(table, rng)

    @property
    def move_seconds(self) -> float:
        """What the game takes for one player's move, with its share of the resets."""
        return self._playing_seconds / len(self.moves)

    @property
    def moves_per_player(self) -> float:
        """The mean length of a game, in the moves of one player."""
        return len(self.moves) / max(sum(move.is_last for move in self.moves), 1)

    @property
    def pays_on_the_way(self) -> bool:
        """Whether many moves earn something before the game's end."""
        rewards = [move.reward for move in self.moves if not move.is_last]
        return bool(np.count_nonzero(rewards) > len(rewards) / 4)

    @cached_property
    def distinct_observations(self) -> int:
        return len({nested.as_bytes(move.obs) for move in self.moves})

    def sides_differ_unseen(self) -> bool:
        """Say whether a move pays the sides differently though they see the same, as in matching pennies.

        One policy cannot play such a game well from every side, since it does not know which one it is on.
        """
        rewards: dict[bytes, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        for move in self.moves:
            key = nested.as_bytes((move.obs, move.action))
            rewards[key][self.game.seats[move.player][0]].append(move.reward)
        scores = [score for by_side in rewards.values() for score in _differences(by_side.values())]
        return bool(scores) and bool(chdtrc(len(scores), np.square(scores).sum()) < _LEVEL)

    def as_probe(self, role: int) -> Probe:
        """Return the moves of the players who have this role's spaces, as the probe of an env."""
        game = self.game
        moves = [move for move in self.moves if game.spaces[game.role_of[move.player]] == game.spaces[role]]
        moves.sort(key=lambda move: game.seats[move.player])
        obs, action = (layout.zeros(len(moves)) for layout in game.layouts[role])
        for row, move in enumerate(moves):
            game.layouts[role][0].write(obs, row, move.obs)
            game.layouts[role][1].write(action, row, move.action)
        reward, ends = np.array([move.reward for move in moves]), np.array([move.is_last for move in moves], bool)
        next_obs = nested.map_leaves(lambda leaf: np.roll(leaf, -1, 0), obs)
        steps = Steps(obs, action, reward, next_obs, ends, np.zeros_like(ends), np.zeros(len(moves), np.int64))
        play = Play(steps, [], [round(self.moves_per_player)], self.move_seconds)
        return Probe(*game.spaces[role], play, None, False, StepCost(self.move_seconds, 0.0, 0), False, "together")

    def _has_enough(self) -> bool:
        is_full = len(self.moves) >= _MOST_MOVES or self._bytes >= _MOST_BYTES
        return is_full or (len(self.moves) > 2 * len(self.game.seats) and running_time() >= self._deadline)

    def _play_game(self, table: Table, rng: np.random.Generator) -> None:
        start = running_time()
        self.game.start(table, rng)
        self._playing_seconds += running_time() - start
        latest: dict[Any, Move] = {}
        earned = np.zeros(len(self.players))
        while table.waiting and not self._has_enough():
            for player, obs in table.waiting.items():
                latest[player] = move = Move(player, nested.copy(obs), self.game.random_move(player, obs, rng))
                self.moves.append(move)
                self._bytes += sum(np.asarray(leaf).nbytes for _, leaf in nested.named_leaves(obs, ""))
            start = running_time()
            arrivals = table.play({player: latest[player].action for player in table.waiting})
            self._playing_seconds += running_time() - start
            for arrival in arrivals:
                if arrival.player in latest:
                    latest[arrival.player].reward = arrival.reward
                    latest[arrival.player].is_last = arrival.terminated or arrival.truncated
                self.has_early_exits |= arrival.terminated and bool(table.waiting)
            before, totals = earned, table.earnings()
            earned = np.array([totals.get(player, 0.0) for player in self.players])
            self.turn_rewards.append(earned - before)
        if not table.waiting:
            self.returns.append(earned)


def _differences(samples: Iterable[list[float]]) -> list[float]:
    """Compare pairs of samples by t-tests. Return their results as standard normal scores."""
    large = [np.array(sample) for sample in samples if len(sample) >= _FEWEST_TO_COMPARE]
    scores = []
    for first, second in pairwise(large):
        freedom = len(first) + len(second) - 2
        variance = (len(first) * first.var() + len(second) * second.var()) / freedom
        error = math.sqrt(variance * (1 / len(first) + 1 / len(second)))
        if not math.isclose(first.mean(), second.mean(), rel_tol=1e-6):
            p_value = stdtr(freedom, -abs(first.mean() - second.mean()) / error) if error else 0.0
            scores.append(ndtri(max(p_value, 1e-100)))
    return scores
