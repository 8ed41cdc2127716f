"""Brings very large or very small rewards to a size that value learning copes with."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from relive.core.nested import Array

_ORDINARY_SIZES = (0.05, 50.0)


class RewardScaler:
    """Sets a buffer's `reward_scale` once, from the root mean square of the first rewards that are not 0.

    A scale that kept moving would outdate every value learned so far. Rewards of ordinary size keep the scale 1.
    """

    def __init__(self) -> None:
        self.scale: float | None = None
        self._count = 0
        self._squares = 0.0

    def observe(self, reward: Array) -> None:
        self._count += int(np.count_nonzero(reward))
        self._squares += float(np.square(reward, dtype=float).sum())

    def apply_to(self, buffer: Any) -> None:
        if self.scale is None and self._count:
            size = (self._squares / self._count) ** 0.5
            self.scale = 1.0 if _ORDINARY_SIZES[0] <= size <= _ORDINARY_SIZES[1] else 1 / size
        if self.scale not in (None, 1.0) and buffer.reward_scale == 1:
            buffer.reward_scale = self.scale

    def state_dict(self) -> dict[str, Any]:
        return {"scale": self.scale, "count": self._count, "squares": self._squares}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.scale, self._count, self._squares = state["scale"], state["count"], state["squares"]
