"""Walking over nested Gymnasium spaces and the batches that belong to them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from relive.core import nested
from relive.core.nested import Array, Nested

Path = tuple[Any, ...]
MAX_INTEGER_VALUES = 1_024
"""An integer `Box` is a set of choices, each of at most this many values."""
_MOST_COLOURS = 4


def leaf_spaces(space: Space[Any], path: Path = ()) -> Iterator[tuple[Path, Space[Any]]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from leaf_spaces(part, (*path, key))
    else:
        yield path, space


def leaf_at(tree: Nested, path: Path) -> Any:
    for key in path:
        tree = tree[key]
    return tree


def assemble(space: Space[Any], leaves: Iterator[Any]) -> Nested:
    """Arrange leaves, given in the order of `leaf_spaces`, as the space nests them."""
    if isinstance(space, spaces.Dict):
        return {key: assemble(part, leaves) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(part, leaves) for part in space)
    return next(leaves)


def count_rows(batch: Nested) -> int:
    return len(batch if type(batch) is np.ndarray else next(nested.named_leaves(batch, ""))[1])


def is_control(space: Space[Any]) -> bool:
    """Say whether a part of an action is continuous."""
    return isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)


def is_choice(space: Space[Any]) -> bool:
    """Say whether a part of an action picks among few enough values to give each a score."""
    if isinstance(space, spaces.Box):
        return not is_control(space) and bool((space.high.astype(float) - space.low < MAX_INTEGER_VALUES).all())
    return isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)


def choices_of(space: Any) -> tuple[Array, Array]:
    """Return how many values each choice has and its lowest value, both int64 [choices]."""
    if isinstance(space, spaces.Box):
        lowest = space.low.astype(np.int64)
        sizes = space.high.astype(np.int64) - lowest + 1
    elif isinstance(space, spaces.MultiBinary):
        sizes, lowest = np.full(space.shape, 2), np.zeros(space.shape, np.int64)
    else:
        sizes, lowest = space.n if isinstance(space, spaces.Discrete) else space.nvec, space.start
    return np.ravel(sizes).astype(np.int64), np.ravel(lowest).astype(np.int64)


def is_image(space: Space[Any]) -> bool:
    """Three axes, or two of bytes, with a plane of at least 5 by 5 cells."""
    shape = space.shape or ()
    has_axes = len(shape) in (3, 4) or (len(shape) == 2 and space.dtype == np.uint8)
    return isinstance(space, spaces.Box | spaces.MultiBinary) and has_axes and sorted(shape)[-2] >= 5


def is_board(space: Space[Any]) -> bool:
    """Two axes of at least 5 cells, whatever the dtype."""
    return isinstance(space, spaces.Box) and len(space.shape) == 2 and min(space.shape) >= 5


def square_side(space: Space[Any]) -> int:
    """Return the side of the square board that a vector could be a flattened one of, or 0."""
    shape = space.shape or ()
    side = math.isqrt(shape[0]) if isinstance(space, spaces.Box) and len(shape) == 1 else 0
    return side if side >= 5 and side * side == shape[0] else 0


def is_within_0_and_1(space: Space[Any]) -> bool:
    """Say whether a board's values are, once bytes are scaled."""
    return not isinstance(space, spaces.Box) or bool(space.low.min() >= 0 and space.high.max() * byte_scale(space) <= 1)


def has_channels_last(shape: tuple[int, ...], setting: str) -> bool:
    """Say whether an image is [height, width, channels]. `setting` is `agent.channels`."""
    if len(shape) != 3:
        return len(shape) == 4  # A stack of colour frames is [frames, height, width, colours].
    if setting in ("first", "last"):
        return setting == "last"
    first, middle, last = shape
    if setting == "auto":
        # A board may have more channels than rows, so a plane that is clearly nearer to a square decides.
        if middle in (first, last):
            return middle == first
        stretch_if_last, stretch_if_first = (max(end, middle) / min(end, middle) for end in (first, last))
        if min(first, last) > _MOST_COLOURS and not 1 / 1.5 < stretch_if_last / stretch_if_first < 1.5:
            return stretch_if_last < stretch_if_first
    return last < first


def byte_scale(space: Space[Any]) -> float:
    """Return the factor that brings a uint8 `Box` to [0, 1], and 1 for any other space."""
    if isinstance(space, spaces.Box) and space.dtype == np.uint8:
        return 1 / max(1, int(space.high.max()))
    return 1
