"""The one rule for whether two spaces are the same to a policy."""

from typing import Any

from gymnasium import Space, spaces


def difference(ours: Space[Any], theirs: Space[Any], name: str, *, bounds: bool = True) -> str | None:
    """Say where two spaces first differ, or return None. `name` is what they are called, such as "observation".

    The parts of a `Dict` go by key, in any order. Without `bounds`, two `Box` spaces need only the same shape,
    which suits observations: a policy keeps the scaling that it was built with.
    """
    if isinstance(ours, spaces.Dict) and isinstance(theirs, spaces.Dict):
        if set(ours) != set(theirs):
            return f"{name} has the keys {list(ours)} in one and {list(theirs)} in the other"
        parts = [(key, ours[key], theirs[key]) for key in ours]
    elif isinstance(ours, spaces.Tuple) and isinstance(theirs, spaces.Tuple) and len(ours) == len(theirs):
        parts = [(index, ours[index], theirs[index]) for index in range(len(ours))]  # type: ignore[misc]
    else:
        are_boxes = isinstance(ours, spaces.Box) and isinstance(theirs, spaces.Box)
        is_same = ours.shape == theirs.shape if are_boxes and not bounds else ours == theirs
        return None if is_same else f"{name} is {ours} in one and {theirs} in the other"
    found = (difference(mine, other, f"{name}[{key!r}]", bounds=bounds) for key, mine, other in parts)
    return next(filter(None, found), None)
