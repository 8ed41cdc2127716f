"""Finds out from random play which players win and lose together."""

import re
from typing import Any, NamedTuple

import numpy as np

from relive.core.nested import Array
from relive.league.auto.random_games import RandomGames

_FEWEST_SAMPLES = 8
_ALLIED, _OPPOSED = 0.5, -0.3
"""Correlations of two players' rewards."""


class Alliances(NamedTuple):
    teams: list[list[Any]]
    reason: str
    goes_by_names: bool = False
    """Whether the players' names have joined some whom the rewards did not."""


def find_alliances(games: RandomGames) -> Alliances:
    """Players are allies if their rewards rise and fall together, or if names such as red_0 and red_1 say so."""
    players = games.players
    rewards, returns = np.array(games.turn_rewards), np.reshape(games.returns, (-1, len(players)))
    by_returns = _correlations(returns, np.ones(returns.shape, bool))
    allied = _are_paid_alike(rewards, returns, games.game.is_turn_based)
    # Turns that pay neither say nothing: rivals who are all paid at the end would seem to agree.
    allied |= (_correlations(rewards, rewards != 0) > _ALLIED) & ~(by_returns < _ALLIED)
    teams = _connected(players, allied)
    stems = np.array([_name_stem(player) for player in players])
    named = _connected(players, allied | ((stems[:, None] == stems) & ~(by_returns < _OPPOSED)))
    if 1 < len(named) < len(teams) and len(set(stems)) > 1:
        return Alliances(named, "the players' names mark teams, and their rewards do not say otherwise", True)
    if len(teams) == 1:
        return Alliances(teams, "in random play, all players' rewards rise and fall together")
    if len(teams) < len(players):
        return Alliances(teams, "in random play, these players' rewards rise and fall together")
    if not rewards.any():
        return Alliances(teams, "random play earned no reward that could show teams")
    return Alliances(teams, "in random play, no two players share their rewards")


def name_teams(teams: list[list[Any]]) -> dict[str, list[str]]:
    """Return `league.sides`. A team is named by what its players' names have in common, or else by all of them."""
    members = [list(map(str, team)) for team in teams]
    stems = [{_name_stem(player) for player in team} for team in members]
    everyone = {player for team in members for player in team}
    sides = {}
    for team, own in zip(members, stems, strict=True):
        is_distinct = len(own) == 1 and sum(own <= other for other in stems) == 1 and not own & {"", *everyone}
        sides[min(own) if is_distinct and len(team) > 1 else "+".join(team)] = team
    return sides


def _name_stem(player: Any) -> str:
    """Return `red` for `red_0` and the like."""
    return re.sub(r"[\W_]*\d+$", "", str(player))


def _are_paid_alike(rewards: Array, returns: Array, is_turn_based: bool) -> Array:
    """Say which two players always got the same `rewards` [turns, P], too often for an accident: [P, P]."""
    alike = np.array([np.isclose(rewards, own[:, None]).all(0) for own in rewards.T])
    if alike.all():
        # Rivals who take turns are paid alike too, if every game is drawn.
        is_always_drawn = is_turn_based and np.allclose(returns, returns[:1])
        return alike & (rewards.any() and not is_always_drawn)
    return alike & (np.count_nonzero(rewards, axis=0) >= _FEWEST_SAMPLES // 2)


def _correlations(values: Array, counts: Array) -> Array:
    """Correlate the columns of `values` [N, P], each two over the rows where either `counts`. Elsewhere both are 0.

    The result is [P, P], and NaN where there are too few rows or a column does not vary.
    """
    neither = (~counts).astype(float)
    rows = len(values) - neither.T @ neither
    with np.errstate(divide="ignore", invalid="ignore"):
        mean, square = values.sum(0)[:, None] / rows, (values**2).sum(0)[:, None] / rows
        variance = np.where(square - mean**2 > 1e-9 * square, square - mean**2, np.nan)
        correlation = (values.T @ values / rows - mean * mean.T) / np.sqrt(variance * variance.T)
    return np.where(rows >= _FEWEST_SAMPLES, correlation, np.nan)


def _connected(players: list[Any], links: Array) -> list[list[Any]]:
    from scipy.sparse.csgraph import connected_components

    count, labels = connected_components(links, directed=False)
    return [[player for player, own in zip(players, labels, strict=True) if own == label] for label in range(count)]
