"""Numbers as categories: one plane of flags for each value."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from pydantic import Field
from torch import Tensor, nn

from relive.core.errors import InputError, suggest
from relive.core.nested import Array
from relive.core.settings import Number, Section
from relive.spaces.leaves import Path, is_control, leaf_spaces

MOST_PLANES = 256


class PlanesConfig(Section):
    """An array whose numbers stand for kinds of things, such as the cells of a board."""

    array: str = ""
    """Its key in a dict observation, with dots between nested keys. Empty if it is the whole observation."""
    values: list[Number] = Field(min_length=1, max_length=MOST_PLANES)
    """The values that each get a one-hot plane. If the space allows others, one more plane holds those as numbers."""


def array_name(path: Path) -> str:
    return ".".join(map(str, path))


def by_path(space: Space[object], settings: Iterable[Any], key: str) -> dict[Path, Any]:
    """Find the array that each of the settings under `key` names. Refuses a name that the observation lacks."""
    paths = {array_name(path): path for path, leaf in leaf_spaces(space) if leaf.shape}
    if "observation" in paths:  # An env's only array gets this key once an action mask joins it.
        paths.setdefault("", paths["observation"])
    found = {}
    for each in filter(None, settings):
        if each.array not in paths:
            raise InputError(f"{key}: the observation has no array {each.array!r}. {suggest(each.array, paths)}")
        found[paths[each.array]] = each
    return found


class Planes(nn.Module):
    """Maps numbers [B, ...] to flags [B, planes × cells], plane by plane."""

    values: Tensor

    def __init__(self, space: spaces.Box, config: PlanesConfig) -> None:
        super().__init__()
        self.categories = np.array(list(dict.fromkeys(config.values)), np.float32)
        lowest, highest = float(space.low.min()), float(space.high.max())
        is_narrow = not is_control(space) and highest - lowest < MOST_PLANES
        self.has_others = not (is_narrow and np.isin(np.arange(lowest, highest + 1), self.categories).all())
        self.count = len(self.categories) + self.has_others
        self.cells = math.prod(space.shape)
        self.size = self.count * self.cells
        self.register_buffer("values", torch.tensor(self.categories), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        x = x.reshape(-1, 1, self.cells).float()
        planes = (x == self.values[:, None]).float()
        if self.has_others:
            others = (1 - planes.sum(1, keepdim=True)) * (1 - 2 * (x < 0).float()) * (2 + x.abs()).log()
            planes = torch.cat([planes, others], 1)
        return planes.flatten(1)

    def numpy(self, x: Array) -> Array:
        x = np.asarray(x, np.float32).reshape(-1, 1, self.cells)
        planes = np.empty((len(x), self.count, self.cells), np.float32)
        is_value = x == self.categories[:, None]
        planes[:, : len(self.categories)] = is_value
        if self.has_others:
            planes[:, -1] = 0
            if np.count_nonzero(is_value) < x.size:
                planes[:, -1] = ~is_value.any(1) * np.where(x[:, 0] < 0, -1, 1) * np.log(2 + np.abs(x[:, 0]))
        return planes.reshape(len(x), self.size)
