"""Under `league.share_later_rewards`, the players who are out wait here for their team's later rewards."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from relive.league.games.table import Arrival, Table
from relive.league.pool.streams import Ending


class Bench:
    """Holds the last steps of one team at one table until its game ends.

    At each turn they earn the mean reward of the teammates who are still in. Once nobody is, each earns what the game
    goes on paying it. The discount advances as it does for those teammates, by `gamma` for each of their steps.
    """

    def __init__(self, table: Table, team: Sequence[Any], gamma: float) -> None:
        self._table = table
        self._playing = list(team)
        self._gamma = gamma
        self._held: dict[Any, Ending] = {}
        self._discounts: dict[Any, float] = {}
        self._earned: dict[Any, float] = {}

    def hold(self, ending: Ending) -> None:
        """Take the step with which a player has just left, after `follow` has seen that turn."""
        self._held[ending.arrival.player] = ending
        self._discounts[ending.arrival.player] = self._gamma

    def follow(self, arrivals: Sequence[Arrival]) -> None:
        """Pay those who are waiting for the turn that has just been played."""
        before, now = self._earned, self._table.earnings()
        self._earned = now
        playing = [player for player in self._playing if player in now]
        moved = [arrival for arrival in arrivals if arrival.player in playing]
        for player, ending in self._held.items():
            reward = fmean(now[each] - before.get(each, 0.0) for each in playing or [player])
            self._held[player] = ending._replace(later_reward=ending.later_reward + self._discounts[player] * reward)
            self._discounts[player] *= self._gamma ** (len(moved) / max(len(playing), 1))
        for arrival in moved:
            if arrival.terminated or arrival.truncated:
                self._playing.remove(arrival.player)

    def release(self) -> list[Ending]:
        return list(self._held.values())
