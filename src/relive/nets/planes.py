"""Whole numbers as categories: one plane of flags for each value."""

import math
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import torch
from gymnasium import Space, spaces
from pydantic import model_validator
from torch import Tensor, nn

from relive.core.errors import InputError, suggest
from relive.core.nested import Array
from relive.core.settings import Section
from relive.spaces.leaves import Path, leaf_spaces

MOST_PLANES = 256


class PlanesConfig(Section):
    """An array of whole numbers that stand for kinds of things, such as the cells of a board."""

    array: str = ""
    """Its key in a dict observation, with dots between nested keys. Empty if it is the whole observation."""
    low: int = 0
    """The lowest value that gets a plane."""
    high: int
    """The highest value that gets a plane. If the space allows others, one more plane says how far out they lie."""

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if not 0 < self.high - self.low < MOST_PLANES:
            raise ValueError(f"expected `high` above `low`, and at most {MOST_PLANES} values")
        return self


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
    """Maps whole numbers [B, ...] to flags [B, planes × cells], plane by plane."""

    values: Tensor

    def __init__(self, space: spaces.Box, config: PlanesConfig) -> None:
        super().__init__()
        self._low, self._high = config.low, config.high
        self.categories = np.arange(config.low, config.high + 1, dtype=np.float32)
        self.has_overflow = bool(space.low.min() < config.low or space.high.max() > config.high)
        self.count = len(self.categories) + self.has_overflow
        self.cells = math.prod(space.shape)
        self.size = self.count * self.cells
        self.register_buffer("values", torch.tensor(self.categories), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        x = x.reshape(-1, 1, self.cells).float()
        planes = (x == self.values[:, None]).float()
        if self.has_overflow:
            excess = x - x.clamp(self._low, self._high)
            planes = torch.cat([planes, excess.sign() * (1 + excess.abs()).log()], 1)
        return planes.flatten(1)

    def numpy(self, x: Array) -> Array:
        x = np.asarray(x, np.float32).reshape(-1, 1, self.cells)
        planes = np.empty((len(x), self.count, self.cells), np.float32)
        np.equal(x, self.categories[:, None], out=planes[:, : len(self.categories)], casting="unsafe")
        if self.has_overflow:
            excess = x[:, 0] - x[:, 0].clip(self._low, self._high)
            planes[:, -1] = np.sign(excess) * np.log1p(np.abs(excess)) if excess.any() else 0
        return planes.reshape(len(x), self.size)
