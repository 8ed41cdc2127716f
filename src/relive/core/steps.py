"""What flows from a source to the store, and the two roles around it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from relive.core.nested import Array, Nested, concatenate, take

if TYPE_CHECKING:
    from gymnasium import Space

ChooseActions: TypeAlias = Callable[[Nested, Array], Nested]
"""Maps observations [N, ...] and their `env_ids` [N] to actions [N, ...]."""
NO_STREAMS: Array = np.zeros(0, np.int64)


@dataclass(slots=True)
class Steps:
    """One true transition of each of N streams. Every array has the leading axis [N].

    Episode endings are already resolved: `next_obs` is the real successor, never a reset observation.
    `extras` is stored with the step. `info` is only logged: float64 [N] by key, NaN where not reported.
    """

    obs: Nested
    action: Nested
    reward: Array
    next_obs: Nested
    terminated: Array
    truncated: Array
    env_ids: Array
    extras: dict[str, Nested] = field(default_factory=dict)
    info: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def none(cls) -> Steps:
        """Return no steps at all, for a source that had none ready."""
        nothing = np.zeros(0, np.int64)
        return cls(None, None, nothing, None, nothing, nothing, nothing)

    @classmethod
    def joined(cls, parts: Sequence[Steps]) -> Steps:
        if not (parts := [part for part in parts if len(part.env_ids)]):
            return cls.none()
        return cls(*(concatenate([getattr(part, name) for part in parts]) for name in cls.__slots__))

    def rows(self, index: Any) -> Steps:
        return Steps(*(take(getattr(self, name), index) for name in self.__slots__))


@dataclass(slots=True)
class Block:
    """The steps of one or more turns, in order of time. A stream has at most one row in each turn."""

    steps: Steps
    sizes: Sequence[int]
    """The rows of each turn."""
    cuts: Array = field(default_factory=lambda: NO_STREAMS)
    """The streams whose episodes were cut before these steps."""
    side: str = ""
    """Whose steps they are, if a run has several agents."""

    @classmethod
    def none(cls, cuts: Array = NO_STREAMS) -> Block:
        """Return a block with no steps."""
        return cls(Steps.none(), (), cuts)


class Source(Protocol):
    """Where experience comes from. The spaces are those of one stream."""

    observation_space: Space[Any]
    action_space: Space[Any]

    def collect(self, choose_actions: ChooseActions) -> Steps:
        """Advance the streams that are ready by one step."""

    def close(self) -> None:
        """Release the environments, workers or sockets."""


class Policy(Protocol):
    """Whatever can act, with or without a learner behind it."""

    def act(
        self, obs: Nested, *, deterministic: bool = True, env_ids: Array | None = None, reward: Array | None = None
    ) -> Nested:
        """Return actions [N, ...] for observations [N, ...]; `reward` [N] is what the last ones earned."""

    def reset(self, env_ids: Array | None = None) -> None:
        """Forget what is kept for these streams, or for all."""
