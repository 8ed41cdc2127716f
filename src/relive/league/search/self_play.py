"""Games in which one policy searches for every player's moves."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from relive.config.schema import Config
from relive.core import nested
from relive.core.nested import Array
from relive.core.seeding import derive_seed
from relive.core.steps import NO_STREAMS, Steps
from relive.league.search.search import Search, legal_moves
from relive.league.search.searchable import SearchableGame
from relive.league.search.simulator import Positions
from relive.league.search.targets import Targets, Turn

_SEED_PURPOSE = 117


class SelfPlay:
    """Each game is a stream that holds the moves of all its players. A step's reward is the first player's."""

    cut_env_ids = NO_STREAMS

    def __init__(self, config: Config, game: SearchableGame, ranks: range) -> None:
        assert config.league is not None
        self._settings: Any = config.agent
        self._opening_moves = config.league.opening_moves
        self._game = game
        self._rank = ranks.start
        self._seed = config.train.seed
        self.observation_space, self.action_space = game.spaces
        self.num_envs = len(ranks)

    def seat(self, policies: Mapping[str, Any]) -> None:
        """Start the games. The policy's weights may change between any two turns."""
        self._policy = policies[""]
        self.restart(self._seed)

    def restart(self, seed: int) -> None:
        settings = self._settings
        self._rng = np.random.default_rng(derive_seed(derive_seed(seed, _SEED_PURPOSE), self._rank))
        open_simulator = partial(self._game.simulator, rng=self._rng.spawn(1)[0])
        self._search = Search(
            self._policy, open_simulator, self.num_envs, settings.simulations, settings.considered_moves
        )
        self._targets = Targets(settings.gamma, settings.value_lambda)
        self._positions = _copied(self._search.simulator.start(self._search.roots))
        self._ages = np.zeros(self.num_envs, np.int64)
        self._openings = self._draw_openings(self.num_envs)

    def play(self) -> Steps:
        """Make a move in every game. Return the steps of an earlier turn, or none at first."""
        search, before, games = self._search, self._positions, np.arange(self.num_envs)
        result = search.run(before, self._rng)
        is_random = (self._ages < self._openings) | (self._rng.random(self.num_envs) < self._settings.random_moves)
        legal = legal_moves(self._policy.codec, before)
        move = np.where(is_random, (legal * (1 + self._rng.random(legal.shape))).argmax(1), result.move)
        after = _copied(search.simulator.step(search.roots, move, search.roots))
        self._ages += 1
        terminated = after.player < 0
        truncated = ~terminated & (self._ages >= self._settings.max_moves)
        action = self._policy.codec.decode(move[:, None], None)
        steps = Steps(before.obs, action, after.reward[:, 0], after.obs, terminated, truncated, games)
        move_value = np.where(((move == result.move) & ~truncated)[:, None], result.move_values[games, move], np.nan)
        reward = after.reward * float(self._policy.return_scale)
        self._positions = self._with_new_games(after, np.flatnonzero(terminated | truncated))
        return self._targets.add(Turn(steps, before.player, result.policy, result.value, move_value, reward))

    def close(self) -> None:
        self._game.close()

    def _with_new_games(self, positions: Positions, ended: Array) -> Positions:
        if not len(ended):
            return positions
        positions = _copied(positions)
        nested.put(tuple(positions), ended, tuple(self._search.simulator.start(self._search.roots[ended])))
        self._ages[ended] = 0
        self._openings[ended] = self._draw_openings(len(ended))
        return positions

    def _draw_openings(self, count: int) -> Array:
        return self._rng.integers(self._opening_moves + 1, size=count)


def _copied(positions: Positions) -> Positions:
    return Positions(*nested.copy(tuple(positions)))
