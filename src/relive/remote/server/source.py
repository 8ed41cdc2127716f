"""External games as the trainer's source. A thread answers them with a copy of the policy."""

import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from queue import SimpleQueue
from typing import Any

from relive.agents import BaseAgent
from relive.agents.common.on_policy import OnPolicyAgent
from relive.agents.common.remote_actor import ActorSpec, RemoteActor
from relive.config.schema import Config
from relive.core.errors import InputError
from relive.core.seeding import derive_seed
from relive.core.steps import Block
from relive.remote.server.frames import FrameFormat
from relive.remote.server.listening import Listener
from relive.remote.server.loop import GameServer
from relive.remote.server.streams import Streams
from relive.spaces.specs import from_spec
from relive.train.learner import Learner
from relive.train.pacing import LivePacer, Pacer
from relive.train.sources.envs import Envs
from relive.train.sources.protocol import ActingSource, Resumed, SourceInfo

MAX_QUEUED_BYTES = 2**28
_BYTES_AROUND_A_STEP = 2_000
_SECONDS_BETWEEN_POLICIES = 0.1
_SWITCH_SECONDS = 0.0005
_NAP_SECONDS = 0.02
_SEED_PURPOSE = 103


class ServerSource(ActingSource):
    def __init__(self, config: Config, envs: Envs) -> None:
        assert config.server is not None
        self._seed = config.train.seed
        self._settings = config.server
        spaces = _spaces(config, envs)
        self._max_queued = MAX_QUEUED_BYTES // (2 * FrameFormat(*spaces).size + _BYTES_AROUND_A_STEP)
        self._queue: SimpleQueue[Block] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._fault: BaseException | None = None
        self._goes_on = True
        self._games_wait = threading.Event()
        self._listener = Listener(config.server)
        self.host, self.port = self._listener.host, self._listener.port
        self.info = SourceInfo({"": spaces}, self._listener.describe(), live_status=self._status)

    def prepare(self, agents: Mapping[str, BaseAgent]) -> Pacer:
        settings = self._settings
        self._actor_spec = ActorSpec.of(agents[""])
        agents[""].expect_late_steps()
        self._is_on_policy = isinstance(agents[""], OnPolicyAgent)
        if self._is_on_policy:  # One update takes every step there is, so none can be owed.
            self._pacer = LivePacer(0, skips_updates=True, max_policy_lag=settings.max_policy_lag)
        else:
            self._pacer = LivePacer(
                settings.max_backlog, skips_updates=not settings.throttle_games, max_policy_lag=None
            )
        return self._pacer

    def start(self, learner: Learner, resumed: Resumed | None) -> None:
        self._actor = RemoteActor(self._actor_spec, derive_seed(self._seed + learner.env_steps, _SEED_PURPOSE))
        self._version = learner.pacer.version
        self._publish(learner)
        streams = Streams(self.info.spaces[""], self._settings.max_clients, self._actor, self._deliver)
        self._server = GameServer(self._listener, self._settings, streams)
        # Otherwise the learner could keep the interpreter for 5 ms, each time a socket call gives it up.
        self._switch_seconds = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_SECONDS)
        self._thread = threading.Thread(target=self._serve, name="relive-server", daemon=True)
        self._thread.start()

    def collect(self, learner: Learner, wanted: int) -> Block:
        if self._fault is not None:
            fault, self._fault = self._fault, None
            raise fault
        if self._queue.empty() and not self._pacer.backlog:
            # Waking for each delivery would take the interpreter from the server in the middle of its replies.
            self._games_wait.wait(_NAP_SECONDS)
            self._games_wait.clear()
        return Block.none() if self._queue.empty() else self._queue.get()

    def sync(self, learner: Learner, *, wait: bool) -> None:
        has_learned = self._version != self._pacer.version
        if has_learned:
            self._version = self._pacer.version
            self._pacer.delivered_at_update = self._pacer.delivered
        if wait or (has_learned and self._is_on_policy) or time.monotonic() >= self._publish_due:
            self._publish(learner)
        while wait and self._thread is not None and self._thread.is_alive() and self._actor.update is not self._update:
            time.sleep(0.002)

    def drain(self) -> Iterator[Block]:
        self._stop_serving()
        while not self._queue.empty():
            yield self._queue.get()

    def measure(self) -> dict[str, float]:
        return {
            "server/clients": self._server.clients,
            "server/refusals": self._server.refusals,
            "server/stale_steps": self._pacer.stale_steps,
            "server/skipped_updates": 0 if self._is_on_policy else self._pacer.skipped_updates,
        }

    def state_dict(self) -> dict[str, Any]:
        return {}

    def close(self) -> None:
        self._stop_serving()
        self._listener.socket.close()

    def _status(self) -> dict[str, Any]:
        return {"port": self.port, "clients": self._server.clients, "last_refusal": self._server.last_refusal}

    def _publish(self, learner: Learner) -> None:
        self._update = learner.policy_update()
        self._publish_due = time.monotonic() + _SECONDS_BETWEEN_POLICIES

    def _serve(self) -> None:
        try:
            self._server.serve(lambda: self._goes_on, self._is_ready)
        except BaseException as error:
            self._fault = error

    def _stop_serving(self) -> None:
        self._goes_on = False
        if self._thread is not None:
            self._thread.join()
            self._thread = None
            sys.setswitchinterval(self._switch_seconds)

    def _is_ready(self) -> bool:
        """Games wait only for work that the learner can do without them, so there is no deadlock."""
        self._actor.follow(self._update)
        pacer = self._pacer
        is_throttled = self._settings.throttle_games and pacer.backlog > pacer.max_backlog
        if pacer.delivered - pacer.taken <= self._max_queued and not is_throttled:
            return True
        self._games_wait.set()
        return False

    def _deliver(self, block: Block) -> None:
        self._queue.put(block)
        self._pacer.delivered += len(block.steps.env_ids)


def _spaces(config: Config, envs: Envs) -> tuple[Any, Any]:
    specs = {key: getattr(config.server, key) for key in ("observation_space", "action_space")}
    spaces = {key: from_spec(spec, f"server.{key}") for key, spec in specs.items() if spec is not None}
    if missing := [key for key in specs if key not in spaces]:
        if not envs.exist:
            raise InputError(f"server.{missing[0]} is not set. Give one such as {{type: box, shape: [4]}}, or an env.")
        with closing(envs.for_evaluation(1)) as source:
            source.keep_to(None)  # A game sends no mask that the env gives only by a method.
            spaces |= {key: getattr(source, key) for key in missing}
    return spaces["observation_space"], spaces["action_space"]
