"""Games against the pool, seen from the learner's side as a source of steps."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from relive.agents.common.base import TAG
from relive.config.schema import Config
from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Nested
from relive.core.seeding import derive_seed
from relive.core.steps import NO_STREAMS, ChooseActions, Steps
from relive.envs.making.global_generators import seed_global_generators
from relive.envs.values import require_finite
from relive.league.games.game import Game
from relive.league.games.table import Arrival, Table
from relive.league.pool.opponents import Opponents
from relive.train.sources.games import GameResult, Plan

_MAX_TURNS_WITHOUT_LEARNER = 100_000


@dataclass
class _Seat:
    table: Table
    rank: int
    streams: range
    side: int = 0
    opponent: str = ""
    tag: int = 0


class Arena:
    """A stream is one place in the learner's team at one table. Each `collect` is one move at every table."""

    cut_env_ids = NO_STREAMS

    def __init__(self, config: Config, game: Game, ranks: range) -> None:
        assert config.league is not None
        self._game, self._opening_moves, self._log_info = game, config.league.opening_moves, config.train.log_info
        size = game.team_size
        self._seats = [
            _Seat(game.new_table(rank), rank, range(row * size, (row + 1) * size), rank % 2)
            for row, rank in enumerate(ranks)
        ]
        self.num_envs = len(ranks) * size
        self.observation_space, self.action_space = game.spaces[0]
        self._plan: Any = None
        self._results: list[GameResult] = []
        self.restart(config.train.seed)

    def seat(self, policies: Mapping[str, Any]) -> None:
        """Take each side's policy, from which its opponents are copied."""
        self._policies = [policies[name] for name in self._game.policy_names]

    def restart(self, seed: int) -> None:
        seed = derive_seed(seed, self._seats[0].rank)
        self._rng = np.random.default_rng(seed)
        seed_global_generators(seed)  # For games that draw from `random` or `np.random`.
        self._is_running = False

    def follow(self, plan: Plan) -> None:
        self._is_running &= self._plan is not None and plan.side == self._plan.side
        self._plan = plan
        if self._is_running:
            self._opponents.hold(plan.weights, {seat.opponent for seat in self._seats})

    def take_results(self) -> list[GameResult]:
        results, self._results = self._results, []
        return results

    def collect(self, choose_actions: ChooseActions) -> Steps:
        if not self._is_running:
            self._start()
        self._completed: dict[int, tuple[Arrival, int, Any]] = {}
        moves: dict[int, dict[Any, Nested]] = {seat.rank: {} for seat in self._seats}
        movers, streams = self._movers(self._seats, is_learner=True)
        obs = nested.take(self._own_obs, streams)
        require_finite(obs, "observation")
        actions = self._own_actions.checked(choose_actions(obs, streams), len(streams))
        nested.put(self._acted_obs, streams, obs)
        nested.put(self._actions, streams, actions)
        self._pending.update(streams.tolist())
        for (seat, player), action in zip(movers, self._own_actions.rows(actions), strict=True):
            moves[seat.rank][player] = action
        self._play(self._seats, moves)
        self._play_until_learners_turn()
        return self._steps() if self._completed else Steps.none()

    def close(self) -> None:
        for seat in self._seats:
            seat.table.close()

    def _start(self) -> None:
        game, plan, count = self._game, self._plan, self.num_envs
        own = game.policy_names.index(plan.side)
        (self._own_layout, self._own_actions), theirs = game.layouts[own], game.layouts[1 - own]
        self._their_layout, self._their_actions = theirs
        self._own_obs, self._acted_obs, self._final_obs = (self._own_layout.zeros(count) for _ in range(3))
        self._actions, self._their_obs = self._own_actions.zeros(count), self._their_layout.zeros(count)
        self._their_rewards, self._pending, self._is_running = np.zeros(count), set[int](), True
        self._opponents = Opponents(self._policies[1 - own], self._rng)
        self._opponents.hold(plan.weights, ())
        for seat in self._seats:
            self._new_game(seat)
        self._play_until_learners_turn()

    def _new_game(self, seat: _Seat) -> None:
        game, plan, rng = self._game, self._plan, self._rng
        self._opponents.end_game(seat.opponent, seat.streams)
        seat.side = 1 - seat.side if game.is_shared else game.sides.index(plan.side)
        seat.opponent = _drawn(plan.probabilities, rng.random()) if plan.dealt is None else plan.dealt[seat.rank]
        seat.tag = plan.tags[seat.opponent]
        game.start(seat.table, rng, int(rng.integers(self._opening_moves + 1)) if self._opening_moves else 0)
        self._take(seat, [Arrival(player, obs, 0.0, False, False) for player, obs in seat.table.waiting.items()])

    def _play_until_learners_turn(self) -> None:
        sides, seats = self._game.seats, self._seats
        for _ in range(_MAX_TURNS_WITHOUT_LEARNER):
            seats = [seat for seat in seats if all(sides[player][0] != seat.side for player in seat.table.waiting)]
            if not seats:
                return
            self._play(seats, {seat.rank: {} for seat in seats})
        raise InputError(f"The learner had no move in {_MAX_TURNS_WITHOUT_LEARNER:,} turns of {self._game.name}.")

    def _play(self, seats: list[_Seat], moves: dict[int, dict[Any, Nested]]) -> None:
        """Add the opponents' moves to the learner's, and make them all."""
        movers, streams = self._movers(seats, is_learner=False)
        if movers:
            names, obs = [seat.opponent for seat, _ in movers], nested.take(self._their_obs, streams)
            actions = self._opponents.act(names, obs, streams, self._their_rewards[streams])
            for (seat, player), action in zip(movers, self._their_actions.rows(actions), strict=True):
                moves[seat.rank][player] = action
        for seat in seats:
            self._take(seat, seat.table.play(moves[seat.rank]))
            if not seat.table.waiting:
                self._results.append(GameResult(seat.opponent, abs(seat.side - self._game.score(seat.table))))
                self._new_game(seat)

    def _movers(self, seats: list[_Seat], *, is_learner: bool) -> tuple[list[tuple[_Seat, Any]], Any]:
        places = self._game.seats
        movers = [
            (seat, player)
            for seat in seats
            for player in seat.table.waiting
            if (places[player][0] == seat.side) == is_learner
        ]
        return movers, np.array([seat.streams[places[player][1]] for seat, player in movers], np.int64)

    def _take(self, seat: _Seat, arrivals: Iterable[Arrival]) -> None:
        for arrival in arrivals:
            side, place = self._game.seats[arrival.player]
            stream, is_out = seat.streams[place], arrival.terminated or arrival.truncated
            if side != seat.side:
                if not is_out:
                    self._their_layout.write(self._their_obs, stream, arrival.obs)
                    self._their_rewards[stream] = arrival.reward
                continue
            if stream in self._pending:
                self._pending.remove(stream)
                self._completed[stream] = arrival, seat.tag, seat.table.infos[arrival.player]
            elif is_out:
                continue  # Out before its first move. Its last game's final observation may still be needed.
            self._own_layout.write(self._final_obs if is_out else self._own_obs, stream, arrival.obs)

    def _steps(self) -> Steps:
        streams = np.fromiter(self._completed, np.int64)
        arrivals, tags, infos = zip(*self._completed.values(), strict=True)
        _, _, reward, terminated, truncated = zip(*arrivals, strict=True)
        obs, action, next_obs = (nested.take(rows, streams) for rows in (self._acted_obs, self._actions, self._own_obs))
        steps = Steps(obs, action, np.array(reward), next_obs, np.array(terminated), np.array(truncated), streams)
        ended = steps.terminated | steps.truncated
        nested.put(next_obs, ended, nested.take(self._final_obs, streams[ended]))
        require_finite(next_obs, "observation")
        steps.extras[TAG] = np.array(tags, np.int32)
        steps.info = {key: np.array([info.get(key, np.nan) for info in infos], np.float64) for key in self._log_info}
        return steps


def _drawn(probabilities: Mapping[str, float], draw: float) -> str:
    for name, probability in probabilities.items():  # noqa: B007
        draw -= probability
        if draw < 0:
            break
    return name
