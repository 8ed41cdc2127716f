"""Observation normalisation. It is part of the policy, so replay holds raw values."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.envs.step_info import ACTION_MASK
from relive.nets.spaces import assemble, leaf_at, leaf_spaces

CLIP = 10.0
_ROWS_OF_A_FILE = 10_000
"""What fixed statistics count for, should a later run inherit them as running ones."""
_LEAST_VARIANCE = 1e-8


class Moments(nn.Module):
    """The mean and spread of one array. Sums are kept in float64 on the CPU, whatever the device."""

    shift: Tensor
    scale: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.count, self.mean, self.variance = 0, np.zeros(shape), np.ones(shape)
        self.register_buffer("shift", torch.zeros(shape), persistent=False)
        self.register_buffer("scale", torch.ones(shape), persistent=False)
        self.set(0, self.mean, self.variance)

    def set(self, count: int, mean: Array, variance: Array) -> None:
        self.count, self.mean, self.variance = count, mean, variance
        self._shift = np.asarray(mean, np.float32)
        self._scale = np.asarray((variance + _LEAST_VARIANCE) ** -0.5, np.float32)
        self._tensors_lag = True

    def observe(self, batch: Array) -> None:
        """Merge in rows [N, ...], by the update of Chan, Golub and LeVeque."""
        batch = np.asarray(batch, np.float64)
        count = self.count + len(batch)
        share, mean = len(batch) / count, batch.sum(0) / len(batch)
        step, spread = mean - self.mean, np.square(batch - mean).sum(0) / count
        self.set(count, self.mean + share * step, (1 - share) * (self.variance + share * step * step) + spread)

    def forward(self, x: Tensor) -> Tensor:
        if self._tensors_lag:
            self.shift, self.scale = (torch.tensor(part, device=x.device) for part in (self._shift, self._scale))
            self._tensors_lag = False
        return ((x - self.shift) * self.scale).clamp(-CLIP, CLIP)

    def numpy(self, x: Array) -> Array:
        return np.minimum(np.maximum((np.asarray(x, np.float32) - self._shift) * self._scale, -CLIP), CLIP)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(np.stack([np.full(np.shape(self.mean), self.count), self.mean, self.variance]))

    def set_extra_state(self, state: Tensor) -> None:
        count, mean, variance = state.cpu().numpy().copy()
        self.set(int(count.flat[0]), mean, variance)


class Normalizer(nn.Module):
    """Standardises every float `Box` of an observation, and leaves the other arrays alone."""

    def __init__(self, space: Space[Any]) -> None:
        super().__init__()
        self._space = space
        self._leaves: list[tuple[Any, Moments | None]] = [
            (path, Moments(leaf.shape or ()) if _is_float(leaf) and path[:1] != (ACTION_MASK,) else None)
            for path, leaf in leaf_spaces(space)
        ]
        self.parts = nn.ModuleList(moments for _, moments in self._leaves if moments is not None)

    def observe(self, obs: Nested) -> None:
        for path, moments in self._leaves:
            if moments is not None and len(leaf_at(obs, path)):
                moments.observe(leaf_at(obs, path))

    def forward(self, obs: Nested) -> Nested:
        return self._apply_each(obs, Moments.__call__)

    def numpy(self, obs: Nested) -> Nested:
        return self._apply_each(obs, Moments.numpy)

    def read(self, file: str) -> None:
        """Fix the statistics from .json or .npz with `mean` and `std`, or `key.mean` and `key.std` in a dict."""
        try:
            is_json = file.lower().endswith(".json")
            stored = json.loads(Path(file).read_bytes()) if is_json else dict(np.load(file))
            for path, moments in self._leaves:
                if moments is not None:
                    mean, std = (np.array(stored[".".join(map(str, (*path, key)))], float) for key in ("mean", "std"))
                    if not mean.shape == std.shape == np.shape(moments.mean):
                        raise ValueError(f"expected shape {np.shape(moments.mean)}, got {mean.shape} and {std.shape}")
                    if not (np.isfinite([mean, std]).all() and (std >= 0).all()):
                        raise ValueError("expected finite values, and no negative std")
                    moments.set(_ROWS_OF_A_FILE, mean, std**2)
        except (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise InputError(f"agent.normalize_observations: cannot use {file}: {cause}.") from None

    def _apply_each(self, obs: Nested, transform: Any) -> Nested:
        leaves = (
            leaf_at(obs, path) if moments is None else transform(moments, leaf_at(obs, path))
            for path, moments in self._leaves
        )
        return assemble(self._space, leaves)


def _is_float(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)
