"""What the arrays of an observation are: measurements, categories, boards or images."""

from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from relive.core.nested import Array
from relive.nets.encoders import Image
from relive.nets.fused.convolution import LARGE_IMAGE
from relive.nets.planes import Planes, PlanesConfig, array_name
from relive.spaces.codec import ActionCodec
from relive.spaces.leaves import (
    Path,
    is_board,
    is_control,
    is_image,
    is_within_0_and_1,
    leaf_at,
    leaf_spaces,
    square_side,
)
from relive.spaces.masks import ACTION_MASK
from relive.train.auto.pieces import Pieces, follow_pieces
from relive.train.auto.probe import Probe

_MOST_SEEN_VALUES, _MOST_DECLARED_VALUES = 16, 20
_MOST_FLAGS = 20_000


class Observations:
    def __init__(self, probe: Probe, codec: ActionCodec, channels: str) -> None:
        self._probe, self._codec, self._channels = probe, codec, channels
        leaves = leaf_spaces(probe.observation_space)
        self.arrays: dict[Path, Any] = {path: leaf for path, leaf in leaves if path[:1] != (ACTION_MASK,)}
        self.images = [path for path, leaf in self.arrays.items() if _is_large_image(leaf)]
        self.planes = {
            path: PlanesConfig(array=array_name(path), values=values)
            for path, leaf in self.arrays.items()
            if path not in self.images and (values := _categories(leaf, self._seen(path)))
        }
        self.boards = [
            path
            for path, leaf in self.arrays.items()
            if path not in self.images and (is_image(leaf) or (path in self.planes and is_board(leaf)))
        ]

    @property
    def has_board_or_image(self) -> bool:
        return bool(self.images or self.boards or self.pieces.player is not None)

    @cached_property
    def is_countable(self) -> bool:
        """Whether they hold only categories and whole numbers, so that the very same observation can recur."""
        return not self.images and all(path in self.planes or _is_whole(self._seen(path)) for path in self.arrays)

    @cached_property
    def board(self) -> tuple[Path, Image] | None:
        """The first board, or else the first vector of categories that may be a flattened one."""
        flattened = [path for path in self.planes if square_side(self.arrays[path])]
        for path in [*self.boards, *flattened]:
            leaf = self.arrays[path]
            return path, Image(leaf, self._channels, Planes(leaf, self.planes[path]) if path in self.planes else None)
        return None

    @cached_property
    def pieces(self) -> Pieces:
        if self.board is None or not (self.board[1].planes or is_within_0_and_1(self.arrays[self.board[0]])):
            return Pieces()
        return follow_pieces(self._probe.jitter, *self.board, self._codec)

    def _seen(self, path: Path) -> Array:
        return np.concatenate([leaf_at(play.steps.next_obs, path) for play in self._probe.plays])


def _is_large_image(space: Any) -> bool:
    return is_image(space) and sorted(space.shape)[-2] >= LARGE_IMAGE and not _declares_kinds(space)


def _declares_kinds(space: Any) -> bool:
    """Say whether it is one plane of whole numbers with a few values, and so a board however large it is."""
    if not (is_board(space) and space.dtype.kind in "iu"):
        return False
    count = int(space.high.max()) - int(space.low.min()) + 1
    return 2 < count <= _MOST_DECLARED_VALUES and count * int(space.low.size) <= _MOST_FLAGS


def _is_whole(values: Array) -> bool:
    return values.dtype.kind != "f" or bool((values == np.rint(values)).all())


def _categories(space: Any, seen: Array) -> list[float]:
    """Return the values that get a plane, or none unless the array is a grid of a few distinct values."""
    if not isinstance(space, spaces.Box):
        return []
    values, cells = np.unique(seen.astype(np.float32)), seen[0].size
    lowest, highest = float(space.low.min()), float(space.high.max())
    # A short vector, or one whose entries have bounds of their own, more often counts or measures than names.
    is_even = (space.low == lowest).all() and (space.high == highest).all()
    is_grid = len(space.shape) > 1 or (cells >= 9 and is_even and len(values) <= 8)
    is_flags = (
        values.tolist() == [0, highest] and is_within_0_and_1(space) and not (is_board(space) or square_side(space))
    )
    # Several channels of fractions have told the kinds apart already.
    is_flags |= is_control(space) and len(space.shape) > 2 and is_within_0_and_1(space)
    if not is_grid or is_flags or not 1 < len(values) <= _MOST_SEEN_VALUES:
        return []
    if _is_whole(values) and highest - lowest < _MOST_DECLARED_VALUES:
        values = np.union1d(values, np.arange(np.ceil(lowest), highest + 1))  # Also those that random play never met.
    if len(values) * cells > _MOST_FLAGS:
        return []
    return [float(str(value)) for value in values.astype(np.float32)]
