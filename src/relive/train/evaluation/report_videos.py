"""Reports with videos of the policies."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from relive.core.files import PathLike
from relive.runs.folder import RunFolder
from relive.runs.report.page import write_report_page
from relive.runs.report.videos import Video
from relive.train.evaluation import clip

_SECONDS_FOR_A_VIDEO = 120
"""After these, an env counts as hung. Starting it may include compiling it."""
_LONGEST_ERROR = 500
_NO_WINDOW_OR_SOUND = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}


def write_report_with_videos(
    runs: Sequence[PathLike],
    file: PathLike | None = None,
    *,
    trust: bool = False,
    videos: int = 2,
    show_progress: Callable[[str], object] = lambda line: None,
) -> Path:
    """`write_report`, with a video of each of the best `videos` groups.

    A run's own code is imported only with `trust`. Where there can be no video, the page says why.
    """

    def record(run: Path) -> Video:
        show_progress(f"Recording a video of {run}")
        video = record_video(run, trust=trust)
        if not video.webp:
            show_progress(f"  No video. {video.note}")
        return video

    return write_report_page(runs, file, record, videos)


def record_video(run: Path, *, trust: bool) -> Video:
    """Record in a new process, so that an env which crashes or hangs while it draws costs only its video.

    It also keeps apart two runs whose own modules have the same name.
    """
    folder = RunFolder(run)
    if not folder.best_file.is_file() and not folder.numbered_checkpoints():
        return Video(b"", "The run has not saved a policy.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        video_file, note_file, error_file = (Path(scratch, name) for name in ("video", "note", "errors"))
        # Without -P, a module in the current folder, which may be a stranger's run, could stand in for a library.
        command = [sys.executable, "-P", "-m", clip.__name__, run, video_file, note_file, *["--trust"] * trust]
        try:
            with error_file.open("wb") as errors:
                process = subprocess.run(
                    [str(part) for part in command],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                    env=os.environ | _NO_WINDOW_OR_SOUND,
                    timeout=_SECONDS_FOR_A_VIDEO,
                )
        except subprocess.TimeoutExpired:
            return Video(b"", f"The env did not finish within {_SECONDS_FOR_A_VIDEO} seconds.")
        if note_file.exists():
            return Video(video_file.read_bytes(), note_file.read_text("utf-8"))
        last_line = error_file.read_text("utf-8", "replace").strip().rpartition("\n")[2]
    return Video(b"", f"Recording ended with exit code {process.returncode}. {last_line[:_LONGEST_ERROR]}".strip())
