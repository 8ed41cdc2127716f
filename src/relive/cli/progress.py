"""A progress bar on a terminal, and plain lines anywhere else."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from relive.train import Report

_SECONDS_BETWEEN_LINES = 5.0


class _Status:
    def __init__(self, start: int, total: int) -> None:
        self._total, self._marks = total, [(time.monotonic(), start)]

    def describe(self, report: Report) -> str:
        # Over the last few reports, since steps before learning starts are far quicker than the rest.
        self._marks = [*self._marks[-9:], (time.monotonic(), report.env_steps)]
        (then, before), (now, steps) = self._marks[0], self._marks[-1]
        rate = (steps - before) / max(now - then, 1e-9)
        parts = [f"{steps:,}/{self._total:,}"]
        if not math.isnan(report.mean_return):
            parts.append(f"return {report.mean_return:.1f}")
        parts += [f"{key} {report.metrics[key]:.4g}" for key in ("holdout_loss",) if key in report.metrics]
        eta = timedelta(seconds=round(max(self._total - steps, 0) / rate))
        return "  ".join([*parts, f"{rate:,.0f} steps/s", f"ETA {eta}"])


def _evaluation(report: Report) -> str | None:
    found = {key.removeprefix("eval/"): value for key, value in report.metrics.items() if key.startswith("eval/")}
    if not found:
        return None
    line = f"eval at {report.env_steps:,}: return {found.pop('mean_return'):.1f} ± {found.pop('std_return'):.1f}"
    return line + "".join(
        f", {key} {value:.3g}" for key, value in found.items() if key not in ("episodes", "mean_length")
    )


@contextmanager
def progress_display(start: int, total: int) -> Iterator[Callable[[Report], None]]:
    status = _Status(start, total)
    if not sys.stdout.isatty():
        yield _plain_lines(status, total)
        return
    from rich.progress import BarColumn, Progress, TextColumn

    with Progress(BarColumn(20), TextColumn("{task.description}", markup=False), auto_refresh=False) as bar:
        task = bar.add_task("starting; the first run also compiles its kernels", total=total, completed=start)
        bar.refresh()

        def show(report: Report) -> None:
            if line := _evaluation(report):
                bar.console.print(line, markup=False, highlight=False)
            bar.update(task, completed=report.env_steps, description=status.describe(report), refresh=True)

        yield show


def _plain_lines(status: _Status, total: int) -> Callable[[Report], None]:
    printed_at = -math.inf

    def show(report: Report) -> None:
        nonlocal printed_at
        line, evaluation = status.describe(report), _evaluation(report)
        if evaluation or report.env_steps >= total or time.monotonic() - printed_at >= _SECONDS_BETWEEN_LINES:
            print(f"{line}  |  {evaluation}" if evaluation else line, flush=True)
            printed_at = time.monotonic()

    return show
