"""Records a short, small video of a run's best policy. A report runs this as a process of its own."""

import io
import math
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from relive.core.errors import InputError
from relive.core.seeding import derive_seed
from relive.envs.godot.settings import is_godot
from relive.runs.folder import RunFolder
from relive.runs.playing import config_to_play
from relive.runs.policies import read_policy, stored_sections
from relive.runs.report.videos import Video
from relive.train.assembly import limited_threads
from relive.train.evaluation.episodes import FRESH
from relive.train.evaluation.stage import acts_by_sampling, free_rank, open_stage
from relive.train.evaluation.video import as_rgb
from relive.train.sources.envs import FACTORY

_LONGEST_SIDE = 400
_MOST_FPS = 25
_SECONDS_OF_VIDEO = 20
_SECONDS_OF_WORK = 10
_MOST_BYTES = 2_000_000
_LAST_FRAME_MS = 1_000
"""A pause shows where the loop starts again."""


class ClipIsFull(Exception):
    """Ends the episode that is being recorded."""


class Clip:
    """Keeps the frames of an episode that runs at `fps` steps a second, until the video or the work is too long."""

    def __init__(self, fps: float) -> None:
        self._fps = fps = max(fps, 1)
        self._steps_a_frame = math.ceil(fps / _MOST_FPS)
        self._frames: list[Image.Image] = []
        self._deadline = math.inf
        self.steps = 0

    def add(self, frame: Any) -> None:
        if self.steps >= _SECONDS_OF_VIDEO * self._fps or time.monotonic() > self._deadline:
            raise ClipIsFull
        if self.steps % self._steps_a_frame == 0:
            picture = Image.fromarray(as_rgb(np.asarray(frame)))
            picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
            self._frames.append(picture.resize(self._frames[0].size) if self._frames else picture)
        self.steps += 1
        if self.steps == 2:  # The first step may have compiled the env.
            self._deadline = time.monotonic() + _SECONDS_OF_WORK

    def encode(self) -> bytes:
        """Return an animated WebP image. If it is too large, frames are dropped from the end, and `steps` falls."""
        first, *rest = self._frames
        durations = [round(1000 * self._steps_a_frame / self._fps)] * len(rest) + [_LAST_FRAME_MS]
        file = io.BytesIO()
        first.save(file, "WEBP", save_all=True, append_images=rest, duration=durations, quality=75, method=0)
        content = file.getvalue()
        if len(content) <= _MOST_BYTES or not rest:
            return content
        del self._frames[max(1, int(0.9 * len(self._frames) * _MOST_BYTES / len(content))) :]
        self.steps = len(self._frames) * self._steps_a_frame
        return self.encode()


def record_clip(run: Path, *, trust: bool) -> Video:
    """Play the episode that `relive watch` starts with. Raise `InputError` if the env cannot be opened or drawn."""
    stored = read_policy(run)
    env_id = stored_sections(stored).get("env", {}).get("id")
    if env_id in (None, FACTORY):
        raise InputError("Its config names no env to play in.")
    if is_godot(env_id):
        raise InputError("A Godot game draws only in its own window, where the command relive watch shows the policy.")
    with config_to_play(stored, {}, trust=trust) as config, limited_threads(1):
        rank = free_rank(config, is_training=RunFolder(run).is_in_use())
        with closing(open_stage(stored, config, rank, trust=trust, needs_picture=True)) as stage:
            is_sampled = acts_by_sampling(run, stored, config, stage)
            clip = Clip(stage.fps)
            try:
                result = stage.play(0, derive_seed(0, FRESH), not is_sampled, clip.add)
            except ClipIsFull:
                result = ""
    played = clip.steps
    webp = clip.encode()
    is_whole = result and clip.steps == played
    shown = f"one episode, {result}" if is_whole else f"the first {clip.steps:,} steps of an episode"
    way = "sampled" if is_sampled else "greedy"
    note = f"{shown}. It is played by the {way} policy of step {stored['env_steps']:,}"
    note += ", on every side." if config.league else "."
    if stage.shows_observations:
        note += " The env does not render, so these are the pictures that the policy sees."
    return Video(webp, note)


def main(run: str, video_file: str, note_file: str, *flags: str) -> None:
    try:
        video = record_clip(Path(run), trust="--trust" in flags)
    except InputError as error:
        video = Video(b"", str(error))
    Path(video_file).write_bytes(video.webp)
    Path(note_file).write_text(video.note, "utf-8", "replace")


if __name__ == "__main__":
    main(*sys.argv[1:])
