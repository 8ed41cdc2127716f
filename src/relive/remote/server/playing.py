"""Serves a stored policy, and learns nothing."""

from collections.abc import Callable
from contextlib import closing

import numpy as np

from relive.config.sections import ServerConfig
from relive.core.files import PathLike
from relive.core.nested import Array, Nested
from relive.core.steps import Block, Steps
from relive.remote.server.listening import Listener
from relive.remote.server.loop import GameServer
from relive.remote.server.streams import Streams
from relive.runs.policies import build_policy, read_policy, side_of, spaces_of
from relive.train.assembly import limited_threads
from relive.train.episodes import EpisodeStats
from relive.train.evaluation.sampling import stored_way


class PolicyServer:
    accepts_advice = True

    def __init__(self, path: PathLike, settings: ServerConfig, *, side: str | None = None, trust: bool = False):
        stored = side_of(read_policy(path), side)
        self._policy, self._rewards = build_policy(stored, trust=trust), np.zeros(settings.max_clients)
        self._deterministic = stored_way(path, stored) != "sampled"
        self.episodes = EpisodeStats()
        streams = Streams(spaces_of(stored), settings.max_clients, self, self._count)
        self.listener = Listener(settings)
        self.server = GameServer(self.listener, settings, streams)

    def serve(self, goes_on: Callable[[], bool]) -> None:
        with closing(self.listener.socket), limited_threads(1):
            self.server.serve(goes_on, lambda: True)

    def act(self, obs: Nested, env_ids: Array) -> Nested:
        return self._policy.act(obs, deterministic=self._deterministic, env_ids=env_ids, reward=self._rewards[env_ids])

    def finish(self, steps: Steps) -> None:
        self._rewards[steps.env_ids] = steps.reward
        self.forget(steps.env_ids[steps.terminated | steps.truncated])

    def forget(self, env_ids: Array) -> None:
        self._rewards[env_ids] = 0
        self._policy.reset(env_ids)

    def takes_advice(self, count: int) -> Array:
        return np.zeros(count, bool)

    def _count(self, block: Block) -> None:
        self.episodes.abandon(block.cuts)
        self.episodes.add(block.steps)
