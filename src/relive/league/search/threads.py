"""Self-play in this process."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from relive.agents import BaseAgent
from relive.config.schema import Config
from relive.core.steps import Block, Steps
from relive.league.search.searchable import SearchableGame
from relive.league.search.self_play import SelfPlay
from relive.train.learner import Learner
from relive.train.pacing import Pacer
from relive.train.sources.protocol import ActingSource, Resumed, SourceInfo

_FEWEST_GAMES_OF_A_THREAD = 16


class LocalSelfPlay(ActingSource):
    """With several threads, each searches a share of the games, while the learner works on the turn before.

    The weights are copied between two turns, so a seed repeats at the same thread count.
    """

    def __init__(self, config: Config, game: SearchableGame) -> None:
        self._config = config
        self._game = game
        self._executor: ThreadPoolExecutor | None = None
        self._turn: list[Future[Steps]] = []
        self.info = SourceInfo({"": game.spaces}, game.name)

    def prepare(self, agents: Mapping[str, BaseAgent]) -> Pacer:
        return Pacer()

    def start(self, learner: Learner, resumed: Resumed | None) -> None:
        agent, games = learner.agent, self._config.env_count
        # A game in Python holds the interpreter's lock, so threads would only take turns.
        threads = max(1, min(agent.threads, games // _FEWEST_GAMES_OF_A_THREAD)) if self._game.is_compiled else 1
        self._executor = ThreadPoolExecutor(threads, "relive-search") if threads > 1 else None
        self._policy = deepcopy(agent.policy) if threads > 1 else agent.policy
        self._ranks = [range(share[0], share[-1] + 1) for share in np.array_split(np.arange(games), threads)]
        self._shares = [SelfPlay(self._config, self._game, ranks) for ranks in self._ranks]
        for share in self._shares:
            share.seat({"": self._policy})
            if resumed is not None:
                share.restart(resumed.seed)

    def collect(self, learner: Learner, wanted: int) -> Block:
        if self._executor is None:
            return self._joined([self._shares[0].play()])
        block = self._finish_turn()
        self._policy.load_state_dict(learner.agent.policy.state_dict())
        self._turn = [self._executor.submit(share.play) for share in self._shares]
        return block

    def sync(self, learner: Learner, *, wait: bool) -> None:
        """Every turn starts with the latest weights."""

    def drain(self) -> Iterator[Block]:
        """The games run ahead of their steps anyway, so the running turn is dropped with them."""
        return iter(())

    def measure(self) -> dict[str, float]:
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {}

    def close(self) -> None:
        if self._executor is not None:
            self._executor.shutdown()

    def _finish_turn(self) -> Block:
        turn, self._turn = self._turn, []
        return self._joined([share.result() for share in turn]) if turn else Block.none()

    def _joined(self, parts: list[Steps]) -> Block:
        shifted = [
            replace(part, env_ids=part.env_ids + ranks.start) for part, ranks in zip(parts, self._ranks, strict=True)
        ]
        steps = Steps.joined(shifted)
        return Block(steps, (len(steps.env_ids),))
