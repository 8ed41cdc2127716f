"""The live view of a run on a terminal."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from relive.cli.hotkeys import describe_controls, hotkeys
from relive.cli.progress import Pace, describe_evaluation, describe_state
from relive.cli.scoreboard import Scoreboard
from relive.train import Report, Trainer

_BAR_WIDTH = 72
_GAP = "  "
_STARTING = "starting"


class Dashboard:
    """What the view shows. Rich draws it from a thread of its own."""

    def __init__(self, trainer: Trainer, scoreboard: Scoreboard, console: Console) -> None:
        self._trainer = trainer
        self._scoreboard = scoreboard
        self._console = console
        self._pace = Pace(trainer)
        self._first_pipeline = trainer.pipeline()
        self.headline = "waiting for games" if trainer.source_info.live_status else _STARTING
        self.has_keys = False
        self.is_over = False

    def render(self) -> Group:
        trainer, console = self._trainer, self._console
        width = console.width
        state = describe_state(trainer, self._scoreboard.loss)
        parts = [self._scoreboard.scores(), state.split(_GAP), self.headline.split(_GAP)]
        if (pipeline := trainer.pipeline()) != self._first_pipeline:
            parts.append([pipeline])
        lines = [Text(line) for each in parts for line in _packed(each, width)]
        controls = [] if self.is_over else describe_controls(trainer, with_keys=self.has_keys)
        footer = [Text(line, "dim") for line in _packed(controls, width)]
        chart = self._scoreboard.chart(width, ascii_only=console.options.ascii_only)
        # What is higher than the terminal cannot be drawn over.
        fits = len(chart) + len(lines) + len(footer) + 3 <= console.height
        bar = ProgressBar(1.0, trainer.budget.share, width=min(width, _BAR_WIDTH))
        return Group(*(Text(line, "cyan") for line in chart if fits), *lines, bar, Text(), *footer)

    def show(self, report: Report) -> None:
        self._scoreboard.add(report.metrics)
        self.headline = self._pace.describe(report)
        if line := describe_evaluation(report):
            self._say(line)

    def show_progress(self, line: str) -> None:
        self.headline = line

    def on_key(self, name: str, value: str | None) -> None:
        self._trainer.mailbox.post(name, value, lambda answer: self._say(answer.get("error") or answer["result"]))

    def _say(self, line: str) -> None:
        self._console.print(line, markup=False, highlight=False)


@contextmanager
def dashboard(trainer: Trainer, scoreboard: Scoreboard, console: Console) -> Iterator[Callable[[Report], None]]:
    view = Dashboard(trainer, scoreboard, console)
    trainer.show_progress = view.show_progress
    with hotkeys(view.on_key) as view.has_keys, Live(console=console, get_renderable=view.render, refresh_per_second=2):
        try:
            yield view.show
        finally:
            view.is_over = True
            if view.headline == _STARTING:
                view.headline = ""


def _packed(parts: Iterable[str], width: int) -> list[str]:
    """Join the parts into lines of at most `width`, without breaking a part."""
    lines: list[str] = []
    for part in filter(None, parts):
        if lines and len(lines[-1] + _GAP + part) <= width:
            lines[-1] += _GAP + part
        else:
            lines.append(part)
    return lines
