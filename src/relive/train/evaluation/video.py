"""Collects rendered frames into a GIF or an MP4."""

import math
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from relive.core.errors import InputError
from relive.core.files import atomic_write
from relive.core.nested import Array

MAX_BYTES = 2**30
"""Frames wait in memory, so a video ends once they take this much."""
_SMALLEST_SIDE = 240
"""Smaller frames are enlarged, with sharp pixels, until their longer side has this many."""
_CHANNEL_COUNTS = (1, 3, 4)


class Video:
    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in (".gif", ".mp4") or path.is_dir():
            raise InputError(f"--video: expected a file that ends in .gif or .mp4, got {path}.")
        if path.suffix.lower() == ".mp4" and not shutil.which("ffmpeg"):
            raise InputError("--video: an .mp4 needs ffmpeg on the PATH. Install it, or write a .gif.")
        self._path, self._frames = path, list[Array]()

    @property
    def is_full(self) -> bool:
        return bool(self._frames) and len(self._frames) * self._frames[0].nbytes >= MAX_BYTES

    def add(self, rendered: Any) -> None:
        """Take what a vector env's `render` returned."""
        if rendered is None or rendered[0] is None:
            raise InputError("--video: this env does not render to arrays.")
        self._frames.append(as_rgb(np.asarray(rendered[0])))

    def save(self, fps: float) -> None:
        if self._path.suffix.lower() == ".gif":
            from PIL import Image

            first, *rest = map(Image.fromarray, self._frames)
            with atomic_write(self._path) as file:
                first.save(file, "GIF", save_all=True, append_images=rest, duration=max(20, 1000 / fps), loop=0)
            return
        height, width, _ = self._frames[0].shape
        source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", str(float(fps)), "-i", "-"]
        # Players want even sizes and this pixel format.
        target = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p", f"file:{self._path}"]
        self._path.parent.mkdir(parents=True, exist_ok=True)
        command = ["ffmpeg", "-y", "-loglevel", "error", *source, *target]
        subprocess.run(command, input=b"".join(frame.tobytes() for frame in self._frames), check=True)


def is_picture(space: object) -> bool:
    """Return whether observations are a picture of bytes, or a stack of them."""
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and 2 <= len(space.shape) <= 4


def latest_picture(obs: Array) -> Array:
    """Return [H, W] or [H, W, C] from one observation, which may be a stack [T, H, W] or [T, H, W, C]."""
    is_stack = obs.ndim == 4 or (obs.ndim == 3 and obs.shape[-1] not in _CHANNEL_COUNTS)
    return np.asarray(obs[-1]) if is_stack else obs


def as_rgb(frame: Array) -> Array:
    """Return uint8 [H, W, 3] for a grey, RGB or RGBA frame. Floats and flags within [0, 1] are scaled to 255."""
    if frame.ndim == 2:
        frame = frame[..., None]
    if frame.ndim != 3 or frame.shape[-1] not in _CHANNEL_COUNTS or not frame.size:
        raise InputError(f"render: expected frames of shape (height, width, 3), but the env gives {frame.shape}.")
    if frame.dtype.kind in "fb" and frame.max() <= 1:
        frame = np.rint(frame * 255.0)
    height, width, _ = frame.shape
    rgb = np.broadcast_to(frame[..., :3], (height, width, 3)).clip(0, 255).astype(np.uint8)
    scale = math.ceil(_SMALLEST_SIDE / max(height, width))
    return rgb.repeat(scale, 0).repeat(scale, 1)
