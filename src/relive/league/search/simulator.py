"""What a search asks of a game: positions kept in numbered slots, and moves from one slot to another."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from relive.core.nested import Array, Nested
from relive.league.games.table import Table


class Positions(NamedTuple):
    """N positions. The arrays may be the simulator's own, and hold only until its next call."""

    obs: Nested
    """What the player to move sees, [N, ...]. It means nothing once the game is over."""
    player: Array
    """Who is to move, int64 [N], by place in `possible_agents`; -1 once the game is over."""
    reward: Array
    """What the move that led here paid, float64 [N, players]."""


class Simulator(Protocol):
    """No call takes more positions than the `width` that it was built with."""

    def start(self, slots: Array) -> Positions:
        """Put new games into slots [N]."""

    def copy(self, slots: Array, tables: Sequence[Table]) -> None:
        """Put copies of running games into slots [N]."""

    def step(self, parents: Array, moves: Array, children: Array) -> Positions:
        """Play moves [N] in the slots `parents` [N], and put the results into the slots `children` [N]."""

    def state(self, slot: int) -> bytes:
        """Return all that the game keeps of a position, seen or not."""
