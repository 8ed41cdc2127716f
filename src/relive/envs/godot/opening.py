"""Opens the env `godot`. A game connects only once, so the envs that a command opens in turn share it."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from relive.core.errors import InputError
from relive.core.jit import running_time
from relive.core.seeding import first_env_seed
from relive.envs.config import EnvConfig
from relive.envs.godot.game import Game
from relive.envs.godot.settings import DEFAULT_PORT, MAX_PORT, GodotSettings
from relive.envs.godot.vector import GodotVectorEnv

MAX_GAMES = 256
_STEP_TIMEOUT = 60.0
_LONGEST_TIMEOUT = 1e6


class _Games:
    """Connected games, which are closed when their last user releases them."""

    def __init__(self, settings: GodotSettings, count: int, seed: int, step_timeout: float) -> None:
        with ExitStack() as stack:
            self.games: list[Game] = []
            for number, port in enumerate(_ports(settings, count)):
                self.games.append(Game(settings, port, seed + number, step_timeout))
                stack.callback(self.games[-1].close)
            for game in self.games:
                game.connect()
            self._stack = stack.pop_all()
        self.users = 1

    def release(self) -> None:
        self.users -= 1
        if not self.users:
            self._stack.close()


@dataclass
class Sharing:
    """What a `sharing_games` block holds."""

    waited_seconds: float = 0.0
    """The time that went into waiting for games to connect."""
    games: _Games | None = None
    opened_for: object = None

    def release(self) -> None:
        games, self.games = self.games, None
        if games is not None:
            games.release()


_SHARING: ContextVar[Sharing | None] = ContextVar("sharing_games", default=None)


@contextmanager
def sharing_games() -> Iterator[Sharing]:
    """Keep games connected between the Godot envs that are opened in this block. An env may outlive the block."""
    if (outer := _SHARING.get()) is not None:
        yield outer
        return
    sharing = Sharing()
    token = _SHARING.set(sharing)
    try:
        yield sharing
    finally:
        _SHARING.reset(token)
        sharing.release()


def open_godot(config: EnvConfig, count: int, seed: int | None) -> GodotVectorEnv:
    """Return the agents of `count` games, once these have connected. `seed` goes to games that are launched."""
    settings = GodotSettings.of(config)
    first_seed = first_env_seed(seed or 0) if settings.env_path else 0
    wanted = settings, count, first_seed, min(config.step_timeout or _STEP_TIMEOUT, _LONGEST_TIMEOUT)
    with sharing_games() as sharing:
        if sharing.games is None or sharing.opened_for != wanted:
            if unused := ", ".join(settings.unused_keys):
                advice = "In the editor, the Sync node has the speed-up and the action repeat."
                warnings.warn(f"env.kwargs: only a game that env_path launches gets {unused}. {advice}", stacklevel=2)
            sharing.release()
            start = running_time()
            sharing.games = _Games(*wanted)
            sharing.opened_for = wanted
            sharing.waited_seconds += running_time() - start
        envs = GodotVectorEnv(sharing.games.games, settings, sharing.games.release, config.max_restarts)
        sharing.games.users += 1
    return envs


def _ports(settings: GodotSettings, count: int) -> list[int]:
    """A port of 0 is one that the system chooses."""
    if settings.env_path is None:
        if count > 1:
            raise InputError(
                f"{count} Godot games are asked for, but the editor plays one, and all its agents train anyway. "
                "Leave system.num_envs and train.eval_envs at 1, or name an exported game in env.kwargs.env_path."
            )
        return [DEFAULT_PORT if settings.port is None else settings.port]
    if count > MAX_GAMES:
        raise InputError(f"system.num_envs: {count:,} Godot games are asked for, but the limit is {MAX_GAMES}.")
    if not settings.port:
        return [0] * count
    if settings.port + count - 1 > MAX_PORT:
        raise InputError(f"env.kwargs.port: {count} games need the ports from {settings.port} on, past {MAX_PORT}.")
    return list(range(settings.port, settings.port + count))
