"""The live view of a run on a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from relive.cli.hotkeys import HELP, hotkeys
from relive.cli.progress import Pace, describe_evaluation, describe_state
from relive.train import Report, Trainer


@contextmanager
def dashboard(trainer: Trainer) -> Iterator[Callable[[Report], None]]:
    pace, console = Pace(trainer), Console()
    headline = "waiting for games" if trainer.source_info.live_status else "starting"

    def render() -> Group:
        status = trainer.status()
        if not (trainer.source_info.live_status or getattr(trainer.config.agent, "expert", None)):
            status["controls"].pop("expert-ratio", None)
        controls = "  ".join(f"{name} {_shown(value)}" for name, value in status["controls"].items())
        lines = [headline, describe_state(trainer), status["pipeline"], controls]
        bar = ProgressBar(1.0, trainer.budget.share, width=60)
        return Group(bar, Text(), *map(Text, filter(None, lines)), *[Text(HELP, "dim")] * has_keys)

    def say(line: str) -> None:
        console.print(line, markup=False, highlight=False)

    def on_key(name: str, value: str | None) -> None:
        trainer.mailbox.post(name, value, lambda answer: say(answer.get("error") or answer["result"]))

    def show(report: Report) -> None:
        nonlocal headline
        headline = pace.describe(report)
        if line := describe_evaluation(report):
            say(line)

    def show_progress(line: str) -> None:
        nonlocal headline
        headline = line

    trainer.show_progress = show_progress
    with hotkeys(on_key) as has_keys, Live(console=console, get_renderable=render, refresh_per_second=2):
        yield show


def _shown(value: Any) -> str:
    return ("on" if value else "off") if isinstance(value, bool) else f"{value:g}"
