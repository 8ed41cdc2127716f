"""Who is on which side of a game, and which players share a policy."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gymnasium import Space

from relive.config.sections import LeagueConfig
from relive.core.errors import InputError, suggest
from relive.spaces.matching import difference

Spaces = tuple[Space[Any], Space[Any]]
"""An observation space and an action space."""
TEAM = "team"
"""The name of the only side under `league.cooperative`."""


class Role(NamedTuple):
    """The players of one side whom one policy plays. Usually that is the whole side."""

    name: str
    """The side's, or the first player's if the side has several roles."""
    side: int
    players: list[Any]


def sides_of(players: list[Any], settings: LeagueConfig) -> dict[str, list[Any]]:
    """Return each side's players by the side's name. Unless the settings say otherwise, each player is a side."""
    by_name = {str(player): player for player in players}
    if not settings.sides:
        return {TEAM: players} if settings.cooperative else {name: [player] for name, player in by_name.items()}
    named = [str(player) for team in settings.sides.values() for player in team]
    for name in named:
        if name not in by_name:
            raise InputError(f"league.sides: the game has no player {name!r}. {suggest(name, by_name)}")
    if sorted(named) != sorted(by_name) or not all(settings.sides.values()):
        raise InputError(f"league.sides: each of {', '.join(by_name)} must be on one side, and no side empty.")
    return {side: [by_name[str(player)] for player in team] for side, team in settings.sides.items()}


def roles_of(sides: Mapping[str, list[Any]], spaces: Mapping[Any, Spaces], *, one_each: bool) -> list[Role]:
    """Divide each side by its players' `spaces`, or with `one_each` into single players."""
    roles = []
    for side, (name, team) in enumerate(sides.items()):
        groups: list[list[Any]] = []
        for player in team:
            alike = [] if one_each else [each for each in groups if not spaces_differ(spaces[each[0]], spaces[player])]
            if alike:
                alike[0].append(player)
            else:
                groups.append([player])
        roles += [Role(name if len(groups) == 1 else str(group[0]), side, group) for group in groups]
    names = [role.name for role in roles]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"league.sides: {repeated[0]!r} is a player of another side. Give the side a new name.")
    return roles


def spaces_differ(ours: Spaces, theirs: Spaces) -> str | None:
    """Say where two players' spaces first differ, or return None."""
    return difference(ours[0], theirs[0], "observation") or difference(ours[1], theirs[1], "action")
