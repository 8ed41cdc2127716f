"""Dicts and tuples of arrays, nested to any depth. Anything else, a list too, is a leaf."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Nested: TypeAlias = Any
Array: TypeAlias = NDArray[Any]


def map_leaves(function: Callable[..., Any], tree: Nested, *others: Nested) -> Nested:
    """Apply `function` to each leaf of `tree`, together with the matching leaves of `others`."""
    if isinstance(tree, np.ndarray):
        return function(tree, *others)
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, tree[key], *(other[key] for other in others)) for key in tree}
    if isinstance(tree, tuple):
        return tuple(map_leaves(function, *parts) for parts in zip(tree, *others, strict=True))
    return function(tree, *others)


def named_leaves(tree: Nested, name: str) -> Iterator[tuple[str, Any]]:
    """Yield each leaf with its path, such as `obs['camera'][0]`."""
    if isinstance(tree, Mapping | tuple):
        for key, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from named_leaves(child, f"{name}[{key!r}]")
    else:
        yield name, tree


def take(tree: Nested, index: Any) -> Nested:
    """Index the leading axis of every leaf."""
    return tree[index] if type(tree) is np.ndarray else map_leaves(lambda leaf: leaf[index], tree)


def put(tree: Nested, index: Any, values: Nested) -> None:
    """Overwrite some rows of every leaf."""
    map_leaves(lambda leaf, rows: leaf.__setitem__(index, rows), tree, values)


def copy(tree: Nested) -> Nested:
    """Return the tree as fresh arrays that share no memory with it."""
    return map_leaves(np.array, tree)


def stack(trees: Sequence[Nested]) -> Nested:
    """Join N trees of one structure along a new leading axis: leaves [...] become [N, ...]."""
    return map_leaves(lambda *leaves: np.stack(leaves), *trees)


def concatenate(trees: Sequence[Nested]) -> Nested:
    """Join trees of one structure along their leading axis."""
    return map_leaves(lambda *leaves: np.concatenate(leaves), *trees)


def split(tree: Nested, parts: int) -> list[Nested]:
    """Cut the leading axis of every leaf into equal parts, which are views. None stays None."""
    if isinstance(tree, Mapping):
        children = {key: split(child, parts) for key, child in tree.items()}
        return [{key: child[part] for key, child in children.items()} for part in range(parts)]
    if isinstance(tree, tuple):
        members = [split(child, parts) for child in tree]
        return [tuple(member[part] for member in members) for part in range(parts)]
    return [None] * parts if tree is None else list(tree.reshape(parts, len(tree) // parts, *tree.shape[1:]))


def rows_differ(left: Nested, right: Nested) -> Array:
    """Say which rows of two trees [N, ...] differ in any leaf: bool [N]."""
    by_leaf = [items for _, items in named_leaves(map_leaves(np.not_equal, left, right), "")]
    differs = np.zeros(len(by_leaf[0]), bool)
    for items in by_leaf:
        # Few items differ, and `any` along a short axis is slow.
        differs[np.flatnonzero(items) // max(items[:1].size, 1)] = True
    return differs


def as_bytes(tree: Nested) -> bytes:
    """Return a key that is equal for trees of equal arrays, in whatever order a dict lists them."""
    leaves = sorted(named_leaves(tree, ""), key=lambda leaf: leaf[0])
    return b"".join(np.asarray(leaf).tobytes() for _, leaf in leaves)
