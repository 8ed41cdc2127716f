"""Games against the pool, seen from the learner's side as a source of steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from relive.config.schema import Config
from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Nested
from relive.core.seeding import derive_seed
from relive.core.steps import NO_STREAMS, Block, ChooseActions, Steps
from relive.league.games.game import Game
from relive.league.games.hall import Hall
from relive.league.games.outcome import score_against
from relive.league.games.table import Arrival, Table
from relive.league.pool.bench import Bench
from relive.league.pool.opponents import Opponents
from relive.league.pool.streams import Ending, Streams
from relive.spaces.batches import Layout, layout_of
from relive.train.learner import Learner
from relive.train.sources.games import GameResult, Plan
from relive.train.sources.single_turns import SingleTurns

NOBODY = ""
"""The opponent in a cooperative game, and where all sides learn."""
_MAX_TURNS_WITHOUT_LEARNER = 100_000
_Moves = dict[int, dict[Any, Nested]]
"""By a table's rank, then by player."""


@dataclass
class _Seat:
    table: Table
    rank: int
    streams: range
    """The learner's, by `Arena._places`."""
    rival_streams: range
    """The opponents', by a player's number in the game."""
    side: int = 0
    opponent: str = ""
    tag: int = 0
    bench: Bench | None = None


class _Rival:
    """One policy on the other sides: the opponents that can play it, and what each of its streams last saw."""

    def __init__(self, opponents: Opponents, layouts: tuple[Layout, Layout], count: int) -> None:
        self.opponents = opponents
        self.obs_layout, self.action_layout = layouts
        self.obs = self.obs_layout.zeros(count)
        self.rewards = np.zeros(count)


class Arena:
    """A stream is one place in the learner's team at one table. Each `turn` is one move at every table.

    A table has one opponent, such as a snapshot, who plays all the other sides. With `league.all_learn` it has none,
    and every player is a stream.
    """

    cut_env_ids = NO_STREAMS

    def __init__(self, config: Config, game: Game, ranks: range) -> None:
        assert config.league is not None
        self._game = game
        self._config = config
        self._settings = config.league
        self._hall = Hall(config, game, ranks)
        self._policy_of = {player: game.policy_names[role] for player, role in game.role_of.items()}
        self._numbers = {player: number for number, player in enumerate(game.seats)}
        self._all_learn = config.league.all_learn
        self._places = self._numbers if self._all_learn else {player: seat[1] for player, seat in game.seats.items()}
        width = max(self._places.values()) + 1
        self._seats = [
            _Seat(table, rank, _streams_of(row, width), _streams_of(row, len(game.seats)))
            for row, (rank, table) in enumerate(zip(ranks, self._hall.tables, strict=True))
        ]
        for seat in self._seats:
            seat.side = seat.rank % len(game.sides)
        self.num_envs = len(ranks) * width
        self.observation_space, self.action_space = game.spaces[0]
        self._plan: Any = None
        self._results: list[GameResult] = []
        self.restart(config.train.seed)

    def seat(self, policies: Mapping[str, Any]) -> None:
        """Take each agent's policy, from which its opponents are copied."""
        self._policies = policies

    def restart(self, seed: int) -> None:
        seed = derive_seed(seed, self._seats[0].rank)
        self._rng = np.random.default_rng(seed)
        self._hall.seed(seed)
        self._is_running = False

    def follow(self, plan: Plan) -> None:
        self._is_running &= self._plan is not None and plan.side == self._plan.side
        self._plan = plan
        for name, rival in self._rivals.items() if self._is_running else ():
            rival.opponents.hold(plan.weights[name], {seat.opponent for seat in self._seats})

    def take_results(self) -> list[GameResult]:
        results, self._results = self._results, []
        return results

    def turn(self, choosers: Mapping[str, ChooseActions]) -> dict[str, Steps]:
        """Let the learning policies move, and return the steps that are then complete. Both go by policy name."""
        if not self._is_running:
            self._start()
        moves: _Moves = {seat.rank: {} for seat in self._seats}
        for name, movers in self._movers(self._seats, is_learner=True).items():
            streams = np.array([seat.streams[self._places[player]] for seat, player in movers], np.int64)
            for (seat, player), action in zip(movers, self._own[name].act(choosers[name], streams), strict=True):
                moves[seat.rank][player] = action
        self._play(self._seats, moves)
        self._play_until_learners_turn()
        log_info, adds = self._config.train.log_info, self._settings.share_later_rewards
        return {name: own.take_steps(log_info, adds_later_rewards=adds) for name, own in self._own.items()}

    def collect(self, choose_actions: ChooseActions) -> Steps:
        """`turn` for a learning side that has one policy."""
        (steps,) = self.turn(dict.fromkeys(self._policies, choose_actions)).values()
        return steps

    def close(self) -> None:
        self._hall.close()

    def _start(self) -> None:
        game, plan = self._game, self._plan
        layouts = dict(zip(game.policy_names, game.layouts, strict=True))
        state_layout = None if game.state_space is None else layout_of(game.state_space, "state")
        own = learning_policies(game, plan.side, all_learn=self._all_learn)
        self._own = {name: Streams(layouts[name], state_layout, self.num_envs) for name in own}
        self._rivals = {}
        for name, weights in plan.weights.items():
            opponents = Opponents(self._policies[name], self._rng)
            opponents.hold(weights, ())
            self._rivals[name] = _Rival(opponents, layouts[name], self._seats[-1].rival_streams.stop)
        self._is_running = True
        for seat in self._seats:
            self._new_game(seat)
        self._play_until_learners_turn()

    def _new_game(self, seat: _Seat) -> None:
        game, plan, rng, opening_moves = self._game, self._plan, self._rng, self._settings.opening_moves
        for rival in self._rivals.values():
            rival.opponents.end_game(seat.opponent, seat.rival_streams)
        seat.side = (seat.side + 1) % len(game.sides) if game.is_shared else game.sides.index(plan.side)
        seat.opponent = _drawn(plan.probabilities, rng.random()) if plan.dealt is None else plan.dealt[seat.rank]
        seat.tag = plan.tags[seat.opponent]
        game.start(seat.table, rng, int(rng.integers(opening_moves + 1)) if opening_moves else 0)
        if self._settings.share_later_rewards:
            seat.bench = Bench(seat.table, game.players[seat.side], self._config.agent.gamma)
        self._take(seat, [Arrival(player, obs, 0.0, False, False) for player, obs in seat.table.waiting.items()])

    def _play_until_learners_turn(self) -> None:
        if self._all_learn:
            return
        sides, seats = self._game.seats, self._seats
        for _ in range(_MAX_TURNS_WITHOUT_LEARNER):
            seats = [seat for seat in seats if all(sides[player][0] != seat.side for player in seat.table.waiting)]
            if not seats:
                return
            self._play(seats, {seat.rank: {} for seat in seats})
        raise InputError(f"The learner had no move in {_MAX_TURNS_WITHOUT_LEARNER:,} turns of {self._game.name}.")

    def _play(self, seats: list[_Seat], moves: _Moves) -> None:
        """Add the opponents' moves to the learner's, and make them all."""
        for name, movers in self._movers(seats, is_learner=False).items():
            rival, names = self._rivals[name], [seat.opponent for seat, _ in movers]
            streams = np.array([seat.rival_streams[self._numbers[player]] for seat, player in movers], np.int64)
            actions = rival.opponents.act(names, nested.take(rival.obs, streams), streams, rival.rewards[streams])
            for (seat, player), action in zip(movers, rival.action_layout.rows(actions), strict=True):
                moves[seat.rank][player] = action
        played = self._hall.play([(seat.table, moves[seat.rank]) for seat in seats])
        for seat, arrivals in zip(seats, played, strict=True):
            self._take(seat, arrivals)
            if not seat.table.waiting:
                self._end_game(seat)
                self._new_game(seat)

    def _end_game(self, seat: _Seat) -> None:
        if self._all_learn:
            return
        for ending in () if seat.bench is None else seat.bench.release():
            player = ending.arrival.player
            self._own[self._policy_of[player]].completed[seat.streams[self._game.seats[player][1]]] = ending
        ranks = self._game.ranks(seat.table)
        for other in range(len(ranks)):
            if other != seat.side:
                self._results.append(GameResult(seat.opponent, score_against(ranks, seat.side, other)))

    def _movers(self, seats: list[_Seat], *, is_learner: bool) -> dict[str, list[tuple[_Seat, Any]]]:
        """Return those of the learner's side, or of the others, who are to move, by the name of their policy."""
        places, movers = self._game.seats, dict[str, list[tuple[_Seat, Any]]]()
        for seat in seats:
            for player in seat.table.waiting:
                if (self._all_learn or places[player][0] == seat.side) == is_learner:
                    movers.setdefault(self._policy_of[player], []).append((seat, player))
        return movers

    def _take(self, seat: _Seat, arrivals: Sequence[Arrival]) -> None:
        if seat.bench is not None:
            seat.bench.follow(arrivals)
        state = None
        for arrival in arrivals:
            is_out = arrival.terminated or arrival.truncated
            if not self._all_learn and self._game.seats[arrival.player][0] != seat.side:
                if not is_out:
                    rival = self._rivals[self._policy_of[arrival.player]]
                    stream = seat.rival_streams[self._numbers[arrival.player]]
                    rival.obs_layout.write(rival.obs, stream, arrival.obs)
                    rival.rewards[stream] = arrival.reward
                continue
            own, stream = self._own[self._policy_of[arrival.player]], seat.streams[self._places[arrival.player]]
            if stream in own.pending:
                own.pending.remove(stream)
                ending = Ending(arrival, seat.tag, seat.table.infos[arrival.player])
                if seat.bench is not None and arrival.terminated:
                    seat.bench.hold(ending)
                else:
                    own.completed[stream] = ending
            elif is_out:
                continue  # Out before its first move. Its last game's final observation may still be needed.
            own.observations.write(stream, arrival.obs, is_out)
            if own.states is not None and not arrival.terminated:  # Nothing is bootstrapped from a termination.
                state = seat.table.state() if state is None else state
                own.states.write(stream, state, is_out)


class ArenaTurns(SingleTurns):
    """An arena in this process as a source of blocks."""

    def __init__(self, arena: Arena, summary: str) -> None:
        super().__init__(arena, summary, is_trusted=True)
        self._arena = arena

    def collect(self, learner: Learner, wanted: int) -> Block:
        choosers = {name: partial(learner.choose_actions, agent=agent) for name, agent in learner.agents.items()}
        turn = self._arena.turn(choosers)
        own, *partners = (Block(steps, (len(steps.env_ids),), side=name) for name, steps in turn.items())
        for block in partners:  # A block holds the steps of one agent.
            learner.store(block)
        return own


def learning_policies(game: Game, side: str, *, all_learn: bool) -> list[str]:
    """Return the names of the agents that learn while it is this side's turn to."""
    if game.is_shared:
        return [""]
    return game.policy_names if all_learn else game.policies_on(game.sides.index(side))


def _streams_of(row: int, size: int) -> range:
    return range(row * size, (row + 1) * size)


def _drawn(probabilities: Mapping[str, float], draw: float) -> str:
    for name, probability in probabilities.items():  # noqa: B007
        draw -= probability
        if draw < 0:
            break
    return name
