"""Follows the things on a board that fill one cell, such as a player or a ball, through random play."""

from typing import NamedTuple

import numpy as np

from relive.core.nested import Array
from relive.nets.encoders import Image
from relive.spaces.codec import ActionCodec
from relive.spaces.leaves import Path, leaf_at
from relive.train.auto.probe import Play

_MOST_STEPS, _FEWEST_STEPS = 2_000, 100
_MOST_FLAGS = 2**24
_STEERED = 0.1


class Pieces(NamedTuple):
    player: int | None = None
    """The plane of the piece whose moves the actions explain best."""
    gain_from_the_past: float = 0.0
    """The share of another piece's moves that only its last move explains, as for a ball that leaves no trail."""


def follow_pieces(play: Play, path: Path, image: Image, codec: ActionCodec) -> Pieces:
    steps = play.steps
    count = min(len(steps.reward), _MOST_STEPS, _MOST_FLAGS // int(np.prod(image.input_shape)))
    before, after = (image.numpy(leaf_at(obs, path)[:count]) for obs in (steps.obs, steps.next_obs))
    # Steps that follow another of their episode, and leave it running.
    rows = 1 + np.flatnonzero(~play.ends[1:count] & ~play.ends[: count - 1])
    if len(rows) < _FEWEST_STEPS:
        return Pieces()
    picks = codec.choices(steps.action)[rows]
    flags = [picks[:, [position]] == np.arange(min(size, 32)) for position, size in enumerate(codec.sizes)]
    action = np.column_stack([*flags, codec.controls(steps.action)[rows]])
    steering, hidden = {}, {}
    for plane in range(before.shape[1]):
        if (np.count_nonzero(before[:, plane], axis=(1, 2)) == 1).mean() < 0.9:
            continue
        cells = _cell(before[:, plane])
        moves = (_cell(after[:, plane]) - cells).clip(-1, 1)
        move, last = moves[rows], moves[rows - 1]
        if not move.std(0).any():
            continue
        # The products cover actions that turn the piece, instead of naming a direction.
        turned = (action[:, :, None] * last[:, None]).reshape(len(rows), -1)
        steering[plane] = _explained(move, last, action, turned) - _explained(move, last)
        near = _surroundings(before[rows], cells[rows])
        hidden[plane] = _explained(move, near, action, last) - _explained(move, near, action)
    player = max((plane for plane in steering if steering[plane] > _STEERED), key=steering.__getitem__, default=None)
    return Pieces(player, max((gain for plane, gain in hidden.items() if plane != player), default=0.0))


def _cell(planes: Array) -> Array:
    """Return the row and column [T, 2] of the marked cell in each of the planes [T, H, W]."""
    return np.column_stack(np.unravel_index(planes.reshape(len(planes), -1).argmax(1), planes.shape[1:]))


def _surroundings(boards: Array, cells: Array) -> Array:
    """Return the 3 by 3 cells around `cells` [T, 2] in all planes of the boards [T, C, H, W], as [T, 9 C]."""
    padded, times = np.pad(boards, ((0, 0), (0, 0), (1, 1), (1, 1))), np.arange(len(boards))
    return np.column_stack(
        [padded[times, :, cells[:, 0] + row, cells[:, 1] + column] for row, column in np.ndindex(3, 3)]
    )


def _explained(targets: Array, *inputs: Array) -> float:
    """Return the share of the variance that a linear fit explains, less what so many inputs would explain of noise."""
    columns = np.column_stack([np.ones(len(targets)), *inputs])
    weights, _, rank, _ = np.linalg.lstsq(columns, targets, rcond=None)
    left = np.square(targets - columns @ weights).sum() / max(len(targets) - rank, 1)
    return float(1 - left / targets.var(0).sum())
