"""The rules for how a network reads the observation."""

from typing import Any

from gymnasium import spaces

from relive.nets.planes import array_name
from relive.spaces.leaves import byte_scale, is_control, is_image
from relive.train.auto.choices import Choices
from relive.train.auto.observations import Observations

_RADIUS = 5
_LARGEST_FLAT_BOARD = 64
"""Cells. On a board this small, a convolution sees nearly all of it and saves nothing."""
_CELLS_AFTER_THE_FIRST_LAYER = 14
_LARGEST_ORDINARY = 10


def choose_inputs(name: str, seen: Observations, choices: Choices) -> None:
    if choices.value("agent.encoder"):
        return
    if seen.planes:
        reason = "the grid has few distinct values, so they are one-hot encoded as categories"
        choices.choose(reason, {"agent.planes": [each.model_dump() for each in seen.planes.values()]})
    # DQN's hidden layer takes the place of the dense one after the convolutions, so that it has LayerNorm.
    features = 0 if name == "dqn" and choices.value("agent.hidden") != [] else 128
    if seen.images:
        _choose_for_images(seen, choices, features)
    elif seen.board:
        _choose_for_board(seen, choices, features)
    others = [leaf for path, leaf in seen.arrays.items() if path not in seen.planes]
    # `true` would leave large integers as they are, and the default takes care of those.
    if any(is_control(leaf) and not is_image(leaf) for leaf in others) and not any(map(_needs_default, others)):
        choices.choose("so that the observations' scale does not matter", {"agent.normalize_observations": True})


def _choose_for_images(seen: Observations, choices: Choices, features: int) -> None:
    if len(seen.images) == 1 and not seen.boards and choices.value("agent.convolutions", True):
        side = sorted(seen.arrays[seen.images[0]].shape)[-2]
        stride = round(side / _CELLS_AFTER_THE_FIRST_LAYER)
        network = {"agent.filters": [[16, 2 * stride, stride], [32, 3, 2]], "agent.features": features}
        choices.choose("images need a small network to train quickly on a CPU", network)
    if choices.value("agent.normalize_observations", True) in (True, "auto"):
        choices.choose("so that small moving objects stand out", {"agent.subtract_background": True})


def _choose_for_board(seen: Observations, choices: Choices, features: int) -> None:
    assert seen.board is not None
    path, image = seen.board
    _, height, width = image.input_shape
    shaping = ("agent.planes", "agent.centre", "agent.convolutions", "agent.filters", "agent.features")
    if not choices.is_given(*shaping) and seen.pieces.player is not None:
        centre = {"array": array_name(path), "plane": seen.pieces.player, "radius": _RADIUS}
        choices.choose("one cell moves with the actions, so the board is centred on it", {"agent.centre": centre})
    elif path not in seen.boards or choices.value("agent.centre") or not choices.value("agent.convolutions", True):
        return
    elif height * width <= _LARGEST_FLAT_BOARD and not choices.is_given("agent.filters"):
        choices.choose("the board is small enough to need no convolutions", {"agent.convolutions": False})
    else:
        filters = [[16, 3, 1]] if max(height, width) <= 12 or len(seen.boards) > 1 else [[16, 3, 1], [16, 3, 2]]
        choices.choose("a small board gets a small network", {"agent.filters": filters, "agent.features": features})


def _needs_default(space: Any) -> bool:
    if not isinstance(space, spaces.Box) or is_control(space):
        return False
    return max(-float(space.low.min()), float(space.high.max())) * byte_scale(space) > _LARGEST_ORDINARY
