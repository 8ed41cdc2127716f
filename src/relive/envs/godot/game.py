"""One running game, whose agents all step together."""

import sys
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np

from relive.core.nested import Array, Nested
from relive.envs.godot.connection import HOST, Connection, GameError, GameLostError, accept_game, listen, never
from relive.envs.godot.formats import ActionFormat, FormatError, ObservationFormat, read_count, read_numbers
from relive.envs.godot.launching import GameProcess
from relive.envs.godot.settings import DEFAULT_PORT, GodotSettings

MAX_AGENTS = 4_096
_SECONDS_TO_LAUNCH = 60.0
_SEEDS_BETWEEN_RESTARTS = 1_000
"""With its old seed, a game would play the same levels again, and might crash in the same place."""
_TIME_LIMIT_KEYS = ("truncated", "TimeLimit.truncated")
_FINAL_OBS_KEYS = ("final_obs", "terminal_observation")


class Turn(NamedTuple):
    """A game's answer to the actions of its N agents."""

    obs: Nested
    reward: Array
    done: Array
    is_time_limit: Array
    """bool [N]: the endings that the game has marked as a time limit."""
    is_cut: Array
    """bool [N]: the endings of no real episode, whose step is left out."""
    final_obs: dict[int, Nested]
    """By agent, the last observation [1, ...] of an episode, where the game gave one."""
    infos: list[dict[str, Any]]


class Game:
    """Listens on a port, and launches the game if it is an exported one. `connect` then waits for it."""

    def __init__(self, settings: GodotSettings, port: int, seed: int, step_timeout: float) -> None:
        self._settings = settings
        self._step_timeout = step_timeout
        self._seed = seed
        self._asked_port = port
        self.restarts = 0
        self._open()

    def _open(self) -> None:
        self._connection: Connection | None = None
        self._process: GameProcess | None = None
        self._owes_answer = True
        self.is_at_start = False
        """Whether no agent has acted since a reset."""
        with ExitStack() as on_failure:
            self._listener = on_failure.enter_context(listen(self._asked_port))
            self.port: int = self._listener.getsockname()[1]
            if self._settings.env_path:
                seed = self._seed + self.restarts * _SEEDS_BETWEEN_RESTARTS
                self._process = GameProcess(self._settings, self.port, seed)
            on_failure.pop_all()

    def connect(self) -> None:
        """Wait for the game, and read how many agents it has and what their spaces are."""
        seconds = self._settings.connect_timeout or (_SECONDS_TO_LAUNCH if self._process else np.inf)
        deadline = time.monotonic() + seconds
        if self._process is None:
            how = "Press Play in the editor" if self.port == DEFAULT_PORT else f"Start it with --port={self.port}"
            print(f"Waiting for a Godot game on {HOST}:{self.port}. {how}.", file=sys.stderr, flush=True)

        def while_waiting() -> None:
            advice = "Its scene needs a Sync node in training mode, and an AIController."
            if self._process and (status := self._process.exit_status) is not None:
                raise self._failure(f"The game ended with status {status} before it connected. {advice}")
            if time.monotonic() > deadline:
                late = f"No game connected to port {self.port} in {seconds:g} seconds (env.kwargs.connect_timeout)."
                raise self._failure(f"{late} {advice}")

        with self._listener:
            self._connection = Connection(accept_game(self._listener, while_waiting), self._step_timeout)
        self._read("env_info", self._take_description)

    def restart(self) -> Turn:
        """Launch a lost game anew. Return a turn that cuts its agents' episodes."""
        before = self.agents, self.observations.parts, self.actions.heads
        self.close()
        self.restarts += 1
        self._open()
        self.connect()
        if (self.agents, self.observations.parts, self.actions.heads) != before:
            raise GameError("The game was launched again, and now has other agents or spaces.")
        self.ask_for_start()
        everyone = np.ones(self.agents, bool)
        return Turn(self.receive_start(), np.zeros(self.agents), everyone, everyone, everyone, {}, [{}] * self.agents)

    def ask_for_start(self) -> None:
        if self._owes_answer:  # A run that ended during a step left it behind.
            self.receive_turn()
        self._send({"type": "reset"})

    def receive_start(self) -> Nested:
        """Return the observations [N, ...] that answer a reset."""
        self.is_at_start = True
        return self._read("reset", self._start)

    def send_actions(self, actions: list[dict[str, Any]]) -> None:
        self._send({"type": "action", "action": actions})

    def receive_turn(self, should_stop: Callable[[], bool] = never) -> Turn:
        turn: Turn = self._read("step", self._turn, should_stop)
        self.is_at_start = False
        return turn

    def close(self) -> None:
        self._listener.close()
        if self._connection is not None:
            self._connection.close()
        if self._process is not None:
            self._process.end(was_told=self._connection is not None and not self._owes_answer)

    def _send(self, message: dict[str, Any]) -> None:
        assert self._connection is not None
        self._owes_answer = True
        # If the game has gone, the wait for its answer says so.
        with suppress(GameLostError):
            self._connection.send(message)

    def _read(self, kind: str, reader: Any, should_stop: Callable[[], bool] = never) -> Any:
        assert self._connection is not None
        try:
            result = reader(self._connection.receive(kind, should_stop))
        except FormatError as error:
            raise self._failure(f"{self._connection.name} sent {error}.") from None
        except GameError as error:
            raise self._failure(str(error), type(error)) from None
        self._owes_answer = False
        return result

    def _failure(self, problem: str, kind: type[GameError] = GameError) -> GameError:
        return kind(problem + (self._process.last_output() if self._process else ""))

    def _take_description(self, message: dict[str, Any]) -> None:
        self.agents = read_count(message.get("n_agents"), MAX_AGENTS, "n_agents")
        self._nobody = np.zeros(self.agents, bool)
        declared = self._shared(message, "observation_space")
        self.observations = ObservationFormat(declared, interleaved_pixels=self._settings.interleaved_pixels)
        self.actions = ActionFormat(self._shared(message, "action_space"))
        names = message.get("agent_policy_names")
        if isinstance(names, list) and len(distinct := sorted(set(map(str, names)))) > 1:
            warnings.warn(f"The agents name the policies {distinct!r:.200}, but they all share one.", stacklevel=2)
        if self._process and self._settings.headless and self.observations.has_pixels:
            warnings.warn("A headless game's cameras draw nothing. Set env.kwargs.headless: false.", stacklevel=2)

    def _shared(self, message: dict[str, Any], key: str) -> Any:
        """Return the space that all agents have. The plugin lists each agent's, and older ones send only one."""
        if not isinstance(message.get(key), list):
            return message.get(key)
        first, *others = self._of_each_agent(message, key)
        for number, other in enumerate(others, 1):
            if other != first:
                raise FormatError(
                    f"{other!r:.200} as the {key} of agent {number}, but {first!r:.200} for agent 0. "
                    "One policy plays all agents, so train each kind in a scene of its own"
                )
        return first

    def _of_each_agent(self, message: dict[str, Any], key: str) -> list[Any]:
        values = message.get(key)
        if not isinstance(values, list) or len(values) != self.agents:
            given = f"{len(values):,} entries" if isinstance(values, list) else f"{values!r:.40}"
            raise FormatError(f"{given} as {key!r}; expected a list with one for each of its {self.agents} agents")
        return values

    def _start(self, message: dict[str, Any]) -> Nested:
        given = self._of_each_agent(message, "obs")
        obs = self.observations.read(given)
        if unread := [key for key in given[0] if key not in self.observations.parts]:
            warnings.warn(f"get_obs_space does not declare {unread!r:.200}, so the agent cannot see it.", stacklevel=1)
        for key in self.observations.scrambled_keys(obs):
            now = self._settings.interleaved_pixels
            advice = f"Set env.kwargs.interleaved_pixels: {str(not now).lower()}."
            layout = "one channel after the other" if now else "pixel by pixel, as the plugin's cameras do"
            warnings.warn(f"obs[{key!r}] looks scrambled. The game seems to send it {layout}. {advice}", stacklevel=1)
        return obs

    def _turn(self, message: dict[str, Any]) -> Turn:
        obs = self.observations.read(self._of_each_agent(message, "obs"))
        reward = read_numbers(self._of_each_agent(message, "reward"), (), "the reward")
        done = self._flags(message, "done")
        infos = self._of_each_agent(message, "info") if message.get("info") else [{}] * self.agents
        infos = [info if isinstance(info, dict) else {} for info in infos]
        is_time_limit = self._flags(message, "truncated") if "truncated" in message else np.zeros(self.agents, bool)
        final_obs = {}
        for agent in done.nonzero()[0].tolist():
            info = infos[agent]
            is_time_limit[agent] |= any(info.get(key) for key in _TIME_LIMIT_KEYS)
            for key in filter(info.get, _FINAL_OBS_KEYS):
                final_obs[agent] = self.observations.read([info[key]])
        # Many games set `done` as they reset, and the plugin reports that only with the first step.
        is_cut = done if self.is_at_start and done.all() else self._nobody
        return Turn(obs, reward, done, is_time_limit, is_cut, final_obs, infos)

    def _flags(self, message: dict[str, Any], key: str) -> Array:
        flags = self._of_each_agent(message, key)
        if flags.count(False) + flags.count(True) < len(flags):
            raise FormatError(f"{flags!r:.80} as {key!r}; expected true or false for each agent")
        return np.array(flags, bool)
