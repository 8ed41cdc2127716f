"""A two-sided game: how to make one, who is on which side, and who has won."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium import Space
from pettingzoo import AECEnv, ParallelEnv

from relive.config.schema import Config
from relive.core import nested
from relive.core.arguments import accepts, as_declared, check_arguments
from relive.core.errors import InputError, suggest
from relive.core.imports import import_object
from relive.core.nested import Nested
from relive.core.seeding import derive_seed
from relive.envs.config import EnvConfig
from relive.envs.making.factory import fill_rank
from relive.envs.making.lookup import explain_missing_packages, find_wrapper
from relive.league.games.lookup import find_game
from relive.league.games.protocol import check_attributes, reset_game, seeded_draws, space_of
from relive.league.games.table import Mask, Table
from relive.spaces.batches import layout_of
from relive.spaces.codec import ActionCodec
from relive.spaces.masks import ACTION_MASK, MaskReader, has_mask, mask_key, space_with_mask
from relive.spaces.matching import difference
from relive.train.sources.envs import FACTORY

_PROBE_MOVES, _OPENING_TRIES = 10_000, 100
_Spaces = tuple[Space[Any], Space[Any]]
"""A side's observation space and action space."""


class Game:
    """Sides are numbered 0 and 1. `seats` gives each player's side and place in it."""

    def __init__(self, config: Config, factory: Callable[..., Any] | str | None = None) -> None:
        assert config.league is not None
        self._env, self._outcome, source = config.env, config.league.outcome, factory or config.env.id
        if source in (None, FACTORY):
            raise InputError("env.id must name a PettingZoo game, such as connect_four_v3, or module:Name.")
        if config.env.info_keys:
            raise InputError("env.info_keys: a league stores no extras.")
        self._make = find_game(source) if isinstance(source, str) else source
        self.name = source if isinstance(source, str) else getattr(source, "__name__", "the game")
        if self._outcome not in ("return", "final_reward") and not self._outcome.startswith("info."):
            if ":" not in self._outcome:
                raise InputError("league.outcome: expected return, final_reward, info.KEY or module:function.")
            import_object(self._outcome)
        self._seeks_other_masks = config.league.find_masks
        self._masks: dict[Any, Mask] = {}
        self.seats: dict[Any, tuple[int, int]] = {}
        self._seed = config.train.seed
        with closing(self.new_table(0)) as table, seeded_draws(0):
            self.is_turn_based = table.is_turn_based
            reset_game(table.env, 0, pass_seed=accepts(table.env.reset, "seed"))
            check_attributes(table.env)
            everyone = getattr(table.env, "possible_agents", None) or table.env.agents
            self.players = _teams(list(everyone), config.league.sides)
            self.sides = list(config.league.sides) or [str(team[0]) for team in self.players]
            self.seats |= {
                player: (side, place) for side, team in enumerate(self.players) for place, player in enumerate(team)
            }
            self.team_size = max(map(len, self.players))
            self.spaces = [_spaces_of(table.env, team) for team in self.players]
            if config.league.shared_policy is not False and not _difference(*self.spaces):
                self.spaces[1] = self.spaces[0]  # One policy reads masks in one order of keys.
            self._codecs = [ActionCodec(actions) for _, actions in self.spaces]
            self._find_masks(table)
        unlike = _difference(*self.spaces)
        is_symmetric = not unlike and len(self.players[0]) == len(self.players[1])
        self.is_shared = is_symmetric if config.league.shared_policy is None else config.league.shared_policy
        if self.is_shared and unlike:
            raise InputError(f"league.shared_policy: the two sides have different spaces: the {unlike}.")
        self.layouts = [(layout_of(obs, "observation"), layout_of(actions, "action")) for obs, actions in self.spaces]
        self.policy_names = ["", ""] if self.is_shared else self.sides
        """For each side, the name of the agent that plays it."""

    def new_table(self, rank: int, **kwargs: Any) -> Table:
        with seeded_draws(derive_seed(self._seed, rank)):
            env = make_game(self._make, self.name, self._env, rank, **kwargs)
        return Table(env, self.seats, self._masks)

    def start(self, table: Table, rng: np.random.Generator, opening_moves: int = 0) -> None:
        """Begin a game with some random moves. An opening that ends the game is drawn again."""
        for _ in range(_OPENING_TRIES):
            table.reset(int(rng.integers(2**31)))
            for _ in range(opening_moves):
                if not table.waiting:
                    break
                table.play({player: self.random_move(player, obs, rng) for player, obs in table.waiting.items()})
            if table.waiting:
                return
        raise InputError(f"{self.name} keeps ending within {opening_moves} opening moves. Ask for fewer.")

    def random_move(self, player: Any, obs: Nested, rng: np.random.Generator) -> Nested:
        batch = nested.map_leaves(lambda leaf: np.asarray(leaf)[None], obs)
        return nested.take(self._codecs[self.seats[player][0]].random(rng, batch), 0)

    def score(self, table: Table) -> float:
        """Return 1 if side 0 has won the finished game, 0 if it has lost, and 0.5 for a draw."""
        if self._outcome.startswith("info."):
            key = self._outcome.removeprefix("info.")
            if not any(key in info for info in table.infos.values()):
                known = {str(name) for info in table.infos.values() for name in info}
                raise InputError(f"league.outcome: no player's last info has {key!r}. {suggest(key, known)}")
            values = {player: float(info[key]) for player, info in table.infos.items() if key in info}
            for team in self.players:  # The info of one who left early is out of date.
                last = max((table.seen_at[player] for player in team if player in values), default=0)
                values = {name: x for name, x in values.items() if name not in team or table.seen_at[name] == last}
        elif ":" in self._outcome:
            winner = import_object(self._outcome)(table.returns, table.infos)
            if winner not in (*self.sides, None):
                raise InputError(f"league.outcome: expected one of {self.sides}, or None for a draw, got {winner!r}.")
            return 0.5 if winner is None else float(winner == self.sides[0])
        else:
            values = table.returns if self._outcome == "return" else table.last_rewards
        first, second = (self.side_mean(values, side) for side in (0, 1))
        # Sums of shaped rewards that should be equal differ in their last bits.
        return 0.5 if abs(first - second) <= 1e-9 * (1 + abs(first)) else float(first > second)

    def side_mean(self, values: dict[Any, float], side: int) -> float:
        known = [values[player] for player in self.players[side] if player in values]
        return sum(known) / max(len(known), 1)

    def _find_masks(self, table: Table) -> None:
        """A mask in `info` shows only once its player is to move, so play until both sides have been."""
        rng, unseen = np.random.default_rng(0), {0, 1}
        for _ in range(_PROBE_MOVES):
            if not table.waiting:
                table.reset(int(rng.integers(2**31)))
            for player in table.waiting:
                side = self.seats[player][0]
                if side in unseen and (mask := self._separate_mask(table, player)):
                    self._masks.update(dict.fromkeys(self.players[side], mask))
                    obs_space, action_space = self.spaces[side]
                    self.spaces[side] = space_with_mask(obs_space, mask.shape), action_space
                    table.reset(0)
                    unseen.discard(side)
                    break
                unseen.discard(side)
            else:
                table.play({player: self.random_move(player, obs, rng) for player, obs in table.waiting.items()})
            if not unseen:
                return
        raise InputError(f"In {_PROBE_MOVES:,} random moves of {self.name}, {self.sides[min(unseen)]} never moved.")

    def _separate_mask(self, table: Table, player: Any) -> Mask | None:
        """Say how to read the mask of a player who is to move, if the game gives one outside the observation."""
        obs_space, action_space = self.spaces[self.seats[player][0]]
        reader, key = MaskReader(action_space), mask_key(table.infos[player])
        if has_mask(obs_space) or not reader.size or not (key == ACTION_MASK or self._seeks_other_masks):
            return None
        if key is None:
            return None if table.mask_method is None else Mask(None, reader, (reader.size,))
        given = table.infos[player][key]
        keeps_shape = isinstance(given, np.ndarray) and given.size == reader.size
        return Mask(key, reader, given.shape if keeps_shape else (reader.size,))


def make_game(make: Callable[..., Any], name: str, settings: EnvConfig, rank: int, /, **kwargs: Any) -> Any:
    """Return the PettingZoo game of one rank, with its wrappers. `name` is for messages."""
    arguments = as_declared(make, fill_rank(settings.kwargs, rank) | kwargs)
    check_arguments(name, make, **arguments)
    with explain_missing_packages(name):
        env = make(**arguments)
        for wrapper in settings.wrappers:
            wrap = find_wrapper(wrapper.name)
            options = as_declared(wrap, fill_rank(wrapper.kwargs, rank))
            check_arguments(wrapper.name, wrap, env, **options)
            env = wrap(env, **options)
    if not isinstance(env, AECEnv | ParallelEnv):
        raise InputError(f"A league needs a PettingZoo game, but {name} gave a {type(env).__name__}.")
    return env


def _teams(players: list[Any], sides: dict[str, list[Any]]) -> list[list[Any]]:
    if not sides and len(players) != 2:
        raise InputError(f"league.sides must divide the players into two sides: {', '.join(map(str, players))}.")
    by_name = {str(player): player for player in players}
    names = [list(map(str, team)) for team in sides.values()] or [[name] for name in by_name]
    for name in (*names[0], *names[1]):
        if name not in by_name:
            raise InputError(f"league.sides: the game has no player {name!r}. {suggest(name, by_name)}")
    if sorted(names[0] + names[1]) != sorted(by_name) or not all(names):
        raise InputError(f"league.sides: each of {', '.join(by_name)} must be on one side, and no side empty.")
    return [[by_name[name] for name in team] for team in names]


def _spaces_of(env: Any, team: list[Any]) -> _Spaces:
    first, *others = ((space_of(env, "observation", player), space_of(env, "action", player)) for player in team)
    for other in others:
        if unlike := _difference(first, other):
            names = ", ".join(map(str, team))
            raise InputError(f"league.sides: {names} share a policy, but their spaces differ: the {unlike}.")
    return first


def _difference(ours: _Spaces, theirs: _Spaces) -> str | None:
    return difference(ours[0], theirs[0], "observation") or difference(ours[1], theirs[1], "action")
