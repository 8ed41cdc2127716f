"""One running game. Turn-based and simultaneous ones look the same from outside."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from pettingzoo import AECEnv

from relive.core import nested
from relive.core.errors import InputError, NotFiniteError
from relive.core.nested import Array, Nested
from relive.envs.step_info import ACTION_MASK, with_masks


class Arrival(NamedTuple):
    """What a player learns when it is to move, or is out of the game."""

    player: Any
    obs: Nested
    reward: float
    """All that it has earned since its last move, on the others' turns too."""
    terminated: bool
    truncated: bool


class Table:
    """Observations may be the env's own arrays, and hold only until the next move."""

    def __init__(self, env: Any, mask_shapes: Mapping[Any, tuple[int, ...]]) -> None:
        """`mask_shapes` names the players whose masks move from `info` into the observation."""
        self.env, self._mask_shapes, self.is_turn_based = env, mask_shapes, isinstance(env, AECEnv)
        self.waiting: dict[Any, Nested] = {}
        """The observations of those who are to move. Empty once the game is over."""
        self.returns: dict[Any, float] = {}
        self.last_rewards: dict[Any, float] = {}
        self.infos: dict[Any, dict[str, Any]] = {}
        self.seen_at: dict[Any, int] = {}
        """The turn of each player's latest info."""
        self._turn = 0

    def reset(self, seed: int) -> None:
        self.waiting, self.returns, self.last_rewards, self.infos = {}, {}, {}, {}
        result = self.env.reset(seed=seed)
        if self.is_turn_based:
            self._pass_to_next_player()
            return
        obs, infos = result
        for player in self.env.agents:
            self._arrive(player, obs[player], 0.0, False, False, infos.get(player, {}))

    def play(self, actions: Mapping[Any, Nested]) -> list[Arrival]:
        """Take a move from each waiting player."""
        self.waiting, self._turn = {}, self._turn + 1
        if self.is_turn_based:
            self.env.step(*actions.values())
            return self._pass_to_next_player()
        obs, rewards, terminated, truncated, infos = self.env.step(actions)
        arrivals = []
        for player in dict.fromkeys([*actions, *self.env.agents]):
            if player not in obs:
                raise InputError(f"The game gave {player} no observation. One that leaves needs a last one too.")
            ending = terminated.get(player, False), truncated.get(player, False)
            arrivals.append(self._arrive(player, obs[player], rewards.get(player, 0), *ending, infos.get(player, {})))
        # Some games go on paying a player who is out, for instance when its team wins.
        for player in rewards.keys() - {arrival.player for arrival in arrivals}:
            self.returns[player] = self.returns.get(player, 0.0) + float(rewards[player])
        return arrivals

    def close(self) -> None:
        self.env.close()

    def _pass_to_next_player(self) -> list[Arrival]:
        env, arrivals = self.env, []
        while env.agents:
            player, (obs, *rest) = env.agent_selection, env.last()
            arrivals.append(self._arrive(player, obs, *rest))
            if self.waiting:
                break
            arrivals[-1] = arrivals[-1]._replace(obs=nested.copy(arrivals[-1].obs))
            env.step(None)
            if player in env.agents:
                # Such a game never retires its players, and would keep this loop going for ever.
                raise InputError(f"The game kept {player} after step(None). It must call _was_dead_step.")
        return arrivals

    def _arrive(self, player: Any, obs: Nested, reward: Any, terminated: Any, truncated: Any, info: Any) -> Arrival:
        reward, is_out = float(reward), terminated or truncated
        if not math.isfinite(reward):
            raise NotFiniteError(f"The reward of {player} is not finite: it is {reward}.")
        if player in self._mask_shapes:
            if ACTION_MASK not in info and not is_out:
                raise InputError(f"The info of {player} has no {ACTION_MASK!r}, though other turns do.")
            obs = with_masks(obs, joined_mask(info.get(ACTION_MASK, np.ones(self._mask_shapes[player]))))
        self.returns[player] = self.returns.get(player, 0.0) + reward
        self.last_rewards[player], self.infos[player], self.seen_at[player] = reward, info, self._turn
        if not is_out:
            self.waiting[player] = obs
        return Arrival(player, obs, reward, bool(terminated), bool(truncated))


def joined_mask(mask: Any) -> Array:
    """A multi-discrete space has a mask for each choice."""
    return ((np.hstack(mask) if isinstance(mask, tuple | list) else np.asarray(mask)) != 0).astype(np.int8)
