"""External games as the trainer's source. A thread answers them with a copy of the policy."""

import sys
import threading
import time
from collections.abc import Mapping
from contextlib import closing
from queue import Empty, SimpleQueue
from typing import Any

from relive.agents import BaseAgent
from relive.agents.common.on_policy import OnPolicyAgent
from relive.agents.common.remote_actor import VERSION, ActorSpec, PolicyUpdate, RemoteActor
from relive.config.schema import Config
from relive.core.errors import InputError
from relive.core.nested import Array
from relive.core.seeding import derive_seed
from relive.core.steps import ChooseActions, Steps
from relive.remote.server.frames import FrameFormat
from relive.remote.server.listening import Listener
from relive.remote.server.loop import GameServer
from relive.remote.server.streams import Streams
from relive.runs.folder import RunFolder
from relive.spaces.specs import from_spec
from relive.train.control import Controls
from relive.train.sources.envs import Envs
from relive.train.sources.protocol import RunSource

MAX_QUEUED_BYTES, _BYTES_AROUND_A_STEP = 2**28, 2_000
_SECONDS_BETWEEN_ORDERS, _SWITCH_SECONDS = 0.1, 0.0005
_NAP_SECONDS = 0.02
_SEED_PURPOSE = 103


class ServerSource(RunSource):
    is_live = True

    def __init__(self, config: Config, envs: Envs) -> None:
        assert config.server is not None
        self._config, self._settings, self.num_envs = config, config.server, config.server.max_clients
        self.observation_space, self.action_space = spaces = _spaces(config, envs)
        self._max_queued = MAX_QUEUED_BYTES // (2 * FrameFormat(*spaces).size + _BYTES_AROUND_A_STEP)
        self._queue: SimpleQueue[tuple[Array, Steps]] = SimpleQueue()
        # Each of these counts has one thread that writes it.
        self._delivered = self._taken = self._owed = self._to_drain = 0
        self._version = self._stale_steps = self._skipped_updates = 0
        self._thread: threading.Thread | None = None
        self._fault: BaseException | None = None
        self._goes_on, self._games_wait = True, threading.Event()
        self._listener = Listener(config.server)
        self.host, self.port = self._listener.host, self._listener.port

    def prepare(self, agents: Mapping[str, BaseAgent]) -> None:
        self._agent = agents[""]
        self._agent.expect_late_steps()
        self._is_on_policy = isinstance(self._agent, OnPolicyAgent)
        # One on-policy update takes every step there is, so none can be owed.
        self._max_owed = 0 if self._is_on_policy else self._settings.max_backlog

    def begin(self, run: RunFolder, controls: Controls) -> None:
        self._controls, agent = controls, self._agent
        self._actor = RemoteActor(
            ActorSpec.of(agent), derive_seed(self._config.train.seed + agent.env_steps, _SEED_PURPOSE)
        )
        self._give_orders()
        streams = Streams((self.observation_space, self.action_space), self.num_envs, self._actor, self._deliver)
        self._server = GameServer(self._listener, self._settings, streams)
        # Otherwise the learner could keep the interpreter for 5 ms, each time a socket call gives it up.
        self._switch_seconds = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_SECONDS)
        self._thread = threading.Thread(target=self._serve, name="relive-server", daemon=True)
        self._thread.start()

    def collect(self, choose_actions: ChooseActions) -> Steps:
        if self._fault is not None:
            fault, self._fault = self._fault, None
            raise fault
        if self._queue.empty() and not self._owed:
            # Waking for each delivery would take the interpreter from the server in the middle of its replies.
            self._games_wait.wait(_NAP_SECONDS)
            self._games_wait.clear()
        try:
            self.cut_env_ids, steps = self._queue.get_nowait()
        except Empty:
            self.cut_env_ids, steps = RunSource.cut_env_ids, Steps.none()
        self._taken += len(steps.env_ids)
        return steps

    def fit_to_learn(self, steps: Steps) -> Steps:
        if not self._is_on_policy:
            return steps
        is_stale = steps.info[VERSION] < self._version - self._settings.max_policy_lag
        if not is_stale.any():
            return steps
        self._stale_steps += int(is_stale.sum())
        self._agent.end_episode(steps.env_ids[is_stale])
        return steps.rows(~is_stale)

    def pace(self, due: int) -> tuple[int, int]:
        """Store what was waiting after the last update, then run one more."""
        updates = int(due > 0 and self._taken >= self._to_drain)
        owed = due - updates
        if updates and (self._is_on_policy or not self._settings.throttle_games):
            owed = min(owed, self._max_owed)
            self._skipped_updates += (due - updates - owed) * (not self._is_on_policy)
        self._owed = owed
        return updates, owed

    def end_turn(self, updated: bool) -> None:
        if updated:
            self._version, self._to_drain = self._version + 1, self._delivered
        if (updated and self._is_on_policy) or time.monotonic() >= self._orders_due:
            self._give_orders()

    def publish(self) -> None:
        self._give_orders()
        while self._thread is not None and self._thread.is_alive() and self._actor.update is not self._orders:
            time.sleep(0.002)

    def wind_down(self) -> bool:
        self._goes_on = False
        if self._thread is not None:
            self._thread.join()
            self._thread = None
            sys.setswitchinterval(self._switch_seconds)
        return not self._queue.empty()

    def measure(self) -> dict[str, float]:
        counts = {"clients": self._server.clients, "refusals": self._server.refusals}
        counts |= {"stale_steps": self._stale_steps, "skipped_updates": self._skipped_updates}
        return {f"server/{name}": count for name, count in counts.items()}

    def status(self) -> dict[str, Any]:
        return {"port": self.port, "clients": self._server.clients, "last_refusal": self._server.last_refusal}

    def summary(self) -> str:
        return self._listener.describe()

    def close(self) -> None:
        self.wind_down()
        self._listener.socket.close()

    def _give_orders(self) -> None:
        self._orders = PolicyUpdate.of(self._agent, self._version, self._controls.greedy)
        self._orders_due = time.monotonic() + _SECONDS_BETWEEN_ORDERS

    def _serve(self) -> None:
        try:
            self._server.serve(lambda: self._goes_on, self._is_ready)
        except BaseException as error:
            self._fault = error

    def _is_ready(self) -> bool:
        """Games wait only for work that the learner can do without them, so there is no deadlock."""
        self._actor.follow(self._orders)
        queued, frequency = self._delivered - self._taken, self._config.train.update_frequency
        is_behind = self._owed + queued // frequency > self._max_owed
        if queued <= self._max_queued and not (self._settings.throttle_games and is_behind):
            return True
        self._games_wait.set()
        return False

    def _deliver(self, cuts: Array, steps: Steps) -> None:
        self._queue.put((cuts, steps))
        self._delivered += len(steps.env_ids)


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
