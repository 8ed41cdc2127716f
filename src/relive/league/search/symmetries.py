"""A game's declared symmetries, as orders of the observation's cells and of the moves."""

import math

import numpy as np

from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.league.games.protocol import seeded_draws
from relive.league.search.searchable import SearchableGame
from relive.league.search.survey import Playout, play_out
from relive.spaces.leaves import leaf_spaces
from relive.spaces.masks import ACTION_MASK

_GAMES_TO_MIRROR = 3


def symmetries_of(game: SearchableGame, playouts: list[Playout]) -> list[tuple[Array, Array]]:
    """Return the game's, with the identity, or none. Each that keeps the start position is tried on some games."""
    declare = getattr(game.table.env.unwrapped, "symmetries", None)
    shapes = [leaf.shape or () for path, leaf in leaf_spaces(game.spaces[0]) if path[:1] != (ACTION_MASK,)]
    cells, moves = np.arange(math.prod(shapes[0])), np.arange(game.codec.logit_count)
    images = list(declare(cells.reshape(shapes[0]).copy(), moves.copy())) if callable(declare) else []
    if not images:
        return []
    if len(shapes) > 1:
        raise InputError(f"{game.name}.symmetries: they need an observation of one array, besides any action mask.")
    orders = {(tuple(cells), tuple(moves)): (cells, moves)}
    for number, (image, order) in enumerate(images, 1):
        name = f"{game.name}.symmetries: number {number}"
        cell_order, move_order = np.ravel(image), np.ravel(order)
        if not (np.array_equal(np.sort(cell_order), cells) and np.array_equal(np.sort(move_order), moves)):
            raise InputError(f"{name} must only rearrange the observation and the moves that it is given.")
        symmetry = cell_order.astype(np.int64), move_order.astype(np.int64)
        if not game.has_chance and not all(_holds_in(game, each, *symmetry) for each in playouts[:_GAMES_TO_MIRROR]):
            raise InputError(f"{name} is wrong: the mirrored moves do not give the mirrored game.")
        orders[tuple(cell_order), tuple(move_order)] = symmetry
    return list(orders.values())


def _holds_in(game: SearchableGame, playout: Playout, cells: Array, moves: Array) -> bool:
    def mirrored(obs: Nested, *, with_mask: bool = True) -> Nested:
        if not isinstance(obs, dict):
            return np.ravel(obs)[cells].reshape(np.shape(obs))
        mask = {ACTION_MASK: obs[ACTION_MASK].ravel()[moves]} if with_mask and ACTION_MASK in obs else {}
        return {key: part if key == ACTION_MASK else mirrored(part) for key, part in obs.items()} | mask

    start = playout.views[0][1]
    if nested.rows_differ(mirrored(start, with_mask=False), start).any():
        return True  # No game starts from that image, so there is none to compare with.
    mirrored_moves = np.argsort(moves)[playout.moves].tolist()
    expected = Playout(views=[(player, mirrored(obs)) for player, obs in playout.views], returns=playout.returns)
    with seeded_draws(0):
        return play_out(game, 0, np.random.default_rng(0), mirrored_moves).same_as(expected)
