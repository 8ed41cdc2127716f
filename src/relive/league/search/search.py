"""A tree search in many games at once, with the network evaluated in batches."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from relive.core.errors import NotFiniteError
from relive.core.memory import require_memory
from relive.core.nested import Array
from relive.league.search.kernels.tree import NONE, Tree, conclude, descend, expand
from relive.league.search.simulator import Positions, Simulator


class SearchResult(NamedTuple):
    """Values are times the policy's `return_scale`."""

    move: Array
    """[games], counted from 0."""
    policy: Array
    """[games, moves], the network's policy as the search has improved it."""
    value: Array
    """[games, players]."""
    move_values: Array
    """[games, moves, players]; NaN for a move that was not tried."""


class Search:
    """Searches with a `SearchPolicy`. Game i's position lies in the slot `roots[i]` of `simulator`.

    `open_simulator` takes a width and a number of slots.
    """

    def __init__(
        self,
        policy: Any,
        open_simulator: Callable[[int, int], Simulator],
        games: int,
        simulations: int,
        considered_moves: int,
    ) -> None:
        self._policy = policy
        self._moves = moves = policy.codec.logit_count
        size, config = simulations + 1, policy.config
        nodes = games * size
        require_memory(12 * nodes * moves, f"{simulations:,} simulations in {games:,} games", "Choose fewer.")
        self.simulator = open_simulator(games, nodes)
        self.roots = size * np.arange(games)
        self._schedule = np.array([halving_schedule(count, simulations) for count in range(considered_moves + 1)])
        self._found = np.zeros((3, games), np.int64)
        self._tree = Tree(
            size=size,
            gamma=float(config.gamma),
            trust=float(config.value_trust),
            return_scale=1.0,
            parent=np.full(nodes, NONE),
            **{name: np.zeros(nodes, np.int64) for name in ("player", "visits", "edges")},
            **{name: np.zeros((nodes, moves), np.int32) for name in ("move", "child")},
            log_prior=np.zeros((nodes, moves), np.float32),
            **{name: np.zeros((nodes, config.players), np.float32) for name in ("reward", "estimate", "value")},
            noise=np.zeros((games, moves)),
            scores=np.zeros(moves),
        )

    def run(self, roots: Positions, rng: np.random.Generator | None) -> SearchResult:
        """Search the first N games, none of which is over. With `rng` the moves are drawn, not the best."""
        games = len(roots.player)
        tree = self._tree = self._tree._replace(return_scale=float(self._policy.return_scale))
        tree.noise[:games] = 0 if rng is None else rng.gumbel(size=(games, self._moves))
        self._expand(self.roots[:games], roots)
        for simulation in range(tree.size - 1):
            if count := descend(tree, games, simulation, self._schedule, self._found):
                parents, moves, children = self._found[:, :count]
                self._expand(children, self.simulator.step(parents, moves, children))
        chosen = np.zeros(games, np.int64)
        policy = np.zeros((games, self._moves), np.float32)
        move_values = np.full((games, self._moves, tree.value.shape[1]), np.nan, np.float32)
        value = np.zeros((games, tree.value.shape[1]), np.float32)
        conclude(tree, chosen, policy, value, move_values)
        return SearchResult(chosen, policy, value, move_values)

    def _expand(self, nodes: Array, positions: Positions) -> None:
        output, _ = self._policy.predict(positions.obs, {})
        if not math.isfinite(output.sum()):
            raise NotFiniteError("The network's output is not finite. Check the game's observations for NaN.")
        expand(
            self._tree, nodes, positions.player, positions.reward, legal_moves(self._policy.codec, positions), output
        )


def legal_moves(codec: Any, positions: Positions) -> Array:
    """Return bool [N, moves]."""
    legal = codec.mask_of(positions.obs)
    return np.ones((len(positions.player), codec.logit_count), bool) if legal is None else legal


def halving_schedule(moves: int, simulations: int) -> list[int]:
    """Return for each simulation how many visits the move that gets it has had before.

    Each phase shares an equal part of the simulations among the remaining moves, and keeps their better half.
    """
    if moves <= 1:
        return list(range(simulations))
    phases = math.ceil(math.log2(moves))
    schedule: list[int] = []
    visits = 0
    while len(schedule) < simulations:
        for _ in range(max(1, simulations // (phases * moves))):
            schedule += [visits] * moves
            visits += 1
        moves = max(2, moves // 2)
    return schedule[:simulations]
