"""The simulator of a turn-based PettingZoo game. A position is a frozen copy of it."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from relive.core import nested
from relive.core.nested import Array, Nested
from relive.league.games.protocol import space_of
from relive.league.games.table import Table
from relive.league.search.copier import Copier
from relive.league.search.simulator import Positions
from relive.spaces.batches import Layout
from relive.spaces.masks import mask_method

_MOST_BYTES = 2**28
_BYTES_OF_BOOKKEEPING = 1_500


@dataclass(slots=True)
class _Position:
    frozen: bytes
    player: int
    obs: Nested
    unclaimed: Array
    """The rewards [players] that the game has paid, and will report when each player is next to move."""
    successors: dict[int, tuple["_Position", Array]] = field(default_factory=dict)
    """By move, the next position and the rewards."""


class PythonSimulator:
    """With `remembers`, which suits a game without chance, a move from a known position is not played again."""

    def __init__(
        self,
        table: Table,
        players: list[Any],
        layout: Layout,
        width: int,
        slots: int,
        rng: np.random.Generator,
        *,
        remembers: bool,
    ) -> None:
        self._dealer = table
        self._table = copy(table)
        self._places = {name: place for place, name in enumerate(players)}
        self._layout = layout
        self._obs = layout.zeros(width)
        self._rng = rng
        self._copier = Copier(rng)
        self._remembers = remembers
        self._first_move = int(getattr(space_of(table.env, "action", players[0]), "start", 0))
        self._no_reward = np.zeros(len(players))
        self._over = _Position(b"", -1, None, self._no_reward)
        self._slots = [self._over] * slots
        self._known: dict[bytes, _Position] = {}
        self._known_bytes = 0

    def start(self, slots: Array) -> Positions:
        for slot in slots:
            self._dealer.reset(int(self._rng.integers(2**31)))
            self._slots[slot] = self._position_of(self._dealer)
        return self._positions([(self._slots[slot], self._no_reward) for slot in slots])

    def copy(self, slots: Array, tables: Sequence[Table]) -> None:
        for slot, table in zip(slots, tables, strict=True):
            self._slots[slot] = self._position_of(table)

    def step(self, parents: Array, moves: Array, children: Array) -> Positions:
        results = []
        for parent, move in zip(parents.tolist(), moves.tolist(), strict=True):
            position = self._slots[parent]
            results.append(position.successors.get(move) or self._play(position, move))
        for child, (position, _) in zip(children.tolist(), results, strict=True):
            self._slots[child] = position
        return self._positions(results)

    def state(self, slot: int) -> bytes:
        return self._slots[slot].frozen

    def _play(self, position: _Position, move: int) -> tuple[_Position, Array]:
        table = self._table
        table.env = self._copier.thaw(position.frozen)
        table.mask_method = table.mask_method and mask_method(table.env)
        table.returns, table.last_rewards, table.infos, table.seen_at = {}, {}, {}, {}
        arrivals = table.play({table.env.agent_selection: move + self._first_move})
        successor = self._position_of(table)
        reward = successor.unclaimed - position.unclaimed
        for arrival in arrivals:
            reward[self._places[arrival.player]] += arrival.reward
        if self._remembers:
            position.successors[move] = successor, reward
        return successor, reward

    def _position_of(self, table: Table) -> _Position:
        if not table.waiting:
            return self._over
        frozen = self._copier.freeze(table.env)
        if known := self._known.get(frozen):
            return known
        ((mover, obs),) = table.waiting.items()
        unclaimed = self._no_reward.copy()
        for name, earned in table.earnings().items():
            unclaimed[self._places[name]] = earned - table.returns.get(name, 0.0)
        position = _Position(frozen, self._places[mover], nested.copy(obs), unclaimed)
        if self._remembers:
            self._remember(position)
        return position

    def _remember(self, position: _Position) -> None:
        if self._known_bytes > _MOST_BYTES:
            for known in self._known.values():
                known.successors.clear()
            self._known.clear()
            self._known_bytes = 0
        self._known[position.frozen] = position
        obs_bytes = sum(np.asarray(leaf).nbytes for _, leaf in nested.named_leaves(position.obs, ""))
        self._known_bytes += len(position.frozen) + obs_bytes + _BYTES_OF_BOOKKEEPING

    def _positions(self, results: list[tuple[_Position, Array]]) -> Positions:
        for row, (position, _) in enumerate(results):
            if position is not self._over:
                self._layout.write(self._obs, row, position.obs)
        players = np.array([position.player for position, _ in results], np.int64)
        rewards = np.array([reward for _, reward in results])
        return Positions(nested.take(self._obs, slice(len(results))), players, rewards)
