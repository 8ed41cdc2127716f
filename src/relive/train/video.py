"""Collects rendered frames into a GIF or an MP4."""

import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from relive.core.errors import InputError
from relive.core.files import atomic_write
from relive.core.nested import Array

MAX_BYTES = 2**30
"""Frames wait in memory, so a video ends once they take this much."""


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
        self._frames.append(np.array(rendered[0], np.uint8))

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
