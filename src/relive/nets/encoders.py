"""From observations of any space to feature vectors [B, size]."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from relive.core import nested
from relive.core.arguments import check_arguments
from relive.core.errors import InputError
from relive.core.imports import import_object
from relive.core.nested import Array, Nested
from relive.nets.centring import CentreConfig, Centred
from relive.nets.fused.convolution import LARGE_IMAGE
from relive.nets.fused.modules import Chain, Sequential
from relive.nets.fused.passes import NotFusableError, Shape
from relive.nets.mlp import require_room_for
from relive.nets.planes import Planes, PlanesConfig
from relive.spaces.leaves import (
    Path,
    assemble,
    byte_scale,
    choices_of,
    has_channels_last,
    is_board,
    is_image,
    is_within_0_and_1,
    leaf_at,
    leaf_spaces,
    square_side,
)
from relive.spaces.masks import ACTION_MASK

Filters = Sequence[tuple[int, int, int]]
"""The count, size and stride of each convolution's filters."""
_IMAGE_FILTERS: Filters = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_BOARD_FILTERS: Filters = ((16, 3, 1), (32, 3, 1))


class Flatten(nn.Module):
    def __init__(self, space: Space[Any]) -> None:
        super().__init__()
        self.size = math.prod(space.shape or ())
        self._scale = byte_scale(space)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 2 or x.dtype != torch.float32:
            x = x.reshape(-1, self.size).float()
        return x if self._scale == 1 else x * self._scale

    def numpy(self, x: Array) -> Array:
        x = np.ascontiguousarray(x, np.float32)
        x = x if x.ndim == 2 else x.reshape(-1, self.size)
        return x if self._scale == 1 else x * np.float32(self._scale)


class OneHot(nn.Module):
    offsets: Tensor

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete) -> None:
        super().__init__()
        sizes, lowest = choices_of(space)
        self.size, self._offsets = int(sizes.sum()), np.cumsum(sizes) - sizes - lowest
        self.register_buffer("offsets", torch.tensor(self._offsets), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        # Clamped for the zeros that pad a sequence, which need not lie in the space.
        columns = (x.reshape(-1, len(self._offsets)).long() + self.offsets).clamp(0, self.size - 1)
        return torch.zeros(columns.shape[0], self.size, device=x.device).scatter(1, columns, 1.0)

    def numpy(self, x: Array) -> Array:
        features = np.zeros((len(x), self.size), np.float32)
        np.put_along_axis(features, np.reshape(x, (len(x), -1)).astype(np.int64) + self._offsets, 1, axis=1)
        return features


class Image(nn.Module):
    """Reads an image or a board as float32 [B, channels, height, width], in `planes` if it has them."""

    def __init__(self, space: Space[Any], channels: str, planes: Planes | None = None) -> None:
        super().__init__()
        side = square_side(space)
        self._shape, self._scale = (side, side) if side else space.shape or (), byte_scale(space)
        self._channels_last = has_channels_last(self._shape, channels)
        self.planes = planes
        count, height, width = self._channels_first(torch.zeros(1, *self._shape)).shape[1:]
        self.input_shape = count * (planes.count if planes else 1), height, width

    def forward(self, x: Tensor) -> Tensor:
        x = self._channels_first(x)
        return self.planes(x).view(-1, *self.input_shape) if self.planes else x.float() * self._scale

    def numpy(self, x: Array) -> Array:
        x = self.channels_first(x)
        if self.planes:
            return self.planes.numpy(x).reshape(-1, *self.input_shape)
        if self._scale == 1:
            return np.ascontiguousarray(x, np.float32).reshape(-1, *self.input_shape)
        return np.multiply(x, np.float32(self._scale), dtype=np.float32, order="C").reshape(-1, *self.input_shape)

    def channels_first(self, x: Array) -> Array:
        return np.transpose(x, (0, -1, *range(1, len(self._shape)))) if self._channels_last else x

    def _channels_first(self, x: Tensor) -> Tensor:
        if len(self._shape) == 2:
            return x.reshape(-1, 1, *self._shape)
        return x.movedim(-1, 1).flatten(1, -3) if self._channels_last else x


class CentredBoard(Image):
    def __init__(self, space: Space[Any], channels: str, planes: Planes | None, config: CentreConfig) -> None:
        if not (is_image(space) or is_board(space) or square_side(space)):
            raise InputError(f"agent.centre: {space} is not a board of at least 5 by 5 cells.")
        if planes is None and not is_within_0_and_1(space):
            raise InputError(f"agent.centre needs values from 0 to 1, but the board is {space}. Set agent.planes too.")
        super().__init__(space, channels, planes)
        self.centred = Centred(self.input_shape, config)
        self.size = self.centred.size

    def forward(self, x: Tensor) -> Tensor:
        return self.centred(super().forward(x))

    def numpy(self, x: Array) -> Array:
        return self.centred.numpy(super().numpy(x))


class Convolutions(Image):
    """By default the Atari network of Mnih et al. (2015) for large images, and two small layers for boards.

    `numpy` returns what `layers` take.
    """

    def __init__(
        self,
        space: Space[Any],
        channels: str,
        filters: Filters | None = None,
        features: int | None = None,
        planes: Planes | None = None,
    ) -> None:
        super().__init__(space, channels, planes)
        inputs, height, width = self.input_shape
        is_large = min(height, width) >= LARGE_IMAGE
        layers = list[nn.Module]()
        for count, size, stride in filters or (_IMAGE_FILTERS if is_large else _BOARD_FILTERS):
            # Padding lets a filter see the edge of a board.
            padding = 0 if is_large or stride > 1 else size // 2
            height, width = ((side + 2 * padding - size) // stride + 1 for side in (height, width))
            if min(height, width) < 1:
                raise InputError(f"agent.filters: an image of shape {self._shape} is too small for {filters}.")
            require_room_for(inputs * count * size**2, "agent.filters")
            layers += [nn.Conv2d(inputs, count, size, stride, padding=padding), nn.ReLU()]
            inputs = count
        layers.append(nn.Flatten())
        self.size = inputs * height * width
        features = (512 if is_large else 128) if features is None else features
        if features:
            require_room_for(self.size * features, "agent.features")
            layers += [nn.Linear(self.size, features), nn.ReLU()]
            self.size = features
        self.layers = Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(super().forward(x))


class Encoder(Chain):
    """Encodes each array of the observation by its space, and joins the results. Masks are left out."""

    def __init__(
        self,
        space: Space[Any],
        *,
        convolutions: bool = True,
        channels: str = "auto",
        filters: Filters | None = None,
        features: int | None = None,
        planes: Mapping[Path, PlanesConfig] | None = None,
        centres: Mapping[Path, CentreConfig] | None = None,
    ) -> None:
        super().__init__()
        leaves = {path: leaf for path, leaf in leaf_spaces(space) if path[:1] != (ACTION_MASK,)}
        if not leaves:
            raise InputError("The observation holds nothing to learn from, besides any action mask.")
        self.parts = nn.ModuleList()
        for path, leaf in leaves.items():
            flags = Planes(leaf, planes[path]) if planes and path in planes and isinstance(leaf, spaces.Box) else None
            if centres and path in centres:
                self.parts.append(CentredBoard(leaf, channels, flags, centres[path]))
            elif convolutions and (is_image(leaf) or (flags and is_board(leaf))):
                self.parts.append(Convolutions(leaf, channels, filters, features, flags))
            else:
                self.parts.append(flags or _flat_encoder_of(leaf))
        self._steps: list[tuple[Any, Any]] = list(zip(leaves, self.parts, strict=True))
        self.size: int = sum(part.size for _, part in self._steps)
        self._is_one_image = len(self.parts) == 1 and type(self.parts[0]) is Convolutions
        self.input_shape: Shape = self._steps[0][1].input_shape if self._is_one_image else (self.size,)
        """Of one row of what `numpy` returns."""

    def forward(self, obs: Nested) -> Tensor:
        features = [part(leaf_at(obs, path)) for path, part in zip(self.paths, self.parts, strict=True)]
        return features[0] if len(features) == 1 else torch.cat(features, -1)

    def chain(self) -> list[nn.Module]:
        """Return the layers that take what `numpy` returns to what `forward` does."""
        for part, (_, original) in zip(self.parts, self._steps, strict=True):
            if part is not original:
                raise NotFusableError(f"{type(part).__name__} has no fused layer")
            if type(part) is Convolutions and not self._is_one_image:
                raise NotFusableError("the observation holds an image and other arrays")
        return [self._steps[0][1].layers] if self._is_one_image else []

    @property
    def paths(self) -> list[Any]:
        return [path for path, _ in self._steps]

    def numpy(self, obs: Nested) -> Array:
        """Return what the layers of `chain` take: contiguous float32 [B, *input_shape]."""
        if len(self._steps) == 1:
            path, part = self._steps[0]
            return part.numpy(leaf_at(obs, path) if path else obs)
        return np.concatenate([part.numpy(leaf_at(obs, path)) for path, part in self._steps], axis=1)


class UserEncoder(Chain):
    """The user's module. It gets `Box` arrays as unscaled float32, and choices as int64.

    If the observation is one array and the module an `nn.Sequential` of known layers, it runs fused.
    """

    def __init__(self, space: Space[Any], reference: str, kwargs: Mapping[str, Any]) -> None:
        super().__init__()
        build = import_object(reference)
        check_arguments(f"agent.encoder {reference}", build, space, **kwargs)
        self.module = build(space, **kwargs)
        if not isinstance(self.module, nn.Module):
            raise InputError(f"agent.encoder: expected a torch.nn.Module, got a {type(self.module).__name__}.")
        leaves = [leaf for _, leaf in leaf_spaces(space)]
        is_choice = (isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete) for leaf in leaves)
        self._dtypes = assemble(space, (torch.int64 if choice else torch.float32 for choice in is_choice))
        self._space = space
        self.input_shape: Shape = space.shape or ()
        self.module.eval()
        try:
            with torch.no_grad():
                zeros = assemble(space, (torch.zeros(2, *leaf.shape or ()) for leaf in leaves))
                example = self.module(self._cast(zeros))
        except RuntimeError as error:
            raise InputError(f"agent.encoder: {reference} fails on observations of {space}: {error}") from error
        if not isinstance(example, Tensor) or example.ndim != 2 or len(example) != 2:
            given = tuple(example.shape) if isinstance(example, Tensor) else type(example).__name__
            raise InputError(f"agent.encoder: expected features [2, size] for 2 observations, got {given}.")
        self.size = example.shape[1]

    def forward(self, obs: Nested) -> Tensor:
        obs = self._cast(obs)
        program = self.program_for(self.input_shape) if isinstance(obs, Tensor) else None
        features: Tensor = super().forward(obs) if program else self.module(obs)
        return features

    def chain(self) -> list[nn.Module]:
        """Return the layers that take what `numpy` returns to what `forward` does."""
        if not isinstance(self._dtypes, torch.dtype):
            raise NotFusableError("your encoder reads several arrays")
        if self._dtypes == torch.int64:
            sizes, lowest = choices_of(self._space)
            tables = [len(each.weight) for each in self.module.modules() if isinstance(each, nn.Embedding)]
            if lowest.min() < 0 or (lowest + sizes).max() > min(tables, default=0):
                raise NotFusableError("your encoder has no Embedding with a row for every choice")
        return [self.module]

    def numpy(self, obs: Array) -> Array:
        return np.ascontiguousarray(obs, np.float32)

    def _cast(self, obs: Nested) -> Nested:
        return nested.map_leaves(lambda dtype, leaf: leaf.to(dtype), self._dtypes, obs)


def _flat_encoder_of(space: Space[Any]) -> nn.Module:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return OneHot(space)
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        raise InputError(f"No built-in encoder reads a {type(space).__name__} space. Set agent.encoder.")
    return Flatten(space)
