"""What passes between a league and the place where its games are played."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

from relive.core.steps import Steps


class Plan(NamedTuple):
    """Whom new games are played against. A running game keeps its opponent."""

    side: str
    """The learner. A shared policy is called "", and moves on to the next side after every game."""
    probabilities: dict[str, float]
    dealt: list[str] | None
    """The opponent of each table, by rank. With None every game draws one by `probabilities`."""
    weights: dict[str, dict[str, Any]]
    """For each policy on the other sides, each opponent's weights. A scripted one has None."""
    tags: dict[str, int]
    """What the steps against each opponent are marked with."""


class GameResult(NamedTuple):
    """How the learner finished against one other side."""

    opponent: str
    score: float
    """The learner's: 1 for a win, 0.5 for a draw and 0 for a loss."""


@runtime_checkable
class Games(Protocol):
    """A league's games, in this process or in Ray actors."""

    def follow(self, plan: Plan) -> None:
        """Start new games by this plan. A change of sides abandons the running ones."""

    def take_results(self) -> list[GameResult]:
        """Return the games that have ended since the last call."""


@runtime_checkable
class SelfPlaying(Protocol):
    """Games that choose their own moves with a policy, as a search does."""

    def seat(self, policies: Mapping[str, Any]) -> None:
        """Take the policies by side."""

    def play(self) -> Steps:
        """Play one turn, and return the steps that are ready."""
