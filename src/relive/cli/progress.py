"""How far a run has come, in words. A terminal gets the dashboard, and anything else plain lines."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial

from rich.console import Console

from relive.cli.scoreboard import Scoreboard, rounded
from relive.core.jit import running_time
from relive.train import Report, Trainer

_SECONDS_BETWEEN_LINES = 5.0
_SECONDS_IN_A_YEAR = 365 * 24 * 3600
_BY_SIDE = ("/win_rate", "/loss_rate")


class Pace:
    def __init__(self, trainer: Trainer) -> None:
        self._total, self._marks = trainer.config.total_steps, [(running_time(), trainer.env_steps)]
        self._budget = trainer.budget
        self._unit = "frames" if trainer.source_info.live_status else "updates" if trainer.config.offline else "steps"

    def describe(self, report: Report, scores: Iterable[str] = ()) -> str:
        """Return the steps so far, then the `scores`, then the speed and the time that is left."""
        # Over the last few reports, since steps before learning starts are far quicker than the rest.
        self._marks = [*self._marks[-9:], (running_time(), report.env_steps)]
        (then, before), (now, steps) = self._marks[0], self._marks[-1]
        rate = (steps - before) / max(now - then, 1e-9)
        budget = self._budget
        parts = [f"{steps:,}/{self._total:,}" if budget.has_step_limit else f"{steps:,} {self._unit}"]
        if budget.is_timed:
            parts.insert(0, f"{on_a_clock(budget.spent)}/{on_a_clock(budget.seconds)}")
        seconds_left = max(self._total - steps, 0) / rate if rate else 0
        if budget.is_timed:
            on_the_clock = 0 if budget.has_run_out else max(budget.seconds - budget.spent, 0)
            seconds_left = min(seconds_left, on_the_clock) if budget.has_step_limit else on_the_clock
        eta = timedelta(seconds=round(seconds_left)) if seconds_left < _SECONDS_IN_A_YEAR else "over a year"
        return "  ".join([*parts, *scores, f"{rate:,.0f} {self._unit}/s", f"ETA {eta}"])


def describe_state(trainer: Trainer, loss: float | None) -> str:
    status, buffer = trainer.status(), trainer.agent.buffer
    parts = [f"clients {status['clients']}"] if "clients" in status else []
    if loss is not None:
        parts.append(f"loss {loss:.3g}")
    if "replay/size" in status["metrics"]:
        size, capacity = status["metrics"]["replay/size"], getattr(buffer, "capacity", None)
        parts.append(f"buffer {size:,}" + (f" ({size / capacity:.0%})" if capacity else ""))
    if status.get("last_refusal"):
        parts.append(f"last refusal: {status['last_refusal']}")
    return "  ".join(parts)


def describe_evaluation(report: Report) -> str | None:
    found = {key.removeprefix("eval/"): value for key, value in report.metrics.items() if key.startswith("eval/")}
    if not found:
        return None
    parts = [f"return {rounded(found.pop('mean_return'))} ± {rounded(found.pop('std_return'))}"]
    if found.pop("sampled", False):
        parts.append("with sampled actions")
    if cut := found.pop("cut_episodes", 0):
        parts.append(f"{cut} of {found['episodes']} episodes cut before their end")
    if found.pop("out_of_time", False):
        parts.append("out of time")
    others = (key for key in found if key not in ("episodes", "mean_length") and not key.endswith(_BY_SIDE))
    return f"eval at {report.env_steps:,}: " + ", ".join([*parts, *(f"{key} {found[key]:.3g}" for key in others)])


def how_to_extend(trainer: Trainer) -> str:
    budget = trainer.budget
    key = "offline.updates" if trainer.config.offline else "train.total_timesteps"
    if trainer.agent.has_converged:
        return "The held-out episodes stopped gaining. To go on all the same, raise agent.patience, or set it to 0."
    in_minutes = f"--minutes M, which counts the {budget.spent_before / 60:.3g} that it has had"
    if not budget.has_run_out:
        return f"Extend it with --set {key}=N. Or give it a budget in time with {in_minutes}."
    return f"Extend it with {in_minutes}. Or go on by steps with --set train.max_seconds=null --set {key}=N."


@contextmanager
def progress_display(trainer: Trainer) -> Iterator[Callable[[Report], None]]:
    """Yield the function that shows each report. The curve and the best score stay on view afterwards."""
    scoreboard = Scoreboard(trainer)
    console = Console()
    if sys.stdout.isatty() and console.is_interactive:
        from relive.cli.dashboard import dashboard

        with dashboard(trainer, scoreboard, console) as show:
            yield show
    else:
        steps_before = trainer.env_steps
        yield _line_printer(trainer, scoreboard)
        if trainer.env_steps > steps_before:
            for line in scoreboard.chart(console.width, ascii_only=console.options.ascii_only):
                print(line)
    if verdict := scoreboard.verdict():
        print(verdict)


def _line_printer(trainer: Trainer, scoreboard: Scoreboard) -> Callable[[Report], None]:
    pace = Pace(trainer)
    printed_at = -math.inf
    trainer.show_progress = partial(print, flush=True)

    def show(report: Report) -> None:
        nonlocal printed_at
        scoreboard.add(report.metrics)
        line = pace.describe(report, scoreboard.scores())
        evaluation = describe_evaluation(report)
        if evaluation or trainer.is_finished or time.monotonic() - printed_at >= _SECONDS_BETWEEN_LINES:
            state = describe_state(trainer, scoreboard.loss) if trainer.source_info.live_status else None
            print("  |  ".join(filter(None, [line, state, evaluation])), flush=True)
            printed_at = time.monotonic()

    return show


def on_a_clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes}:{seconds:02}"
