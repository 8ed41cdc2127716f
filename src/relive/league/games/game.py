"""A game of any number of sides: how to make one, and which policy plays whom."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
from pettingzoo import AECEnv, ParallelEnv

from relive.config.schema import Config
from relive.config.sections import LeagueConfig
from relive.core import nested
from relive.core.arguments import accepts, as_declared, check_arguments
from relive.core.errors import InputError
from relive.core.nested import Nested
from relive.core.seeding import derive_seed
from relive.envs import CompiledGame
from relive.envs.config import EnvConfig
from relive.envs.making.factory import fill_rank
from relive.envs.making.lookup import explain_missing_packages, find_wrapper
from relive.league.games.lookup import find_game
from relive.league.games.outcome import Outcome, Ranks, score_of, team_mean
from relive.league.games.protocol import (
    check_attributes,
    reset_game,
    seeded_draws,
    space_of,
    state_space_of,
    without_checks,
)
from relive.league.games.sides import roles_of, sides_of, spaces_differ
from relive.league.games.table import Mask, Table
from relive.spaces.batches import layout_of
from relive.spaces.codec import ActionCodec
from relive.spaces.leaves import leaf_spaces
from relive.spaces.masks import ACTION_MASK, MaskReader, has_mask, mask_key, space_with_mask
from relive.train.sources.envs import FACTORY

_PROBE_MOVES, _OPENING_TRIES = 10_000, 100


class Game:
    """Sides are numbered from 0. `seats` gives each player's side and place in it.

    `spaces`, `layouts` and `policy_names` have an entry for each of `roles`. A side is one role, unless its players'
    spaces differ or each player of a cooperative game has its own policy.
    """

    def __init__(self, config: Config, factory: Callable[..., Any] | str | None = None) -> None:
        settings = config.league
        assert settings is not None
        source = factory or config.env.id
        if source in (None, FACTORY):
            raise InputError("env.id must name a PettingZoo game, such as connect_four_v3, or module:Name.")
        if config.env.info_keys:
            raise InputError("env.info_keys: a league stores no extras.")
        self._env = config.env
        self._make = find_game(source) if isinstance(source, str) else source
        self.name = source if isinstance(source, str) else getattr(source, "__name__", "the game")
        self._seeks_other_masks = settings.find_masks
        self._masks: dict[Any, Mask] = {}
        self.seats: dict[Any, tuple[int, int]] = {}
        self._seed = config.train.seed
        with closing(self.new_table(0)) as table, seeded_draws(0):
            self.is_turn_based = table.is_turn_based
            reset_game(table.env, 0, pass_seed=accepts(table.env.reset, "seed"))
            check_attributes(table.env)
            self._seat_players(table.env, settings)
            self._find_masks(table)
            self.state_space = state_space_of(table.env, self.name) if settings.central_critic else None
            """Of `env.state()`, if a critic reads that."""
        self.is_shared = self._can_share(settings.shared_policy)
        self.layouts = [(layout_of(obs, "observation"), layout_of(actions, "action")) for obs, actions in self.spaces]
        self.policy_names = ["" if self.is_shared else role.name for role in self.roles]
        """For each role, the name of the agent that plays it."""

    @property
    def is_cooperative(self) -> bool:
        return len(self.sides) == 1

    def policies_on(self, side: int) -> list[str]:
        """Return the names of the agents that play a side."""
        return [name for name, role in zip(self.policy_names, self.roles, strict=True) if role.side == side]

    def line_up(self) -> dict[str, Any]:
        """Return what the agents are built for beside their spaces, by a name for messages."""
        state = None if self.state_space is None else [leaf.shape for _, leaf in leaf_spaces(self.state_space)]
        return {"the list of sides": self.players, "the shape of the state": state}

    def takes(self, keyword: str) -> bool:
        """Say whether the game's class or factory takes an argument."""
        return accepts(self._make, keyword)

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
        return nested.take(self._codecs[self.role_of[player]].random(rng, batch), 0)

    def ranks(self, table: Table) -> Ranks:
        """Return, for each side of a finished game, how many sides are ahead of it."""
        return self._outcome.ranks(table)

    def score(self, table: Table) -> float:
        """Return 1 if side 0 has won the finished game, 0 if it has lost, and 0.5 for a draw."""
        return score_of(self.ranks(table), 0)

    def side_mean(self, values: dict[Any, float], side: int) -> float:
        return team_mean(values, self.players[side])

    def _seat_players(self, env: Any, settings: LeagueConfig) -> None:
        everyone = list(getattr(env, "possible_agents", None) or env.agents)
        sides = sides_of(everyone, settings)
        self.sides = list(sides)
        self.players = list(sides.values())
        self.team_size = max(map(len, self.players))
        self._outcome = Outcome(settings.outcome, sides)
        for side, team in enumerate(self.players):
            self.seats |= {player: (side, place) for place, player in enumerate(team)}
        spaces = {name: (space_of(env, "observation", name), space_of(env, "action", name)) for name in everyone}
        self.roles = roles_of(sides, spaces, one_each=self.is_cooperative and settings.shared_policy is False)
        self.role_of = {player: number for number, role in enumerate(self.roles) for player in role.players}
        self.spaces = [spaces[role.players[0]] for role in self.roles]
        if settings.shared_policy is not False and not self._difference():
            self.spaces = self.spaces[:1] * len(self.roles)  # One policy reads masks in one order of keys.
        self._codecs = [ActionCodec(actions) for _, actions in self.spaces]

    def _can_share(self, wish: bool | None) -> bool:
        """Say whether one policy plays everyone. `wish` is `league.shared_policy`."""
        unlike = self._difference()
        if wish and unlike:
            raise InputError(f"league.shared_policy: {unlike}.")
        return not unlike and len(set(map(len, self.players))) == 1 if wish is None else wish

    def _difference(self) -> str | None:
        for role, spaces in zip(self.roles, self.spaces, strict=True):
            if unlike := spaces_differ(self.spaces[0], spaces):
                return f"{self.roles[0].name} and {role.name} have different spaces: the {unlike}"
        return None

    def _find_masks(self, table: Table) -> None:
        """A mask in `info` shows only once its player is to move, so play until every role has been."""
        rng, unseen = np.random.default_rng(0), set(range(len(self.roles)))
        for _ in range(_PROBE_MOVES):
            if not table.waiting:
                table.reset(int(rng.integers(2**31)))
            for player in table.waiting:
                role = self.role_of[player]
                if role in unseen and (mask := self._separate_mask(table, player)):
                    self._masks.update(dict.fromkeys(self.roles[role].players, mask))
                    obs_space, action_space = self.spaces[role]
                    self.spaces[role] = space_with_mask(obs_space, mask.shape), action_space
                    table.reset(0)
                    unseen.discard(role)
                    break
                unseen.discard(role)
            else:
                table.play({player: self.random_move(player, obs, rng) for player, obs in table.waiting.items()})
            if not unseen:
                return
        idle = self.roles[min(unseen)].name
        raise InputError(f"In {_PROBE_MOVES:,} random moves of {self.name}, {idle} never moved.")

    def _separate_mask(self, table: Table, player: Any) -> Mask | None:
        """Say how to read the mask of a player who is to move, if the game gives one outside the observation."""
        obs_space, action_space = self.spaces[self.role_of[player]]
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
        env = without_checks(make(**arguments))
        if isinstance(env, CompiledGame):
            env = env.as_pettingzoo()
        for wrapper in settings.wrappers:
            wrap = find_wrapper(wrapper.name)
            options = as_declared(wrap, fill_rank(wrapper.kwargs, rank))
            check_arguments(wrapper.name, wrap, env, **options)
            env = wrap(env, **options)
    if not isinstance(env, AECEnv | ParallelEnv):
        raise InputError(f"A league needs a PettingZoo game, but {name} gave a {type(env).__name__}.")
    if any(cls.__name__ == "OpenSpielCompatibilityV0" for cls in type(env.unwrapped).__mro__):
        from relive.league.games.openspiel import repair

        repair(env.unwrapped)
    return env
