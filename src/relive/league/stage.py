"""One table at which a league's policies play to be seen."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from relive.config.schema import Config
from relive.core.errors import InputError
from relive.league.games.game import Game
from relive.league.games.matches import Referee
from relive.league.games.scripted import scripted_player
from relive.league.games.table import Table
from relive.league.rating.evaluation import policies_of
from relive.train.evaluation.rendering import render_kwargs
from relive.train.evaluation.stage import Show


class GameStage:
    """The policies play each other. With an `opponent`, they take each side in turn, and that script plays the rest."""

    shows_observations = False

    def __init__(
        self,
        stored: Mapping[str, Any],
        config: Config,
        rank: int,
        opponent: str | None,
        *,
        trust: bool,
        needs_picture: bool = False,
    ) -> None:
        self._game = game = Game(config)
        if opponent and game.is_cooperative:
            raise InputError(f"--opponent: all players of {game.name} are on one side.")
        self._trust = trust
        self.policies = self.build_policies(stored)
        self._opponent = opponent
        self._scripts = [scripted_player(opponent, *spaces) for spaces in game.spaces] if opponent else []
        kwargs, self.fps = _choose_drawing(game, rank, config.train.eval_kwargs, needs_picture)
        self._referee = Referee(game, max_turns=config.train.eval_max_steps, env_kwargs=kwargs, first_rank=rank)
        self.close = self._referee.close

    def build_policies(self, stored: Mapping[str, Any]) -> list[Any]:
        return policies_of(stored, self._game, trust=self._trust)

    def play(self, episode: int, seed: int, deterministic: bool, show: Show) -> str:
        def draw(table: Table) -> None:
            show(table.env.render())

        players = self.policies
        names = list(self._game.sides)
        if self._scripts:
            own = episode % len(names)
            seats = zip(self._game.roles, self.policies, self._scripts, strict=True)
            players = [policy if role.side == own else script for role, policy, script in seats]
            names = [name if side == own else f"{name} ({self._opponent})" for side, name in enumerate(names)]
        self._referee.deterministic = deterministic
        self._referee.on_turn = draw
        (played,) = self._referee.play(players, 1, seed)
        if self._game.is_cooperative:
            outcome = f"return {played.returns[0]:,.6g}"
        else:
            outcome = next((f"{name} wins" for side, name in enumerate(names) if played.score_of(side) == 1), "a draw")
        ending = ", cut there by train.eval_max_steps" * played.was_cut
        return f"{outcome} after {sum(played.moves):,} moves{ending}"


def _choose_drawing(
    game: Game, rank: int, eval_kwargs: dict[str, Any], needs_picture: bool
) -> tuple[dict[str, Any], float]:
    """Return the kwargs with which the game draws, and its frames a second."""

    def first_frame(kwargs: dict[str, Any]) -> Any:
        with closing(game.new_table(rank, **eval_kwargs | kwargs)) as spare:
            spare.reset(0)
            return spare.env.render()

    with closing(game.new_table(rank, **eval_kwargs)) as plain:
        metadata = getattr(plain.env, "metadata", {})
        fps = float(metadata.get("render_fps") or (2 if plain.is_turn_based else 30))
    return eval_kwargs | render_kwargs(game.name, metadata, first_frame, needs_picture=needs_picture), fps
