"""The rules for how a searching network reads a board."""

from typing import Any

import numpy as np

from relive.core.nested import Array
from relive.nets.encoders import Encoder
from relive.nets.patterns import board_inputs, board_shape, straight_runs
from relive.nets.planes import array_name
from relive.train.auto.choices import Choices
from relive.train.auto.task import Task

_MOST_ROWS = 20_000
"""Of the table of patterns. Every gradient step passes over all of them."""
_LENGTHS = (4, 3, 2)
_MOST_KINDS = 16
_SHAPING_KEYS = ("encoder", "patterns", "planes", "centre", "convolutions", "filters", "features")


def choose_patterns(task: Task, channels: str, choices: Choices) -> int:
    """Choose the patterns of the first board that has pieces on it. Return the runs that they lie on, or 0 for none."""
    seen, space = task.seen, task.probe.observation_space
    if seen.images or choices.is_given(*(f"agent.{key}" for key in _SHAPING_KEYS)):
        return 0
    encoder = Encoder(space, convolutions=False, planes=seen.planes)
    features = encoder.numpy(task.probe.jitter.steps.obs)
    for path in (path for path, leaf in seen.arrays.items() if board_shape(leaf)):
        boards = features[:, board_inputs(encoder, space, path, channels)]
        planes = _planes_of_pieces(boards)
        # A vector of plain flags is a square board only by chance.
        is_board = len(planes) > (len(seen.arrays[path].shape) == 1)
        for length in _LENGTHS if is_board else ():
            runs = len(straight_runs(boards.shape[2], boards.shape[3], length))
            if runs and runs * (len(planes) + 1) ** length <= _MOST_ROWS:
                settings: dict[str, Any] = {
                    "agent.patterns": {"array": array_name(path), "planes": planes, "length": length},
                    "agent.convolutions": False,
                }
                if seen.planes:
                    settings["agent.planes"] = [each.model_dump() for each in seen.planes.values()]
                choices.choose("patterns of pieces along lines are quick to learn and to evaluate", settings)
                return runs
    return 0


def _planes_of_pieces(boards: Array) -> list[int]:
    """Return the planes of boards [N, planes, rows, columns] whose flags mark cells, and never the same one."""
    taken, planes = np.zeros(boards[:, 0].shape, bool), []
    for number, plane in enumerate(boards.swapaxes(0, 1)):
        marks_cells = np.isin(plane, (0, 1)).all() and np.ptp(plane, axis=(1, 2)).any() and np.ptp(plane, axis=0).any()
        if marks_cells and not plane[taken].any():
            taken |= plane > 0
            planes.append(number)
    if taken.all():  # One of them marks the empty cells, which need no flag.
        planes.remove(max(planes, key=lambda number: boards[0, number].sum()))
    return planes[:_MOST_KINDS]
