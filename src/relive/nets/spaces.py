"""Walking over nested Gymnasium spaces and the batches that belong to them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces

from relive.core import nested
from relive.core.nested import Array, Nested

Path = tuple[Any, ...]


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


def choices_of(space: spaces.Discrete | spaces.MultiDiscrete) -> tuple[Array, Array]:
    """Return how many values each choice has and its lowest value, both int64 [choices]."""
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(sizes).astype(np.int64), np.ravel(space.start).astype(np.int64)


def is_image(space: Space[Any]) -> bool:
    """Three axes, or two of bytes, with a plane of at least 5 by 5 cells."""
    shape = space.shape or ()
    has_axes = len(shape) in (3, 4) or (len(shape) == 2 and space.dtype == np.uint8)
    return isinstance(space, spaces.Box | spaces.MultiBinary) and has_axes and sorted(shape)[-2] >= 5


def to_tensors(tree: Nested, device: torch.device) -> Nested:
    """Floats become float32; integers keep their type, so that images travel as bytes."""

    def convert(leaf: Any) -> torch.Tensor:
        if not isinstance(leaf, torch.Tensor):
            array = np.asarray(leaf)
            leaf = torch.from_numpy(
                array if array.flags.writeable and min(array.strides, default=0) >= 0 else array.copy()
            )
        tensor: torch.Tensor = leaf.float() if leaf.is_floating_point() else leaf
        if device.type == "cuda" and tensor.device.type == "cpu":
            return tensor.pin_memory().to(device, non_blocking=True)
        return tensor.to(device)

    return nested.map_leaves(convert, tree)
