"""A person at the terminal as one side of a game."""

from contextlib import closing
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from relive.core import nested
from relive.core.errors import InputError, suggest
from relive.core.files import PathLike
from relive.core.nested import Array, Nested
from relive.league.games.game import Game
from relive.league.games.matches import Referee
from relive.league.games.table import Table
from relive.league.rating.evaluation import policies_of
from relive.league.search.advice import Adviser
from relive.league.search.player import search_player
from relive.runs.playing import config_to_play
from relive.runs.policies import read_policy
from relive.spaces.codec import ActionCodec
from relive.spaces.leaves import leaf_spaces
from relive.spaces.masks import ACTION_MASK
from relive.train.assembly import limited_threads
from relive.train.evaluation.sampling import stored_way


class Person:
    def __init__(self, action_space: Space[Any]) -> None:
        self._codec = ActionCodec(action_space)
        leaves = [leaf for _, leaf in leaf_spaces(action_space)]
        self._starts = np.concatenate([np.broadcast_to(getattr(x, "start", 0), x.shape or ()).ravel() for x in leaves])
        if self._codec.control_count:
            raise InputError(f"A person can type only discrete moves, but this side acts in {action_space}.")

    def act(self, obs: Nested, **_: Any) -> Nested:
        codec, mask = self._codec, self._codec.mask_of(obs)
        allowed = np.ones(codec.logit_count, bool) if mask is None else mask[0]
        legal = [
            (np.flatnonzero(allowed[part]) + start).tolist()
            for part, start in zip(codec.columns, self._starts, strict=True)
        ]
        offer = ", then ".join(" ".join(map(str, part)) for part in legal)
        while True:
            words = input(f"Your move ({offer}; q quits): ").lower().replace(",", " ").split()
            if words == ["q"]:
                raise EOFError
            if len(words) == len(legal) and all(a in map(str, b) for a, b in zip(words, legal, strict=True)):
                return codec.decode(np.array([list(map(int, words))]) - self._starts, None)
            print("That is no legal move.")

    def reset(self, env_ids: Any = None) -> None:
        """A person keeps their own memory."""


def play_in_terminal(
    path: PathLike,
    *,
    checkpoint: str,
    side: str | None,
    seed: int | None,
    sample: bool | None,
    trust: bool,
    simulations: int = 0,
    show_values: bool = False,
) -> None:
    stored = read_policy(path, checkpoint)
    if sample is None:  # A mixed strategy's most likely moves alone are easy to beat.
        sample = stored_way(path, stored) == "sampled"
    with config_to_play(stored, {}, trust=trust) as config:
        if config.league is None:
            raise InputError(f"{path} was not trained in a league. To watch it, use relive eval --video.")
        game = Game(config)
        players = policies_of(stored, game, trust=trust)
        with limited_threads(1):
            adviser = Adviser(players[0], game, config, simulations) if show_values else None
            if simulations:
                players = [search_player(players[0], game, config, simulations)] * len(players)
            _play(game, players, side, seed, sample, adviser)


def _play(
    game: Game, players: list[Any], side: str | None, seed: int | None, sample: bool, adviser: Adviser | None
) -> None:
    if not game.is_turn_based:
        raise InputError(f"In {game.name} all move at once, and `relive play` is for turn-based games.")
    if side not in (None, *game.sides):
        raise InputError(f"--side: the game has no side {side!r}. {suggest(side or '', game.sides)}")
    own = game.sides.index(side or game.sides[0])
    for number, role in enumerate(game.roles):
        if role.side == own:
            players[number] = Person(game.spaces[number][1])

    with closing(game.new_table(0)) as probe:
        has_text = "ansi" in getattr(probe.env, "metadata", {}).get("render_modes", ())
    kwargs = {"render_mode": "ansi"} if has_text and game.takes("render_mode") else {}

    def show(table: Table) -> None:
        if has_text and not kwargs:  # Its factory does not pass a mode on.
            table.env.unwrapped.render_mode = "ansi"
        for player in game.players[own]:
            if player in table.waiting or (not table.waiting and player == game.players[own][0]):
                print(f"\n{_view(table, player, game.spaces[game.role_of[player]][1])}")
        if adviser is not None and table.waiting:
            print(adviser.describe(table))

    referee = Referee(game, not sample, env_kwargs=kwargs, on_turn=show)
    print(f"You play {game.sides[own]}.")
    try:
        (played,) = referee.play(players, 1, int(np.random.default_rng(seed).integers(2**31)))
        verdict = {1: "You win.", 0.5: "A draw.", 0: "You lose."}[played.score_of(own)]
        if len(game.sides) > 2:
            verdict += f" Your place: {played.ranks[own] + 1} of {len(game.sides)}."
        print(f"The team's return is {played.returns[0]:g}." if game.is_cooperative else verdict)
    except EOFError:
        print("\nYou left the game.")
    finally:
        referee.close()


def _view(table: Table, player: Any, action_space: Space[Any]) -> str:
    if getattr(table.env, "render_mode", None) == "ansi":
        return str(table.env.render())
    leaves = _arrays_seen(table, player)
    if len(leaves) != 1 or leaves[0].ndim != 3 or leaves[0].shape[2] != 2:
        return "\n".join(map(str, leaves))
    moves = (
        action_space.start + np.arange(action_space.n) if isinstance(action_space, spaces.Discrete) else np.arange(0)
    )
    # On a board that looks the same to everyone, the first plane need not be the player's own.
    others = (_arrays_seen(table, other)[0] for other in table.returns if other != player)
    is_own_view = any(not np.array_equal(leaves[0], other) for other in others)
    return _board(leaves[0], moves) + "\nYou are X." * is_own_view


def _arrays_seen(table: Table, player: Any) -> list[Array]:
    obs = table.env.observe(player)
    seen = {key: part for key, part in obs.items() if key != ACTION_MASK} if isinstance(obs, dict) else obs
    return [np.array(leaf) for _, leaf in nested.named_leaves(seen, "")]


def _board(planes: Array, moves: Array) -> str:
    """Draw planes [rows, columns, 2] as X and O, with the numbers of the `moves` where they fit."""
    rows, columns, _ = planes.shape
    has_a_move_a_cell = len(moves) - rows * columns in (0, 1)  # One more move may be to pass.
    free = moves[: rows * columns].reshape(rows, columns).astype(str) if has_a_move_a_cell else "."
    cells = np.where(planes[..., 0], "X", np.where(planes[..., 1], "O", free)).tolist()
    lines = [*cells, list(map(str, moves))] if len(moves) == columns else cells
    return "\n".join("".join(f"{cell:>3}" for cell in line) for line in lines)
