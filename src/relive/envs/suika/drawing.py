"""The board as pixels, at any size."""

import math

import numpy as np

from relive.core.jit import kernel
from relive.core.nested import Array
from relive.envs.suika.rules import FLOOR, HEIGHT, KIND, LOSS_LINE, RADII, WIDTH, X, Y

_COLOURS = np.array(
    [
        (190, 20, 50),
        (250, 105, 110),
        (140, 80, 220),
        (255, 180, 30),
        (245, 120, 20),
        (225, 45, 35),
        (215, 225, 110),
        (255, 175, 195),
        (245, 220, 20),
        (140, 215, 90),
        (25, 130, 55),
    ],
    np.float64,
)
_AIR, _GROUND, _LINE = (255, 246, 224), (150, 110, 75), (230, 170, 150)


def draw(board: Array, width: int, height: int) -> Array:
    """Return uint8 [height, width, 3]."""
    pixels = np.empty((height, width, 3), np.uint8)
    pixels[0] = _AIR
    pixels[1:] = pixels[0]
    pixels[LOSS_LINE * height // HEIGHT], pixels[FLOOR * height // HEIGHT :] = _LINE, _GROUND
    _draw_fruits(board, pixels)
    return pixels


def draw_scene(board: Array, score: int, upcoming: tuple[int, ...]) -> Array:
    """The board at half size, with the score and the next fruits on its floor."""
    from PIL import Image, ImageDraw, ImageFont

    image = Image.fromarray(draw(board, WIDTH // 2, HEIGHT // 2))
    pen, middle = ImageDraw.Draw(image), (FLOOR + HEIGHT) // 4
    pen.text((8, middle), f"{score:,}", _AIR, ImageFont.load_default(16), "lm")
    for place, kind in enumerate(upcoming):
        x, radius = WIDTH // 2 - 44 + 28 * place, RADII[kind] / 6
        pen.ellipse((x - radius, middle - radius, x + radius, middle + radius), tuple(map(int, _COLOURS[kind])), _AIR)
    return np.array(image)


@kernel
def _draw_fruits(board: Array, pixels: Array) -> None:
    height, width, _ = pixels.shape
    across, down = WIDTH / width, HEIGHT / height
    for fruit in range(len(board)):
        kind, x, y = int(board[fruit, KIND]), board[fruit, X], board[fruit, Y]
        radius = RADII[kind]
        for row in range(max(int((y - radius) / down), 0), min(int((y + radius) / down) + 1, height)):
            for column in range(max(int((x - radius) / across), 0), min(int((x + radius) / across) + 1, width)):
                dx, dy = (column + 0.5) * across - x, (row + 0.5) * down - y
                depth = radius - math.sqrt(dx * dx + dy * dy)
                cover = min(max(depth / across + 0.5, 0.0), 1.0)
                shine = 0.4 * (((dx + 0.4 * radius) / 0.22) ** 2 + ((dy + 0.45 * radius) / 0.16) ** 2 < radius**2)
                for channel in range(3):
                    colour = _COLOURS[kind, channel] * (0.75 if depth < 4 else 1.0)
                    colour += shine * (255 - colour)
                    pixels[row, column, channel] = cover * colour + (1 - cover) * pixels[row, column, channel]
