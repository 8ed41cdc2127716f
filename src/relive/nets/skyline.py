"""Reads the image of a game in which things are dropped, as what lies on top in each column."""

import torch
from torch import Tensor, nn

_SOLID = 60
"""A pixel is solid if the sum of its three colours differs from the air's by this much."""
_DEPTHS = (1, 2)
"""The rows below a column's top at which its colour is read."""
_LEVELS = 4
"""Of each of red, green and blue. Kinds of things are told apart sooner from a palette than from shades."""
_FEATURES, _REACH = 16, 4
_HEIGHT_UNITS, _CONTEXT_GAIN = 8.0, 4.0


class Skyline(nn.Module):
    """Maps images, uint8 [B, height, width, 3], and a context [B, size] to rows [B, actions, outputs].

    The actions lie side by side across the image, and its top left pixel is air.
    """

    columns: Tensor
    depths: Tensor
    places: Tensor

    def __init__(self, width: int, actions: int, context: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("columns", torch.linspace(0, width - 1, 2 * actions).round().long(), persistent=False)
        self.register_buffer("depths", torch.tensor(_DEPTHS)[:, None], persistent=False)
        self.register_buffer("places", torch.linspace(-1, 1, 2 * actions)[:, None], persistent=False)
        self.colours = nn.Embedding(len(_DEPTHS) * _LEVELS**3, _FEATURES)
        nn.init.normal_(self.colours.weight, std=0.3)
        self.context = nn.Linear(context, _FEATURES) if context else None
        self.neighbours = nn.Conv1d(_FEATURES + 2, outputs, 2 * _REACH + 2, stride=2, padding=_REACH)

    def forward(self, image: Tensor, context: Tensor | None) -> Tensor:
        heights, colours = self.surface(image)
        features = self.colours(colours).sum(1)
        if self.context is not None:
            # A product, since what a colour is worth depends on what is about to fall on it.
            features = features * (_CONTEXT_GAIN * self.context(context)[:, None])
        # Only differences in height matter to where a thing comes to rest.
        relief = _HEIGHT_UNITS * (heights - heights.mean(1, keepdim=True))
        columns = torch.cat([features, relief, self.places.expand_as(relief)], 2)
        return self.neighbours(columns.transpose(1, 2)).transpose(1, 2) + heights.mean(1, keepdim=True)

    def surface(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return each column's height [B, columns, 1], from 0 to 1, and its colours' numbers [B, 2, columns]."""
        pixels = image.index_select(2, self.columns).float()
        rows, brightness = pixels.shape[1], pixels @ pixels.new_ones(3)
        is_solid = (brightness - brightness[:, :1, :1]).abs() > _SOLID
        # A line of one pixel is a marking, not a thing. The bottom stops whatever falls that far.
        is_top = torch.cat([is_solid[:, :-1] & is_solid[:, 1:], torch.ones_like(is_solid[:, :1])], 1)
        top = is_top.float().argmax(1)
        below = (top[:, None] + self.depths).clamp(max=rows - 1)
        levels = (pixels.gather(1, below[..., None].expand(-1, -1, -1, 3)) * (_LEVELS / 256)).long()
        colours = (levels[..., 0] * _LEVELS + levels[..., 1]) * _LEVELS + levels[..., 2]
        return 1 - top[..., None] / rows, colours + _LEVELS**3 * torch.arange(len(_DEPTHS), device=top.device)[:, None]
