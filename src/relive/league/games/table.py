"""One running game. Turn-based and simultaneous ones look the same from outside."""

import math
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import numpy as np
from pettingzoo import AECEnv

from relive.core import nested
from relive.core.arguments import accepts
from relive.core.errors import InputError, NotFiniteError
from relive.core.nested import Array, Nested
from relive.league.games.protocol import read_reset, read_reward, read_step, reset_game
from relive.spaces.masks import MaskReader, mask_method, with_masks


class Arrival(NamedTuple):
    """What a player learns when it is to move, or is out of the game."""

    player: Any
    obs: Nested
    reward: float
    """All that it has earned since its last move, on the others' turns too."""
    terminated: bool
    truncated: bool


class Mask(NamedTuple):
    """How a player's mask moves into its observation."""

    key: str | None
    """Of the mask in `info`. With None it comes from the game's method instead."""
    reader: MaskReader
    shape: tuple[int, ...]


class Table:
    """Observations may be the env's own arrays, and hold only until the next move."""

    def __init__(self, env: Any, players: Container[Any], masks: Mapping[Any, Mask]) -> None:
        """`players` are all who may take part, and `masks` has those of them whose masks come apart."""
        self.env = env
        self.is_turn_based = isinstance(env, AECEnv)
        self._players = players
        self._masks = masks
        self.mask_method = mask_method(env) if self.is_turn_based else None
        """Gives the mask of the player who is to move."""
        self._takes_seed = accepts(env.reset, "seed")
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
        result = reset_game(self.env, seed, pass_seed=self._takes_seed)
        if self.is_turn_based:
            self._pass_to_next_player()
            return
        obs, infos = read_reset(result)
        for player in self.env.agents:
            if player not in obs:
                raise InputError(f"The game's reset gave {player} no observation, though it is in `agents`.")
            self._arrive(player, obs[player], 0.0, False, False, infos.get(player))

    def play(self, actions: Mapping[Any, Nested]) -> list[Arrival]:
        """Take a move from each waiting player."""
        self.waiting, self._turn = {}, self._turn + 1
        if self.is_turn_based:
            self.env.step(*actions.values())
            return self._pass_to_next_player()
        obs, rewards, terminated, truncated, infos = read_step(self.env.step(actions))
        arrivals = []
        for player in dict.fromkeys([*actions, *self.env.agents]):
            if player not in obs:
                raise InputError(f"The game gave {player} no observation. One that leaves needs a last one too.")
            ending = terminated.get(player, False), truncated.get(player, False)
            arrivals.append(self._arrive(player, obs[player], rewards.get(player, 0), *ending, infos.get(player)))
        # Some games go on paying a player who is out, for instance when its team wins.
        for player in rewards.keys() - {arrival.player for arrival in arrivals}:
            self.returns[player] = self.returns.get(player, 0.0) + read_reward(rewards[player], player)
        return arrivals

    def state(self) -> Nested:
        """Return the game's own view of everything, which no player need have."""
        return self.env.state()

    def earnings(self) -> dict[Any, float]:
        """Return each player's rewards so far. Unlike `returns`, they include those that it has yet to be told of."""
        earned = dict(self.returns)
        owed = getattr(self.env, "_cumulative_rewards", {}) if self.is_turn_based else {}
        for player in self.env.agents:
            if player in owed and player not in self.waiting:
                earned[player] = earned.get(player, 0.0) + read_reward(owed[player], player)
        return earned

    def close(self) -> None:
        self.env.close()

    def _pass_to_next_player(self) -> list[Arrival]:
        env, arrivals = self.env, []
        paid: dict[Any, float] = {}
        while env.agents:
            player = env.agent_selection
            obs, reward, terminated, truncated, info = env.last()
            if player in paid and paid[player] != read_reward(env._cumulative_rewards[player], player):
                reward = paid[player]
            arrivals.append(self._arrive(player, obs, reward, terminated, truncated, info))
            if self.waiting:
                break
            arrivals[-1] = arrivals[-1]._replace(obs=nested.copy(arrivals[-1].obs))
            # Some games, such as Shimmy's OpenSpiel, add the last rewards again at each `step(None)`.
            paid = self._final_rewards() | paid
            env.step(None)
            if player in env.agents:
                # Such a game never retires its players, and would keep this loop going for ever.
                raise InputError(f"The game kept {player} after step(None). It must call _was_dead_step.")
        return arrivals

    def _final_rewards(self) -> dict[Any, float]:
        """Return all that is owed to each finished player whom the last move paid."""
        env = self.env
        if not hasattr(env, "_cumulative_rewards"):
            return {}
        return {
            player: read_reward(env._cumulative_rewards[player], player)
            for player, reward in getattr(env, "rewards", {}).items()
            if reward and (env.terminations.get(player) or env.truncations.get(player))
        }

    def _arrive(self, player: Any, obs: Nested, reward: Any, terminated: Any, truncated: Any, info: Any) -> Arrival:
        if player not in self._players:
            raise InputError(f"{player} has joined the game. List every player in its `possible_agents`.")
        reward = read_reward(reward, player)
        is_out = terminated or truncated
        info = info or {}
        if not math.isfinite(reward):
            raise NotFiniteError(f"The reward of {player} is not finite: it is {reward}.")
        if player in self._masks:
            obs = with_masks(obs, self._mask_of(player, info, is_out))
        self.returns[player] = self.returns.get(player, 0.0) + reward
        self.last_rewards[player], self.infos[player], self.seen_at[player] = reward, info, self._turn
        if not is_out:
            self.waiting[player] = obs
        return Arrival(player, obs, reward, bool(terminated), bool(truncated))

    def _mask_of(self, player: Any, info: Mapping[str, Any], is_out: bool) -> Array:
        key, reader, shape = self._masks[player]
        if key is None:
            assert self.mask_method is not None
            given = None if is_out else self.mask_method()
        elif key in info or is_out:
            given = info.get(key)
        else:
            raise InputError(f"The info of {player} has no {key!r}, though other turns do.")
        legal = reader.read(given)
        if self.is_turn_based and not is_out:  # In a parallel game, no action may mean "not my turn".
            reader.warn_if_no_action(legal)
        return legal.view(np.int8).reshape(shape)
