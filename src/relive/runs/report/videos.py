"""The report's section of videos. Playing an env is the job of a higher layer, which hands in a `Recorder`."""

from collections.abc import Callable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from relive.runs.report.comparisons import ranked_by_task
from relive.runs.report.document import captioned, element, grid, image
from relive.runs.report.groups import Groups
from relive.runs.report.scores import headline_score


class Video(NamedTuple):
    webp: bytes
    """An animated WebP image. Empty if there is no video."""
    note: str
    """What it shows, or why there is none."""


Recorder = Callable[[Path], Video]
"""Takes a run folder."""


def video_section(groups: Groups, record: Recorder | None, count: int) -> Iterator[str]:
    """Show the best seed of each of the `count` best groups. Each task gets a video before any gets a second."""
    yield element("h2", "The policy at play")
    if record is None or not count:
        yield element("p", "This report was written without videos. The command relive report records them.")
        return
    labels = [label for rank in zip_longest(*ranked_by_task(groups)) for label in rank if label is not None]
    figures = []
    for label in labels[:count]:
        group = groups[label]
        run = max(group, key=lambda run: headline_score([run]).value)
        video = record(run.folder.path)
        which = f"{run.name}, the best of {len(group)} seeds" if len(group) > 1 else run.name
        if video.webp:
            figures.append(
                captioned(label, image(video.webp, f"Video of {run.name}", "webp"), f"{which}: {video.note}")
            )
        else:
            figures.append(captioned(label, "", f"There is no video of {run.name}. {video.note}"))
    yield grid(figures)
    if len(labels) > count:
        yield element("p", f"Only the best {count} of the {len(labels)} groups were recorded. --videos sets how many.")
