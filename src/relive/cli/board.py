"""Shows several runs at once. A terminal gets a live row for each, and anything else a line every few seconds."""

import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from relive.experiments.jobs import Job, Message, Note, Progress, Status

_SECONDS_BETWEEN_LINES = 10.0
_MOST_ROWS = 20


class Board:
    """`headline` gives the line above the runs. With `repeats_warnings` false, each kind of warning shows once."""

    def __init__(self, headline: Callable[[], str], *, repeats_warnings: bool) -> None:
        self.console = Console(highlight=False, markup=False, soft_wrap=not sys.stdout.isatty())
        self._headline = headline
        self._repeats_warnings = repeats_warnings
        self._running: dict[str, Progress] = {}
        self._busy_with: dict[str, str] = {}
        self._warned: set[str] = set()
        self._line_due = time.monotonic() + _SECONDS_BETWEEN_LINES

    @contextmanager
    def shown(self) -> Iterator[None]:
        if not sys.stdout.isatty():
            yield
            return
        with Live(console=self.console, get_renderable=self._render, refresh_per_second=2, transient=True):
            yield

    def say(self, line: str) -> None:
        self.console.print(line, emoji=False)
        self._line_due = time.monotonic() + _SECONDS_BETWEEN_LINES

    def show(self, job: Job, message: Message) -> None:
        if isinstance(message, Note):
            self._warn(job, message.text)
        elif isinstance(message, Status):
            self._busy_with[job.name] = message.text
            if self._is_line_due:
                self.say(f"{job.name}: {message.text}")
        elif not isinstance(message, Progress):
            self._running.pop(job.name, None)
        else:
            self._running[job.name] = message
            self._busy_with.pop(job.name, None)
            if self._is_line_due:
                runs = (f"{name}: {each.share:.0%}, {_described(each)}" for name, each in self._running.items())
                self.say("  |  ".join(filter(None, [self._headline(), *runs])))

    @property
    def _is_line_due(self) -> bool:
        return not sys.stdout.isatty() and time.monotonic() >= self._line_due

    def _warn(self, job: Job, text: str) -> None:
        kind = "".join(filter(str.isalpha, text))
        if self._repeats_warnings or kind not in self._warned:
            self._warned.add(kind)
            warnings.warn(f"{job.name}: {text}", stacklevel=2)

    def _render(self) -> Group:
        rows = Table.grid(padding=(0, 2))
        for name, progress in list(self._running.items())[:_MOST_ROWS]:
            rows.add_row(
                Text(name),
                ProgressBar(1.0, progress.share, width=20),
                Text(self._busy_with.get(name) or _described(progress)),
            )
        return Group(Text(self._headline()), rows)


def _described(progress: Progress) -> str:
    returns = {"return": progress.mean_return, "score": progress.score}
    known = [f"{name} {value:.4g}" for name, value in returns.items() if not math.isnan(value)]
    return ", ".join([f"{progress.env_steps:,} steps", *known])
