"""The agents of one or more games as a vector env."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from relive.core import nested
from relive.core.nested import Array, Nested
from relive.envs.godot.connection import GameError, GameLostError, never
from relive.envs.godot.game import Game, Turn
from relive.envs.godot.settings import GODOT, GodotSettings
from relive.envs.vector.infos import RESTARTED, Info, batch_infos

_OWN_KEYS = ("final_obs", "final_info", RESTARTED)
_TICKS_A_SECOND = 60
"""At normal speed a game takes no more steps than this, and it keeps its own pace."""


class GodotVectorEnv(VectorEnv[Any, Any, Any]):
    """Has a row for each agent, game by game. The game starts an agent's next episode by itself.

    The observation that comes with `done` counts as the first of that episode. Unless the game also gives the last
    one of the old episode, the one before stands in for it.
    """

    def __init__(
        self, games: Sequence[Game], settings: GodotSettings, release: Callable[[], None], max_restarts: int
    ) -> None:
        """`release` is called in place of closing the games, which another env may go on with."""
        self._release = release
        self._games = games
        self._settings = settings
        self._max_restarts = max_restarts if settings.env_path else 0
        self._restarts = 0
        first = games[0]
        self.single_observation_space = first.observations.space
        self.single_action_space = first.actions.space
        for game in games:
            if (game.observations.parts, game.actions.heads) != (first.observations.parts, first.actions.heads):
                raise GameError(f"The games on the ports {first.port} and {game.port} declare different spaces.")
        self._first_rows = np.cumsum([0, *(game.agents for game in games)]).tolist()
        self.num_envs = self._first_rows[-1]
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.spec = EnvSpec(GODOT, max_episode_steps=settings.max_episode_steps)
        place = f"the agents of the game on port {first.port}" if len(games) == 1 else f"in {len(games)} games"
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "relive_mode": place}
        self.metadata |= {"render_modes": ["human"], "render_fps": _TICKS_A_SECOND}
        self.reports_info = True
        """Whether steps give the numbers in the agents' `get_info`. Leaving them out saves time."""
        self.should_stop: Callable[[], bool] = never
        """Is asked while a game is silent. If it says so, `step` raises `WaitAbandoned`."""
        self._obs: Nested = None
        self._lengths = np.zeros(self.num_envs, np.int64)
        self._was_just_reset = False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Nested, Info]:
        """The protocol has no seed, and no reset of single agents: those of a `reset_mask` play on from here."""
        if options and "reset_mask" in options and self._obs is not None:
            self._lengths[options["reset_mask"]] = 0
        elif not self._was_just_reset:
            for game in self._games:
                game.ask_for_start()
            self._obs = nested.concatenate([game.receive_start() for game in self._games])
            self._lengths[:] = 0
            self._was_just_reset = True
        return self._obs, {}

    def step(self, actions: Nested) -> tuple[Nested, Array, Array, Array, Info]:
        self._was_just_reset = False
        turn = self._exchange(actions)
        self._lengths += 1
        limit, most_steps = self._settings.time_limit, self._settings.max_episode_steps
        truncated = turn.done & turn.is_time_limit
        if limit is not None:
            truncated |= turn.done & (self._lengths >= limit)
        terminated = turn.done & ~truncated
        if most_steps is not None:
            truncated |= ~turn.done & (self._lengths >= most_steps)
        info = batch_infos([_numbers_in(each) for each in turn.infos]) if self.reports_info else {}
        if np.count_nonzero(ended := terminated | truncated):
            self._lengths[ended] = 0
            info["final_obs"] = self._final_obs(turn)
            if turn.is_cut.any():
                info[RESTARTED] = turn.is_cut
        self._obs = turn.obs
        return turn.obs, turn.reward, terminated, truncated, info

    def render(self) -> tuple[Any, ...]:
        """The game draws in its own window."""
        return (None,)

    def close_extras(self, **kwargs: Any) -> None:
        self._release()

    def _exchange(self, actions: Nested) -> Turn:
        """Send all games their actions before waiting for any, so that they work side by side."""
        rows = self._games[0].actions.write(actions)
        for game, start in zip(self._games, self._first_rows, strict=False):
            game.send_actions(rows[start : start + game.agents])
        turns = [self._turn_of(game) for game in self._games]
        if len(turns) == 1:
            return turns[0]
        obs, reward, done, is_time_limit, is_cut, final_obs, infos = zip(*turns, strict=True)
        by_game = zip(self._first_rows, final_obs, strict=False)
        return Turn(
            obs=nested.concatenate(obs),
            reward=np.concatenate(reward),
            done=np.concatenate(done),
            is_time_limit=np.concatenate(is_time_limit),
            is_cut=np.concatenate(is_cut),
            final_obs={start + agent: last for start, given in by_game for agent, last in given.items()},
            infos=[info for of_game in infos for info in of_game],
        )

    def _turn_of(self, game: Game) -> Turn:
        try:
            return game.receive_turn(self.should_stop)
        except GameLostError as error:
            if self._restarts == self._max_restarts:
                raise
            self._restarts += 1
            warnings.warn(
                f"Restart {self._restarts} of at most {self._max_restarts}. {error}", RuntimeWarning, stacklevel=1
            )
        return game.restart()

    def _final_obs(self, turn: Turn) -> Nested:
        final_obs = nested.copy(turn.obs)
        nested.put(final_obs, turn.done, nested.take(self._obs, turn.done))
        for row, given in turn.final_obs.items():
            nested.put(final_obs, slice(row, row + 1), given)
        return final_obs


def _numbers_in(info: dict[str, Any]) -> dict[str, float]:
    """Return the entries that can be logged."""
    return {
        key: float(value)
        for key, value in info.items()
        if isinstance(value, int | float) and abs(value) < 1e300 and key not in _OWN_KEYS and not key.startswith("_")
    }
