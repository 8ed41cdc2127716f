"""One table at which a league's policies play to be seen."""

from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

import numpy as np

from relive.config.schema import Config
from relive.core.errors import InputError
from relive.league.games.game import Game
from relive.league.games.matches import Referee
from relive.league.games.scripted import scripted_player
from relive.league.games.table import Table
from relive.league.rating.evaluation import policies_of
from relive.train.evaluation.stage import HOW_TO_DRAW, Show


class GameStage:
    """The policies play each other, or a scripted `opponent` that changes sides after each game."""

    def __init__(
        self, stored: Mapping[str, Any], config: Config, rank: int, opponent: str | None, *, trust: bool
    ) -> None:
        self._game = game = Game(config)
        self._trust = trust
        self.policies = self.build_policies(stored)
        self._opponent = opponent
        self._scripts = [scripted_player(opponent, *spaces) for spaces in game.spaces] if opponent else []
        kwargs = config.train.eval_kwargs | {"render_mode": "rgb_array"}
        self.fps = _frame_rate(game, rank, kwargs)
        self._referee = Referee(game, max_turns=config.train.eval_max_steps, env_kwargs=kwargs, first_rank=rank)
        self.close = self._referee.close

    def build_policies(self, stored: Mapping[str, Any]) -> list[Any]:
        return policies_of(stored, self._game, trust=self._trust)

    def play(self, episode: int, seed: int, deterministic: bool, show: Show) -> str:
        def draw(table: Table) -> None:
            show(table.env.render())

        players = list(self.policies)
        names = list(self._game.sides)
        if self._scripts:
            side = (episode + 1) % 2
            players[side] = self._scripts[side]
            names[side] += f" ({self._opponent})"
        self._referee.deterministic = deterministic
        self._referee.on_turn = draw
        (played,) = self._referee.play(players, 1, seed)
        outcome = "a draw" if played.score == 0.5 else f"{names[played.score < 0.5]} wins"
        ending = ", cut there by train.eval_max_steps" * played.was_cut
        return f"{outcome} after {sum(played.moves):,} moves{ending}"


def _frame_rate(game: Game, rank: int, kwargs: dict[str, Any]) -> float:
    """Return the frames a second of a spare table, and refuse a game that draws no picture."""
    with suppress(InputError, NotImplementedError), closing(game.new_table(rank, **kwargs)) as table:
        table.reset(0)
        if np.ndim(table.env.render()) >= 2:
            return float(table.env.metadata.get("render_fps") or (2 if table.is_turn_based else 30))
    raise InputError(f"{game.name} cannot draw itself, so there is nothing to watch. {HOW_TO_DRAW}")
