"""The class that a compiled turn-based game is written as."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

from relive.core.nested import Array, Nested
from relive.envs.compiled.env import CompiledEnv
from relive.envs.vector.infos import Info


class CompiledGame(CompiledEnv):
    """A `CompiledEnv` in which several players take turns.

    The rules keep `self.player` at the number of the player to move. `observe` and `mask` are from that player's point
    of view, and `advance` returns a reward for each player. The action space is `Discrete`.
    """

    players = 2
    """How many take part."""

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        self.player = 0

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.info_keys = tuple(dict.fromkeys(["player", *cls.info_keys]))

    @property
    def reward_shape(self) -> tuple[int, ...]:
        return (self.players,)

    @abstractmethod
    def advance(self, action: Any) -> tuple[Any, bool]:
        """Play a move and pass the turn on. Return a tuple of each player's reward, and whether the game is over."""

    def symmetries(self, observation: Array, moves: Array) -> Iterable[tuple[Array, Array]]:
        """Yield the mirror images of an observation and of a number for each move. This is not compiled."""
        return ()

    def step(self, action: Nested) -> tuple[Nested, Any, bool, bool, Info]:
        """Return the next player's observation, and the rewards [players]."""
        return super().step(action)

    def as_pettingzoo(self) -> Any:
        """Return the game as a PettingZoo `AECEnv`, whose players are `player_0`, `player_1` and so on."""
        from relive.envs.compiled.turns import Turns  # Only games need PettingZoo.

        return Turns(self)
