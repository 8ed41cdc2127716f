"""Opponents that follow rules. Each acts as a policy does."""

from functools import cache
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from relive.agents.common.exploration import load_expert
from relive.core.errors import InputError, suggest
from relive.core.nested import Array, Nested
from relive.spaces.codec import ActionCodec
from relive.spaces.leaves import count_rows

_LINES = (0o007, 0o070, 0o700, 0o111, 0o222, 0o444, 0o421, 0o124)
"""Three in a row, with a bit for each square."""


class RandomMoves:
    board: tuple[int, ...] | None = None

    def __init__(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        self._codec, self.rng = ActionCodec(action_space), np.random.default_rng(0)

    def act(self, obs: Nested, **_: Any) -> Nested:
        """Return actions [N, ...] for observations [N, ...]."""
        if self.board is None:
            return self._codec.random(self.rng, obs)
        merit = self.merit(obs["observation"].astype(bool))
        return self._codec.best(merit + 0.5 * self.rng.random(merit.shape), self._codec.mask_of(obs))[:, 0]

    def merit(self, planes: Array) -> Array:
        """Rank the moves [N, A] in whole numbers, for boards [N, rows, columns, own and other]."""
        raise NotImplementedError

    def reset(self, env_ids: Any = None) -> None:
        """Nothing is kept between moves."""


class PerfectTicTacToe(RandomMoves):
    """Draws among the moves that are best by minimax."""

    board = (3, 3, 2)

    def merit(self, planes: Array) -> Array:
        boards = (planes.reshape(-1, 9, 2) << np.arange(9)[:, None]).sum(1)
        return np.array([_move_values(own, other) for own, other in boards.tolist()])


class TacticalConnectFour(RandomMoves):
    """Takes a win, else blocks a loss, else plays at random."""

    board = (6, 7, 2)

    def merit(self, planes: Array) -> Array:
        games, columns = np.ogrid[: len(planes), :7]
        rows, padded = 5 - planes.sum((1, 3)), np.pad(planes, ((0, 0), (4, 3), (3, 3), (0, 0)))
        connects = np.zeros((len(planes), 7, 2), bool)
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)):
            sides = (
                [padded[games, rows + 4 + way * k * down, columns + 3 + way * k * right] for k in (1, 2, 3)]
                for way in (1, -1)
            )
            connects |= sum(np.cumprod(side, axis=0).sum(0) for side in sides) >= 3
        return connects @ np.array([2, 1])


class UserScript(RandomMoves):
    def __init__(self, reference: str, observation_space: Space[Any], action_space: Space[Any]) -> None:
        super().__init__(observation_space, action_space)
        self._name, self._act = reference, load_expert(reference, observation_space, action_space)

    def act(self, obs: Nested, **_: Any) -> Nested:
        return self._codec.checked(self._act(obs), count_rows(obs), self._name)


SCRIPTED = {"random": RandomMoves, "tictactoe-perfect": PerfectTicTacToe, "connect4-tactical": TacticalConnectFour}


def scripted_player(name: str, observation_space: Space[Any], action_space: Space[Any]) -> RandomMoves:
    if ":" in name:
        return UserScript(name, observation_space, action_space)
    if name.lower() not in SCRIPTED:
        raise InputError(f"Unknown scripted player {name!r}. {suggest(name, SCRIPTED)} Name your own as module:Name.")
    cls = SCRIPTED[name.lower()]
    planes = observation_space.get("observation") if isinstance(observation_space, spaces.Dict) else None
    if cls.board is not None and getattr(planes, "shape", None) != cls.board:
        raise InputError(f"The scripted player {name} plays only PettingZoo's game of that name.")
    return cls(observation_space, action_space)


@cache
def _move_values(own: int, other: int) -> tuple[int, ...]:
    """Return 1, 0 or -1 for each free square, with best play from both sides, and -2 for a taken one."""

    def value(after: int) -> int:
        if any(after & line == line for line in _LINES):
            return 1
        return 0 if after | other == 0o777 else -max(_move_values(other, after))

    return tuple(-2 if (own | other) >> square & 1 else value(own | 1 << square) for square in range(9))
