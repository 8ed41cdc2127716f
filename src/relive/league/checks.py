"""`relive check` for a PettingZoo game: each seat is checked as an env of its own."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium as gym
from pettingzoo import AECEnv
from pettingzoo.test import api_test, parallel_api_test

from relive.checks.copies import check_copies
from relive.checks.findings import Fact, Finding, Report, Result, describe_error
from relive.checks.player import draw_action, find_mask
from relive.checks.playing import check_play
from relive.checks.repeating import check_repeats
from relive.checks.statistics import Scaling
from relive.checks.subject import Subject
from relive.checks.suite import run_checks
from relive.checks.supervisor import Clock
from relive.checks.time_limits import check_time_limit
from relive.config.schema import Config
from relive.core.arguments import accepts
from relive.core.errors import InputError
from relive.core.nested import Nested
from relive.league.games.game import Game, make_game
from relive.league.games.lookup import find_game
from relive.league.games.protocol import check_attributes, reset_game, space_of
from relive.league.games.table import Arrival, Table
from relive.spaces.masks import MaskReader

_TRIES = 300
_MOVES_WITHOUT_A_TURN = 2_000


class Seat(gym.Env[Nested, Nested]):
    """A game as one player sees it, while the others play at random."""

    def __init__(self, game: Any, players: list[Any], player: Any) -> None:
        self.observation_space = space_of(game, "observation", player)
        self.action_space = space_of(game, "action", player)
        self.state_holder = game.unwrapped
        self._player = player
        self._table = Table(game, players, {})
        self._actions = {name: copy.deepcopy(space_of(game, "action", name)) for name in players}
        self._masks = {name: MaskReader(space) for name, space in self._actions.items()}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Nested, dict[str, Any]]:
        super().reset(seed=seed)
        for _ in range(_TRIES):
            game_seed = int(self.np_random.integers(2**31))
            for place, space in enumerate(self._actions.values()):
                space.seed(game_seed + place)
            self._table.reset(game_seed)
            self._await_turn([])
            if self._player in self._table.waiting:
                return self._table.waiting[self._player], self._table.infos[self._player]
        raise InputError(f"In {_TRIES} games {self._player} never moved. Pass the turn on with agent_selection.")

    def step(self, action: Nested) -> tuple[Nested, float, bool, bool, dict[str, Any]]:
        arrival = self._await_turn(self._play({self._player: action}))
        if arrival is None:
            raise InputError(f"The game ended without telling {self._player}. Set terminations for every player.")
        return arrival.obs, arrival.reward, arrival.terminated, arrival.truncated, self._table.infos[self._player]

    def close(self) -> None:
        self._table.close()

    def _await_turn(self, arrivals: list[Arrival]) -> Arrival | None:
        """Let the others move until this player is to move or is out. Return None if the game ends before that."""
        for _ in range(_MOVES_WITHOUT_A_TURN):
            own = next((arrival for arrival in arrivals if arrival.player == self._player), None)
            if own or not self._table.waiting or self._player in self._table.waiting:
                return own
            arrivals = self._play_for_others()
        raise InputError(
            f"{self._player} had no turn in {_MOVES_WITHOUT_A_TURN:,} moves. Pass the turn on with agent_selection."
        )

    def _play_for_others(self) -> list[Arrival]:
        # A refused move of another player is for the check of that player's seat to explain.
        for _ in range(_TRIES):
            try:
                return self._play({})
            except InputError:
                raise
            except Exception:
                continue
        return self._play({})

    def _play(self, own: dict[Any, Nested]) -> list[Arrival]:
        waiting = self._table.waiting
        actions = {name: own[name] if name in own else self._random_move(name, obs) for name, obs in waiting.items()}
        try:
            return self._table.play(actions)
        except Exception:
            self._table.waiting = waiting  # So that another move can be tried.
            raise

    def _random_move(self, player: Any, obs: Nested) -> Nested:
        masks = self._masks[player]
        mask = find_mask(space_of(self._table.env, "observation", player), obs, self._table.infos[player])
        return draw_action(self._actions[player], masks, None if mask is None else masks.read(mask), self.np_random)


def check_game(config: Config, scaling: Scaling, clock: Clock) -> Iterator[Result]:
    """Check the seats of the first and the last player, then the game as a whole."""
    assert config.env.id is not None
    make: Callable[[int], Any] = partial(make_game, find_game(config.env.id), config.env.id, config.env)
    clock.tick()
    with closing(make(0)) as game:
        try:
            reset_game(game, 0, pass_seed=accepts(game.reset, "seed"))
            check_attributes(game)
            players = list(getattr(game, "possible_agents", None) or game.agents)
            for player in players:
                space_of(game, "observation", player)
                space_of(game, "action", player)
        except InputError as error:
            yield Finding("error", "interface", str(error), "Follow PettingZoo's API there.")
            return
    yield Fact("players", ", ".join(map(str, players)))
    yield Fact("seat", str(players[0]))
    report = Report()
    for player, share in {players[0]: 0.45, players[-1]: 0.7}.items():
        subject = Subject(partial(_seat, make, players, player), scaling, clock, share=share)
        yield from run_checks(subject, [check_play, check_repeats, check_time_limit], report)
    yield from run_checks(subject, [check_copies], report)
    if not report.has_errors:
        clock.tick()
        yield from _check_league(config)
        clock.tick()
        yield from _check_with_pettingzoo(make)


def _seat(make: Callable[[int], Any], players: list[Any], player: Any, rank: int) -> Seat:
    return Seat(make(rank), players, player)


def _check_league(config: Config) -> Iterator[Finding]:
    if config.league is None:
        advice = "`relive train --env GAME --minutes M` adds one. In a config with fixed settings, write `league: {}`."
        yield Finding("note", "league", "A game is trained by self-play, which needs a league section.", advice)
        return
    try:
        Game(config)
    except InputError as error:
        yield Finding("error", "league", str(error), "Change the league section, or the game, to match.")


def _check_with_pettingzoo(make: Callable[[int], Any]) -> Iterator[Finding]:
    with closing(make(0)) as game, warnings.catch_warnings():
        # Its warnings are about style, such as the names of players.
        warnings.simplefilter("ignore")
        try:
            (api_test if isinstance(game, AECEnv) else parallel_api_test)(game, num_cycles=25)
        except Exception as error:
            problem = f"PettingZoo's own checker says: {describe_error(error)}."
            yield Finding("warning", "pettingzoo", problem, "Follow PettingZoo's API, as other libraries need it.")
