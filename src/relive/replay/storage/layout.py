"""How nested arrays map to rows of bytes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from relive.core.errors import InputError, suggest
from relive.core.nested import Array, Nested
from relive.replay.inputs import arguments
from relive.replay.inputs.casting import as_array, check_fits
from relive.replay.kernels.tables import LEAF

BYTE = np.dtype(np.uint8)
Shape = tuple[int, ...]
FrameStack = int | Mapping[Any, Any] | None


@dataclass(frozen=True)
class Leaf:
    """One array of a step. With `depth` > 1 it is a stack of that many frames along `axis`."""

    shape: Shape
    dtype: np.dtype[Any]
    depth: int = 1
    axis: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def stored_shape(self) -> Shape:
        """Frames come first, so that each is one run of bytes."""
        return self.shape[self.axis : self.axis + 1] + self.shape[: self.axis] + self.shape[self.axis + 1 :]


class Layout:
    """Trees of dicts, tuples and None whose leaves are `Leaf`, packed into one row.

    Leaves with wider dtypes are packed first, which keeps each aligned with no padding.
    """

    def __init__(self, *trees: Nested) -> None:
        self.trees = trees
        self.leaves = _leaves_of(trees)
        self.table = np.zeros(len(self.leaves), LEAF)
        self.row_bytes = self.frame_bytes = 0
        for position in np.argsort([-leaf.dtype.itemsize for leaf in self.leaves], kind="stable"):
            leaf = self.leaves[position]
            frame_size = leaf.size // leaf.depth
            offset = self.row_bytes
            self.table[position] = (leaf.size, leaf.depth, frame_size, offset, self.frame_bytes, offset)
            self.row_bytes += leaf.size
            self.frame_bytes += frame_size
        self.is_stacked = any(leaf.depth > 1 for leaf in self.leaves)
        offsets = self.table["packed"].tolist()
        self._views = [(x.stored_shape, x.dtype, at) for x, at in zip(self.leaves, offsets, strict=True)]
        self._moves_axes = any(leaf.axis for leaf in self.leaves)
        # The usual layouts are one array, alone or beside no extras. They get a shorter path.
        self._has_empty_extras = trees[1:] == ({},)
        is_flat = type(trees[0]) is Leaf and (len(trees) == 1 or self._has_empty_extras)
        self._flat: Leaf | None = trees[0] if is_flat and not self._moves_axes else None

    def allocate(self, lead: Shape, rows: int) -> tuple[Array, list[Array]]:
        """Return a fresh packed block of `rows` = prod(lead) rows, and each leaf in it as [*lead, ...]."""
        block = np.empty(rows * self.row_bytes, np.uint8)
        views: list[Array] = []
        for shape, dtype, offset in self._views:
            views.append(np.ndarray(lead + shape, dtype, block, rows * offset))
        if self._moves_axes:
            for position, leaf in enumerate(self.leaves):
                if leaf.axis:
                    views[position] = np.moveaxis(views[position], len(lead), len(lead) + leaf.axis)
        return block, views

    def build(self, views: list[Array]) -> list[Nested]:
        """Arrange the arrays of `allocate` as the trees."""
        remaining = iter(views)
        return [next(remaining) if type(tree) is Leaf else _build(tree, remaining) for tree in self.trees]

    def allocate_trees(self, lead: Shape, rows: int) -> tuple[Array, list[Nested]]:
        """Return a fresh packed block, and the trees of arrays [*lead, ...] that lie in it."""
        if self._flat is None:
            block, views = self.allocate(lead, rows)
            return block, self.build(views)
        block = np.empty(rows * self.row_bytes, BYTE)
        array = np.ndarray(lead + self._flat.shape, self._flat.dtype, block)
        return block, [array, {}] if self._has_empty_extras else [array]

    def conform(self, values: Sequence[Nested], names: Sequence[str], lead: Shape, lead_of: str) -> list[Array]:
        """Check one value for each tree, and return their leaves [*lead, ...], not yet cast.

        `lead_of` names the input that `lead` was taken from.
        """
        arrays: list[Array] = []
        for tree, value, name in zip(self.trees, values, names, strict=True):
            _conform(tree, value, name, lead, lead_of, arrays)
        return arrays

    def part(self, key: str) -> Layout:
        """Return a layout that reads only one key of the first tree, from rows of this layout."""
        part = Layout(self.trees[0][key])
        keys = list(self.trees[0])
        start = len(_leaves_of(tuple(self.trees[0][earlier] for earlier in keys[: keys.index(key)])))
        for field in ("offset", "frame_offset"):
            part.table[field] = self.table[field][start : start + len(part.leaves)]
        return part


def infer(value: Nested, name: str, lead: Shape, lead_of: str) -> Nested:
    """Return the tree of `Leaf` that describes one row of `value`."""
    if value is None:
        return None
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str | int):
                raise TypeError(f"{name}: expected keys that are strings or integers, got {key!r}")
        return {key: infer(child, f"{name}[{key!r}]", lead, lead_of) for key, child in value.items()}
    if isinstance(value, tuple):
        return tuple(infer(child, f"{name}[{key}]", lead, lead_of) for key, child in enumerate(value))
    array = as_array(value, name)
    if array.shape[: len(lead)] != lead:
        raise ValueError(f"{name}: expected {lead[0]} rows, to match {lead_of}, got shape {array.shape}")
    return Leaf(array.shape[len(lead) :], np.dtype(array.dtype.name))


def infer_layouts(obs: Nested, action: Nested, extras: Nested, lead: Shape) -> tuple[Layout, Layout]:
    """Return the layouts of the observations, and of the actions and extras, of one add."""
    given = {"obs": obs, "action": action, "extras": {} if extras is None else extras}
    obs_tree, *payload_trees = (infer(value, name, lead, "reward") for name, value in given.items())
    return Layout(obs_tree), Layout(*payload_trees)


def with_stacks(tree: Nested, frame_stack: FrameStack, frame_axis: int, name: str = "obs") -> Nested:
    """Mark the leaves that `frame_stack` names as stacks. A number covers all leaves below it."""
    if frame_stack is None or frame_stack == 1 or tree is None:
        return tree
    if isinstance(tree, Leaf):
        if isinstance(frame_stack, Mapping):
            raise InputError(f"frame_stack: expected a number, as {name} is one array, got {frame_stack!r}")
        return _stacked(tree, frame_stack, frame_axis, name)
    children = dict(tree) if isinstance(tree, dict) else dict(enumerate(tree))
    depths = frame_stack if isinstance(frame_stack, Mapping) else dict.fromkeys(children, frame_stack)
    for key, depth in depths.items():
        if key not in children:
            raise InputError(f"frame_stack: {name} has no {key!r}. {suggest(str(key), map(str, children))}")
        children[key] = with_stacks(children[key], depth, frame_axis, f"{name}[{key!r}]")
    return children if isinstance(tree, dict) else tuple(children.values())


def check_frame_stack(name: str, frame_stack: Any) -> FrameStack:
    if isinstance(frame_stack, Mapping):
        return {key: check_frame_stack(f"{name}[{key!r}]", depth) for key, depth in frame_stack.items()}
    return None if frame_stack is None else arguments.count(name, frame_stack)


def _stacked(leaf: Leaf, depth: int, frame_axis: int, name: str) -> Leaf:
    shape = leaf.shape
    length = shape[frame_axis] if -len(shape) <= frame_axis < len(shape) else 0
    # Colour frames may be joined along their channels. But 84 is a multiple of 4 too: a forgotten
    # `frame_axis` would store every stack whole.
    if length != depth and (length == 0 or length % depth or depth in shape):
        raise InputError(
            f"frame_stack: expected {name} to have {depth} frames along frame_axis={frame_axis}, got shape "
            f"{shape}. Set frame_axis, or name the stacked keys as in frame_stack={{'pixels': {depth}}}."
        )
    return replace(leaf, depth=depth, axis=frame_axis % len(shape))


def _leaves_of(tree: Nested) -> list[Leaf]:
    if tree is None or isinstance(tree, Leaf):
        return [] if tree is None else [tree]
    return [leaf for child in (tree.values() if isinstance(tree, dict) else tree) for leaf in _leaves_of(child)]


def _build(tree: Nested, views: Any) -> Nested:
    if not tree:
        return {} if type(tree) is dict else tree
    if type(tree) is Leaf:
        return next(views)
    if type(tree) is dict:
        return {key: _build(child, views) for key, child in tree.items()}
    return tuple(_build(child, views) for child in tree)


def _conform(tree: Nested, value: Nested, name: str, lead: Shape, lead_of: str, arrays: list[Array]) -> None:
    if type(tree) is Leaf:
        if type(value) is tuple:
            raise TypeError(f"{name}: expected an array, got a tuple")
        array = as_array(value, name)
        if array.shape != lead + tree.shape:
            why = f" ({lead[0]} rows, to match {lead_of})" if array.shape[: len(lead)] != lead else ""
            raise ValueError(f"{name}: expected shape {lead + tree.shape}{why}, got {array.shape}")
        check_fits(array, tree.dtype, name)
        arrays.append(array)
    elif type(tree) is dict:
        if not isinstance(value, Mapping):
            raise TypeError(f"{name}: expected a dict with keys {list(tree)}, got {type(value).__name__}")
        if value.keys() != tree.keys():
            raise ValueError(f"{name}: expected keys {list(tree)}, as in the first add, got {list(value)}")
        for key, child in tree.items():
            _conform(child, value[key], f"{name}[{key!r}]", lead, lead_of, arrays)
    elif tree is not None:
        if not isinstance(value, tuple) or len(value) != len(tree):
            given = f"one of {len(value)}" if isinstance(value, tuple) else type(value).__name__
            raise TypeError(f"{name}: expected a tuple of {len(tree)} parts, got {given}")
        for key, child in enumerate(tree):
            _conform(child, value[key], f"{name}[{key}]", lead, lead_of, arrays)
    elif value is not None:
        raise TypeError(f"{name}: expected None, as in the first add, got {type(value).__name__}")
