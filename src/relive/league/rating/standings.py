"""What a tournament's games say."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from relive.core.nested import Array
from relive.league.rating.equilibrium import equilibrium_mixture, scores_with_guesses
from relive.league.rating.ratings import chance_of_losing_so_often, fit_ratings, holm

LEVEL = 0.05


class Entrant(NamedTuple):
    name: str
    run: str
    env_steps: int


@dataclass(frozen=True)
class Standings:
    """The results of a tournament, and the ratings that follow from them."""

    entrants: Sequence[Entrant]
    results: Array
    """[entrants, entrants, 3]: wins, draws and losses of entrant i on side 0 against entrant j on side 1.

    Among more sides, they count how often i finished ahead of, level with and behind j on the next side.
    """
    sides: Sequence[str] = ()
    """The names of the two sides, if each gets ratings of its own."""
    new_games: int = 0
    """How many games were not in the cache."""

    @cached_property
    def totals(self) -> Array:
        """[entrants, entrants, 3]: i's wins, draws and losses against j, on both sides."""
        return self.results + self.results.transpose(1, 0, 2)[..., ::-1]

    @property
    def win_rates(self) -> Array:
        """[entrants, entrants], with a draw as half a win, and NaN where two have not met."""
        games = self.totals.sum(2) * (1 - np.eye(len(self.entrants)))
        return self.totals @ (1, 0.5, 0) / np.where(games, games, np.nan)

    @cached_property
    def ratings(self) -> list[dict[str, Any]]:
        """A row for each entrant and side. Elo counts from the side's first entrant.

        `equilibrium` is the entrant's share of the mixture that no entrant beats on average.
        """
        count, results, anchors = len(self.entrants), self.totals, np.zeros(len(self.entrants), int)
        if self.sides:
            results, anchors = np.zeros((2 * count, 2 * count, 3), int), np.repeat([0, count], count)
            results[:count, count:], results[count:, :count] = self.results, self.results.transpose(1, 0, 2)[..., ::-1]
        fit = fit_ratings(results[..., 0], results[..., 1], anchors=anchors)
        shares = self._equilibrium(fit.elo).tolist()
        players = [(entrant, side) for side in self.sides or [""] for entrant in self.entrants]
        return [
            {**entrant._asdict(), "side": side}
            | {"elo": round(elo, 1), "elo_low": round(elo - margin, 1), "elo_high": round(elo + margin, 1)}
            | dict(zip(("wins", "draws", "losses"), record, strict=True))
            | {"equilibrium": round(share, 4)}
            for (entrant, side), elo, margin, record, share in zip(
                players, fit.elo.tolist(), fit.margin.tolist(), results.sum(1).tolist(), shares, strict=True
            )
        ]

    @property
    def unmet_pairs(self) -> int:
        """How many pairs have not met. For those, the equilibrium goes by what Elo predicts."""
        count = len(self.entrants)
        return count * (count - 1) // 2 - len(self._met)

    @cached_property
    def pairs(self) -> list[dict[str, Any]]:
        """A row for each pair that has met, as the later entrant saw it."""
        return [
            {"later": self.entrants[late].name, "earlier": self.entrants[early].name}
            | dict(zip(("wins", "draws", "losses"), self.totals[late, early].tolist(), strict=True))
            | {"win_rate": round(float(rate), 4), "p_value": float(self._p_values[late, early])}
            for (late, early), rate in zip(self._met, self.win_rates[tuple(self._met.T)], strict=True)
        ]

    @property
    def regressions(self) -> list[dict[str, Any]]:
        """The pairs of one run in which the later entrant is significantly beaten."""
        return [
            row
            for row, (late, early) in zip(self.pairs, self._met, strict=True)
            if self._beats[early, late] and self.entrants[late].run == self.entrants[early].run
        ]

    @cached_property
    def cycles(self) -> list[list[str]]:
        """Each entrant in a list significantly beats the next, and the last the first.

        Every such cycle has an earlier entrant beating a later one. The shortest through each of those is listed.
        """
        from scipy.sparse.csgraph import shortest_path

        _, previous = shortest_path(self._beats, unweighted=True, return_predecessors=True)
        found = set()
        for early, late in np.argwhere(np.triu(self._beats) & (previous.T >= 0)).tolist():
            path = [early]
            while path[0] != late:
                path.insert(0, int(previous[late, path[0]]))
            start = path.index(min(path))
            found.add((*path[start:], *path[:start]))
        return [[self.entrants[index].name for index in cycle] for cycle in sorted(found)]

    def summary(self) -> dict[str, Any]:
        counts = {"games": int(self.results.sum()), "new_games": self.new_games, "unmet_pairs": self.unmet_pairs}
        return counts | {name: getattr(self, name) for name in ("ratings", "pairs", "regressions", "cycles")}

    def _equilibrium(self, elo: Array) -> Array:
        """Return a share for each row of `ratings`. Those of one side add up to 1."""
        if not self.sides:
            return equilibrium_mixture(scores_with_guesses(self.totals, elo, elo))
        scores = scores_with_guesses(self.results, *np.split(elo, 2))
        return np.concatenate([equilibrium_mixture(scores), equilibrium_mixture(1 - scores.T)])

    @cached_property
    def _met(self) -> Array:
        return np.argwhere(np.tril(self.totals.sum(2), -1))

    @cached_property
    def _p_values(self) -> Array:
        """[entrants, entrants]: of two-sided sign tests, with Holm's correction over all pairs."""
        late, early = self._met.T
        wins, _, losses = self.totals[late, early].T
        p_values = np.ones(self.totals.shape[:2])
        p_values[late, early] = p_values[early, late] = holm(
            2 * chance_of_losing_so_often(np.maximum(wins, losses), np.minimum(wins, losses))
        )
        return p_values

    @cached_property
    def _beats(self) -> Array:
        return (self._p_values < LEVEL) & (self.totals[..., 0] > self.totals[..., 2])
