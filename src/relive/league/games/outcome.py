"""How the sides of a finished game rank, by `league.outcome`."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from relive.core.errors import InputError, suggest
from relive.core.imports import import_object
from relive.league.games.table import Table

Ranks = tuple[int, ...]
"""For each side, how many sides finished ahead of it. Sides that tie have the same rank."""


class Outcome:
    def __init__(self, rule: str, sides: Mapping[str, list[Any]]) -> None:
        self._rule = rule
        self._sides = sides
        if rule not in ("return", "final_reward") and not rule.startswith("info."):
            if ":" not in rule:
                raise InputError("league.outcome: expected return, final_reward, info.KEY or module:function.")
            import_object(rule)

    def ranks(self, table: Table) -> Ranks:
        scores = self._scores(table)
        # Sums of shaped rewards that should be equal differ in their last bits.
        return tuple(sum(other - own > 1e-9 * (1 + abs(own)) for other in scores) for own in scores)

    def _scores(self, table: Table) -> list[float]:
        if self._rule.startswith("info."):
            return self._scores_in_infos(table, self._rule.removeprefix("info."))
        if ":" in self._rule:
            return self._scores_in_verdict(import_object(self._rule)(table.returns, table.infos))
        values = table.returns if self._rule == "return" else table.last_rewards
        return [team_mean(values, team) for team in self._sides.values()]

    def _scores_in_infos(self, table: Table, key: str) -> list[float]:
        values = {player: float(info[key]) for player, info in table.infos.items() if key in info}
        if not values:
            known = {str(name) for info in table.infos.values() for name in info}
            raise InputError(f"league.outcome: no player's last info has {key!r}. {suggest(key, known)}")
        scores = []
        for team in self._sides.values():  # The info of one who left early is out of date.
            last = max((table.seen_at[player] for player in team if player in values), default=0)
            scores.append(team_mean(values, [player for player in team if table.seen_at.get(player) == last]))
        return scores

    def _scores_in_verdict(self, verdict: Any) -> list[float]:
        """Read what the user's function returned: the winner, None, or a score for each side."""
        sides = list(self._sides)
        if verdict is None or (isinstance(verdict, str) and verdict in sides):
            return [float(side == verdict) for side in sides]
        scores = [verdict.get(side) for side in sides] if isinstance(verdict, Mapping) else [None]
        numbers = [float(score) for score in scores if isinstance(score, Real) and math.isfinite(score)]
        if len(numbers) < len(sides):
            raise InputError(
                f"league.outcome: expected one of {sides}, or None for a draw, or a dict with a score for each, "
                f"got {verdict!r:.200}."
            )
        return numbers


def team_mean(values: Mapping[Any, float], team: Sequence[Any]) -> float:
    known = [values[player] for player in team if player in values]
    return sum(known) / max(len(known), 1)


def score_against(ranks: Ranks, side: int, other: int) -> float:
    """Return 1 if a side finished ahead of another, 0.5 if level with it, and 0 if behind."""
    return 0.5 if ranks[side] == ranks[other] else float(ranks[side] < ranks[other])


def score_of(ranks: Ranks, side: int) -> float:
    """Return 1 if a side has won alone, 0.5 if it shares the first place, and 0 if it has lost."""
    return 0.0 if ranks[side] else 1.0 if ranks.count(0) == 1 else 0.5
