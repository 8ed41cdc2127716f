"""`relive serve --policy`."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from relive.cli.training import config_from
from relive.remote.server.playing import PolicyServer
from relive.train.interrupts import Interrupts

_SECONDS_BETWEEN_LINES = 5.0


def serve_policy(
    run: Path, preset: str | None, file: Path | None, overrides: dict[str, Any], side: str | None, trust: bool
) -> None:
    """The address comes from the command line, never from the run, which may be someone else's."""
    settings = config_from(preset, file, overrides).server
    assert settings is not None
    playing, interrupts, line_due, counted = PolicyServer(run, settings, side=side, trust=trust), Interrupts(), 0.0, 0

    def goes_on() -> bool:
        nonlocal line_due, counted
        if (episodes := playing.episodes).count > counted and time.monotonic() >= line_due:
            mean = sum(episode.total_reward for episode in episodes.recent) / len(episodes.recent)
            print(f"clients {playing.server.clients}  episodes {episodes.count:,}  return {mean:.1f}", flush=True)
            line_due, counted = time.monotonic() + _SECONDS_BETWEEN_LINES, episodes.count
        return not interrupts.requested

    with interrupts.deferring(), interrupts.listening(), suppress(KeyboardInterrupt):
        print(f"Playing {run}, {playing.listener.describe()}. Stop with Ctrl-C.", flush=True)
        playing.serve(goes_on)
