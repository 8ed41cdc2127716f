"""The one score that stands for a group of seeds, in a report and after `relive train --seeds`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from relive.core.nested import Array
from relive.runs.report.runs import Run
from relive.runs.report.statistics import interquartile_mean, interval


class Score(NamedTuple):
    values: Array
    """One return for each seed that has one, [seeds]."""
    meaning: str

    def __str__(self) -> str:
        if not len(self.values):
            return ""
        mean = f"{interquartile_mean(self.values):,.2f}"
        return mean if len(self.values) == 1 else "{} ({:,.2f} to {:,.2f})".format(mean, *interval(self.values))


def headline_score(group: Sequence[Run]) -> Score:
    """Return the best evidence that the seeds have: fresh episodes, else evaluation in training, else training."""
    fresh = [run.fresh_score for run in group]
    if all(fresh) and len({score["episodes"] for score in fresh}) == 1:
        meaning = f"mean return of the best policy over {fresh[0]['episodes']:.0f} fresh episodes"
        is_cut = any(score.get("cut_episodes") for score in fresh)
        return Score(np.array([score["mean_return"] for score in fresh]), meaning + _cut_note(is_cut))
    evaluation = _at_equal_steps(group, "eval/mean_return", "evaluation return")
    return evaluation if len(evaluation.values) else _at_equal_steps(group, "mean_return", "training return")


def _at_equal_steps(group: Sequence[Run], key: str, name: str) -> Score:
    """Take a metric at the last step that every seed has reached. Between two rows it is interpolated."""
    curves = [curve for run in group if (curve := run.curve("env_steps", key)).size]
    if not curves:
        return Score(np.zeros(0), "no episode has ended")
    step = min(steps[-1] for steps, _ in curves)
    values = np.array([np.interp(step, steps, returns) for steps, returns in curves if steps[0] <= step])
    meaning = f"{name} at {step:,.0f} steps"
    if len(values) < len(group):
        meaning += f", of {len(values)} of the {len(group)} seeds"
    is_cut = any(step in run.curve("env_steps", "eval/cut_episodes")[0] for run in group)
    return Score(values, meaning + _cut_note(is_cut))


def _cut_note(is_cut: bool) -> str:
    return ", with episodes that were cut before their end" if is_cut else ""
