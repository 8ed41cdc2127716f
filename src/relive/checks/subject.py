"""The env under test, and the time that there is for it."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import gymnasium as gym

from relive.checks.findings import describe_error
from relive.checks.player import Player
from relive.checks.statistics import Scaling
from relive.checks.supervisor import Clock

_SPARE_SECONDS = 1.0


class CannotReopen(Exception):
    """Making the env worked once, but not again."""


class Subject:
    """Makes copies of one env. The first is made at once, so that a refused config is not taken for a finding."""

    def __init__(
        self,
        make: Callable[[int], gym.Env[Any, Any]],
        scaling: Scaling,
        clock: Clock,
        *,
        share: float = 1.0,
        is_isolated: bool = False,
    ) -> None:
        """`make` builds the env of a rank. The checks may use `share` of the time that the clock has left.

        `is_isolated` says that training gives each copy a process of its own.
        """
        self.is_isolated = is_isolated
        self.make = make
        self.scaling = scaling
        self.clock = clock
        self._reserved = _SPARE_SECONDS + (1 - share) * clock.seconds_left()
        clock.tick()
        self._unused = [make(0)]

    def seconds(self, share: float = 1.0) -> float:
        """Return a share of the time that is left."""
        return share * (self.clock.seconds_left() - self._reserved)

    @contextmanager
    def player(self) -> Iterator[Player]:
        """Open a new copy of the env. Checks open one at a time, since some envs allow no more."""
        self.clock.tick()
        try:
            env = self._unused.pop() if self._unused else self.make(0)
        except Exception as error:
            raise CannotReopen(describe_error(error)) from error
        with closing(env):
            yield Player(env, self.clock.tick)
