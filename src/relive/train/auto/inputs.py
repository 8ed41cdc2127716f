"""The rules for how a network reads the observation."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from relive.core.nested import Array
from relive.nets.encoders import Image
from relive.nets.fused.convolution import LARGE_IMAGE
from relive.nets.planes import Planes, PlanesConfig, array_name
from relive.spaces.codec import ActionCodec
from relive.spaces.leaves import Path, is_board, is_image, leaf_at, leaf_spaces
from relive.spaces.masks import ACTION_MASK
from relive.train.auto.choices import Choices
from relive.train.auto.probe import Play, Probe

_MOST_VALUES = 32
_MOST_FLAGS = 20_000
_FEWEST_STEPS_TO_FOLLOW = 100
_RADIUS = 5
_LARGEST_FLAT_BOARD = 64
"""Cells. On a board this small, a convolution sees nearly all of it and saves nothing."""


def arrays_of(space: Space[Any]) -> list[tuple[Path, Any]]:
    return [(path, leaf) for path, leaf in leaf_spaces(space) if path[:1] != (ACTION_MASK,)]


def has_large_image(space: Space[Any]) -> bool:
    return any(is_image(leaf) and sorted(leaf.shape)[-2] >= LARGE_IMAGE for _, leaf in arrays_of(space))


def has_board(space: Space[Any]) -> bool:
    """Say whether any array is a board or an image."""
    return any(is_image(leaf) or is_board(leaf) for _, leaf in arrays_of(space))


def is_countable(probe: Probe) -> bool:
    """Say whether observations hold only whole numbers, so that the very same one can recur."""
    arrays = (leaf_at(probe.jitter.steps.next_obs, path) for path, _ in arrays_of(probe.observation_space))
    return not has_large_image(probe.observation_space) and all(map(_is_whole, arrays))


def choose_inputs(probe: Probe, codec: ActionCodec, choices: Choices) -> None:
    if choices.value("agent.encoder"):
        return
    space, planes = probe.observation_space, {}
    for path, leaf in arrays_of(space):
        if found := _planes_for(leaf, [leaf_at(play.steps.next_obs, path) for play in probe.plays]):
            planes[path] = PlanesConfig(array=array_name(path), low=found[0], high=found[1])
    if planes:
        reason = "a grid of small whole numbers names kinds of things, so each value gets a plane"
        choices.choose(reason, {"agent.planes": [each.model_dump() for each in planes.values()]})
    boards = [(path, leaf) for path, leaf in arrays_of(space) if is_image(leaf) or (path in planes and is_board(leaf))]
    if has_large_image(space):
        _choose_for_images(max(min(sorted(leaf.shape)[-2:]) for _, leaf in boards), len(boards), choices)
    elif boards:
        path, leaf = boards[0]
        flags = Planes(leaf, planes[path]) if path in planes else None
        image = Image(leaf, choices.value("agent.channels", "auto"), flags)
        is_open = not choices.is_given("agent.planes", "agent.convolutions", "agent.filters", "agent.features")
        is_flags = not isinstance(leaf, spaces.Box) or (leaf.low.min() >= 0 and leaf.high.max() <= 1)
        is_open &= is_flags or flags is not None
        plane = _plane_of_the_player(probe.jitter, path, image, codec) if is_open else None
        _choose_for_board(array_name(path), image, plane, choices)
    if any(_is_measured(leaf) and path not in planes for path, leaf in arrays_of(space)):
        choices.choose("so that the observations' scale does not matter", {"agent.normalize_observations": True})


def _choose_for_images(side: int, count: int, choices: Choices) -> None:
    # The first layer leaves about 13 cells a side, whatever the image's size.
    stride = max(2, round(side / 14))
    filters = [[16, 2 * stride, stride], [32, 3, 2]]
    if count == 1:
        choices.choose(
            "a CPU affords only a small network for images", {"agent.filters": filters, "agent.features": 128}
        )
    if choices.value("agent.normalize_observations", True):
        choices.choose("so that small moving things stand out", {"agent.subtract_background": True})


def _choose_for_board(name: str, image: Image, plane: int | None, choices: Choices) -> None:
    _, height, width = image.input_shape
    if plane is not None:
        reason = "one cell moves as the actions say, so the board is seen from there"
        choices.choose(reason, {"agent.centre": {"array": name, "plane": plane, "radius": _RADIUS}})
    elif height * width <= _LARGEST_FLAT_BOARD:
        choices.choose("so small a board is read whole", {"agent.convolutions": False})
    else:
        filters = [[16, 3, 1]] if max(height, width) <= 12 else [[16, 3, 1], [16, 3, 2]]
        choices.choose("a small board gets a small network", {"agent.filters": filters, "agent.features": 128})


def _is_measured(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating) and not is_image(space)


def _is_whole(values: Array) -> bool:
    return values.dtype.kind != "f" or bool((values == np.rint(values)).all())


def _planes_for(space: Space[Any], samples: list[Array]) -> tuple[int, int] | None:
    """Return the lowest and highest value that get a plane, if the array is a grid of a few whole numbers."""
    if not isinstance(space, spaces.Box) or not all(map(_is_whole, samples)) or has_large_image(space):
        return None
    low, high = int(min(each.min() for each in samples)), int(max(each.max() for each in samples))
    lowest, highest = float(space.low.min()), float(space.high.max())
    cells = samples[0][0].size
    # A short vector of whole numbers more often counts or measures than names.
    is_grid = len(space.shape) > 1 or (cells >= 9 and highest - lowest < 8 and np.ptp(space.high.astype(float)) == 0)
    if not is_grid or low == high or high - low >= _MOST_VALUES // 2:
        return None
    if highest - lowest < _MOST_VALUES:
        low, high = min(low, int(lowest)), max(high, int(highest))
    elif (low, high) != (0, 1):
        high += 2  # Room for a few values that random play has not met.
    is_flags = (lowest, highest) == (0, 1) and len(space.shape) != 2
    return None if is_flags or (high - low + 1) * cells > _MOST_FLAGS else (low, high)


def _plane_of_the_player(play: Play, path: Path, image: Image, codec: ActionCodec) -> int | None:
    """Return the plane that marks one cell whose moves the actions explain best, if the board is all flags."""
    steps, rows = play.steps, np.flatnonzero(~play.ends)[:1_000]
    if len(rows) < _FEWEST_STEPS_TO_FOLLOW:
        return None
    before, after = (image.numpy(leaf_at(obs, path)[rows]) for obs in (steps.obs, steps.next_obs))
    if not ((before == 0) | (before == 1)).all():
        return None
    picks = codec.choices(steps.action)[rows]
    flags = [picks[:, [position]] == np.arange(size) for position, size in enumerate(codec.sizes)]
    actions = np.column_stack([np.ones(len(rows)), *flags, codec.controls(steps.action)[rows]])
    best, best_share = None, 0.1
    for plane in range(before.shape[1]):
        if (before[:, plane].sum((1, 2)) == 1).mean() < 0.95:
            continue
        moves = (_cell(after[:, plane]) - _cell(before[:, plane])).clip(-1, 1)
        unexplained = moves - actions @ np.linalg.lstsq(actions, moves, rcond=None)[0]
        # Adjusted, since many actions would explain some of any noise.
        share = 1 - unexplained.var(0, ddof=min(actions.shape[1], len(rows) - 1)).sum() / (moves.var(0).sum() or 1)
        if moves.var(0).sum() and share > best_share:
            best, best_share = plane, share
    return best


def _cell(planes: Array) -> Array:
    """Return the row and column [T, 2] of the marked cell in each of the planes [T, H, W]."""
    return np.column_stack(np.unravel_index(planes.reshape(len(planes), -1).argmax(1), planes.shape[1:]))
