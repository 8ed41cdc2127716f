"""Observation normalisation. It is part of the policy, so replay holds raw values."""

import json
import zipfile
from collections.abc import Container
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.spaces.leaves import assemble, byte_scale, is_control, is_image, leaf_at, leaf_spaces
from relive.spaces.masks import ACTION_MASK

CLIP = 10.0
UNCHANGED = (0.0, 1.0, np.inf, 1.0)
"""The `transform` that changes nothing."""
_ROWS_OF_A_FILE = 10_000
"""What fixed statistics count for, should a later run inherit them as running ones."""
_LEAST_VARIANCE = 1e-8
_ROWS_TO_DECIDE = 256
_ROWS_OF_A_BACKGROUND = 10_000
_LARGEST_ORDINARY, _SMALLEST_ORDINARY = 10.0, 0.01
"""An array is badly scaled if any entry's root mean square is larger, or every standard deviation is smaller."""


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
        """Merge in rows [N, ...]."""
        batch = np.asarray(batch, np.float64)
        mean = batch.sum(0) / len(batch)
        self.merge(len(batch), mean, np.square(batch - mean).sum(0) / len(batch))

    def merge(self, rows: int, mean: Any, variance: Any) -> None:
        """Merge in the statistics of some rows, by the update of Chan, Golub and LeVeque."""
        share, step = rows / (self.count + rows), mean - self.mean
        merged_variance = (1 - share) * (self.variance + share * step * step) + share * variance
        self.set(self.count + rows, self.mean + share * step, merged_variance)

    def forward(self, x: Tensor) -> Tensor:
        if self._tensors_lag:
            self.shift, self.scale = (torch.tensor(part, device=x.device) for part in (self._shift, self._scale))
            self._tensors_lag = False
        return ((x - self.shift) * self.scale).clamp(-CLIP, CLIP)

    def numpy(self, x: Array) -> Array:
        return np.minimum(np.maximum((np.asarray(x, np.float32) - self._shift) * self._scale, -CLIP), CLIP)

    def transform(self) -> tuple[Any, Any, float, float]:
        """Return what `numpy` does as the shift, scale, limit and gain of clip((x - shift) * scale, ±limit) * gain."""
        return self._shift, self._scale, CLIP, 1.0

    def get_extra_state(self) -> Tensor:
        return torch.tensor(np.stack([np.full(np.shape(self.mean), self.count), self.mean, self.variance]))

    def set_extra_state(self, state: Tensor) -> None:
        count, mean, variance = state.cpu().numpy().copy()
        self.set(int(count.flat[0]), mean, variance)


class Normalizer(nn.Module):
    """Standardises every float `Box` of an observation, and leaves alone the others and those at `categories`.

    With `backgrounds`, images lose their `Background` instead.
    """

    is_active = True
    """Whether it changes any value."""
    is_undecided = False

    def __init__(self, space: Space[Any], categories: Container[Any] = (), *, backgrounds: bool = False) -> None:
        super().__init__()
        self._space = space
        self._leaves: list[tuple[Any, Moments | None]] = []
        for path, leaf in leaf_spaces(space):
            new_moments = Background if backgrounds and is_image(leaf) else self._new_moments
            self._leaves.append((path, None if path[:1] == (ACTION_MASK,) or path in categories else new_moments(leaf)))
        self.parts = nn.ModuleList(moments for _, moments in self._leaves if moments is not None)

    def observe(self, obs: Nested) -> None:
        for path, moments in self._leaves:
            if moments is not None and len(leaf_at(obs, path)):
                moments.observe(leaf_at(obs, path))

    def forward(self, obs: Nested) -> Nested:
        return self._apply_each(obs, lambda moments, x: moments(x))

    def numpy(self, obs: Nested) -> Nested:
        return self._apply_each(obs, lambda moments, x: moments.numpy(x))

    def transform_of(self, path: Any) -> tuple[Any, Any, float, float]:
        """Return `Moments.transform` for the array at a path."""
        moments = dict(self._leaves)[path]
        return UNCHANGED if moments is None else moments.transform()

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

    def _new_moments(self, space: Space[Any]) -> Moments | None:
        return Moments(space.shape or ()) if is_control(space) else None

    def _apply_each(self, obs: Nested, transform: Any) -> Nested:
        leaves = (
            leaf_at(obs, path) if moments is None else transform(moments, leaf_at(obs, path))
            for path, moments in self._leaves
        )
        return assemble(self._space, leaves)


class AutoMoments(Moments):
    """The statistics of one `Box` of any dtype, which apply only if its first values are badly scaled.

    All pixels of an image share one mean and variance. A stored state without statistics means that they do not apply.
    """

    def __init__(self, space: Space[Any]) -> None:
        self._is_image = is_image(space)
        self._encoder_scale = byte_scale(space)
        self.is_off = False
        super().__init__(() if self._is_image else space.shape or ())

    @property
    def is_active(self) -> bool:
        return not self.is_off and self.count >= _ROWS_TO_DECIDE

    def set(self, count: int, mean: Array, variance: Array) -> None:
        super().set(count, mean, variance)
        floor = _LEAST_VARIANCE * (np.max(variance, initial=0) or 1)
        self._scale = np.asarray((variance + floor) ** -0.5, np.float32)

    def observe(self, batch: Array) -> None:
        if self.is_off:
            return
        was_active = self.is_active
        if self._is_image:
            # A few images of a large batch say enough about its pixels.
            pixels = np.asarray(batch[:: len(batch) // 8 + 1], np.float32)
            self.merge(len(batch), pixels.mean(dtype=float), pixels.var(dtype=float))
        else:
            super().observe(batch)
        if self.is_active and not was_active:
            largest = np.sqrt(np.max(self.mean**2 + self.variance, initial=0)) * self._encoder_scale
            widest = np.sqrt(np.max(self.variance, initial=0)) * self._encoder_scale
            self.is_off = largest <= _LARGEST_ORDINARY and (widest >= _SMALLEST_ORDINARY or widest == 0)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.float()) / self._encoder_scale if self.is_active else x

    def numpy(self, x: Array) -> Array:
        if not self.is_active:
            return x
        # A float64 or a wide integer would lose its small differences in float32.
        centred = (x - self.mean).astype(np.float32) if x.dtype.itemsize > 2 else x - self._shift
        return (centred * self._scale).clip(-CLIP, CLIP) / np.float32(self._encoder_scale)

    def transform(self) -> tuple[Any, Any, float, float]:
        return (self.mean, self._scale, CLIP, 1 / self._encoder_scale) if self.is_active else UNCHANGED

    def _save_to_state_dict(self, *arguments: Any, **options: Any) -> None:
        if not self.is_off:
            super()._save_to_state_dict(*arguments, **options)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        self.is_off = not any(key.startswith(prefix) for key in state)
        if not self.is_off:
            super()._load_from_state_dict(state, prefix, *rest)


class Background(Moments):
    """The mean of a run's first images. Taking it away leaves what moves, which may be a ball of one pixel."""

    def __init__(self, space: Space[Any]) -> None:
        self._encoder_scale = byte_scale(space)
        self.is_off = False
        super().__init__(space.shape or ())

    @property
    def is_active(self) -> bool:
        return self.count >= _ROWS_TO_DECIDE

    def set(self, count: int, mean: Array, variance: Array) -> None:
        super().set(count, mean, variance)
        # One scale for all pixels, since most of them have never changed.
        self._scale = np.asarray((np.mean(variance) or self._encoder_scale**-2) ** -0.5, np.float32)

    def observe(self, batch: Array) -> None:
        if self.count < _ROWS_OF_A_BACKGROUND:
            super().observe(batch[:_ROWS_TO_DECIDE])

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.float()) / self._encoder_scale if self.is_active else x

    def numpy(self, x: Array) -> Array:
        if not self.is_active:
            return x
        moving = np.subtract(x, self._shift, dtype=np.float32)
        moving *= self._scale / np.float32(self._encoder_scale)
        return moving.clip(-CLIP / self._encoder_scale, CLIP / self._encoder_scale, out=moving)

    def transform(self) -> tuple[Any, Any, float, float]:
        return (self._shift, self._scale, CLIP, 1 / self._encoder_scale) if self.is_active else UNCHANGED


class AutoNormalizer(Normalizer):
    """Standardises the arrays that turn out very large or very small, and costs the others nothing."""

    def __init__(self, space: Space[Any], categories: Container[Any] = (), *, backgrounds: bool = False) -> None:
        super().__init__(space, categories, backgrounds=backgrounds)
        self._moments: list[Any] = list(self.parts)

    @property
    def is_active(self) -> bool:  # type: ignore[override]
        return any(moments.is_active for moments in self._moments)

    @property
    def is_undecided(self) -> bool:  # type: ignore[override]
        return not all(moments.is_active or moments.is_off for moments in self._moments)

    def observe(self, obs: Nested) -> None:
        for moments in self._moments:
            if not moments.is_off:
                super().observe(obs)
                return

    def numpy(self, obs: Nested) -> Nested:
        for moments in self._moments:
            if not moments.is_off:
                return super().numpy(obs)
        return obs

    def _new_moments(self, space: Space[Any]) -> Moments | None:
        is_flags = (
            isinstance(space, spaces.Box) and not is_control(space) and space.low.min() == 0 and space.high.max() == 1
        )
        return AutoMoments(space) if isinstance(space, spaces.Box) and not is_flags else None
