"""`relive watch`."""

import itertools
import math
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from relive.cli.quoting import quoted
from relive.core.errors import InputError
from relive.core.seeding import derive_seed
from relive.runs.following import Follower
from relive.runs.playing import config_to_play, played_stage
from relive.train.assembly import limited_threads
from relive.train.evaluation.episodes import FRESH
from relive.train.evaluation.stage import Stage, acts_by_sampling, free_rank, open_stage
from relive.train.evaluation.video import as_rgb
from relive.train.evaluation.window import NoScreenError, Window, WindowClosed


def watch_run(
    run: Path,
    checkpoint: str,
    overrides: Mapping[str, Any],
    *,
    episodes: int | None,
    fps: float | None,
    seed: int,
    sample: bool | None,
    opponent: str | None,
    trust: bool,
) -> None:
    """Play until the window is closed or the episodes are done, and print a line for each."""
    if fps is not None and not 0.01 <= fps < math.inf:
        raise InputError(f"--fps: expected a number of at least 0.01, got {fps:g}.")
    with suppress(WindowClosed, KeyboardInterrupt), ExitStack() as stack:
        window = Window()
        waiting = partial(print, f"Waiting for a policy from {run}, which is training.", flush=True)
        follower = stack.enter_context(closing(Follower(run, checkpoint, on_wait=waiting)))
        stored = follower.stored
        config = stack.enter_context(config_to_play(stored, overrides, trust=trust))
        stack.enter_context(limited_threads(1))
        rank = free_rank(config, is_training=follower.is_training)
        stage = stack.enter_context(closing(open_stage(stored, config, rank, opponent, trust=trust)))
        stack.callback(window.close)  # Before the env, whose `close` may shut pygame down.
        viewer = _Viewer(run, follower, stored, stage, window, fps or stage.fps)
        print(f"Watching {run}. Ctrl-C ends it. In the window, Space pauses and Escape ends it.", flush=True)
        if played := played_stage(stored, overrides):
            print(f"It plays {played}.", flush=True)
        for episode in itertools.islice(itertools.count(), episodes):
            is_sampled = acts_by_sampling(run, follower.stored, config, stage) if sample is None else sample
            try:
                print(viewer.play(episode, derive_seed(seed + episode, FRESH), is_sampled), flush=True)
            except NoScreenError as error:
                video = f"relive eval {quoted(run)}{' --trust' * trust} --episodes 1 --video play.gif"
                raise InputError(f"{error} For a video: {video}") from None


class _Viewer:
    """Shows a stage's frames at a steady pace, and gives its policies the newest weights as they come."""

    def __init__(
        self, run: Path, follower: Follower, stored: Mapping[str, Any], stage: Stage, window: Window, fps: float
    ) -> None:
        self._name = run.resolve().name
        self._follower = follower
        self._stored = stored
        self._stage = stage
        self._window = window
        self._seconds_per_frame = 1 / fps
        self._frame_due = 0.0
        self._last_result = ""

    def play(self, episode: int, seed: int, is_sampled: bool) -> str:
        """Return a line with the result, and the training steps of the policies that had a part in it."""
        self._take_newest()
        first = self._stored["env_steps"]
        result = self._stage.play(episode, seed, not is_sampled, self._show)
        last = self._stored["env_steps"]
        self._last_result = f", last episode: {result}"
        age = f"policy of step {first:,}" if first == last else f"policies of steps {first:,} to {last:,}"
        return f"episode {episode + 1}: {result} ({'sampled' if is_sampled else 'greedy'} {age})"

    def _show(self, frame: Any) -> None:
        self._take_newest()  # Even within an episode, since a poor policy may never end one.
        now = time.monotonic()
        # The time of the step itself counts, but a pause or a slow start is not made up for.
        self._frame_due = max(self._frame_due, now - self._seconds_per_frame / 2) + self._seconds_per_frame
        if isinstance(frame, str):
            print(frame, end="\n\n", flush=True)
        if frame is None or isinstance(frame, str):
            time.sleep(max(0, self._frame_due - time.monotonic()))
            return
        title = f"{self._name}, step {self._stored['env_steps']:,}{self._last_result}"
        self._window.show(as_rgb(np.asarray(frame)), title, self._frame_due)

    def _take_newest(self) -> None:
        if (stored := self._follower.stored) is not self._stored:
            for policy, newer in zip(self._stage.policies, self._stage.build_policies(stored), strict=True):
                policy.load_state_dict(newer.state_dict())
            self._stored = stored
