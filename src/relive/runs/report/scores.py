"""The one score that stands for a group of seeds, in a report and after `relive train --seeds`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from relive.core.nested import Array
from relive.runs.report.runs import Run
from relive.runs.report.statistics import interquartile_mean, interval

_EVALUATION, _TRAINING = "eval/mean_return", "mean_return"
_NAMES = {_EVALUATION: "evaluation return", _TRAINING: "training return"}


class Score(NamedTuple):
    values: Array
    """One return for each seed that has one, [seeds]."""
    meaning: str
    is_of_stage: bool = False
    """Whether a curriculum had changed the env, so that the returns are not those of the config's own."""

    @property
    def value(self) -> float:
        """The interquartile mean, or minus infinity if no seed has a return."""
        return float(interquartile_mean(self.values)) if len(self.values) else -math.inf

    def __str__(self) -> str:
        if not len(self.values):
            return ""
        mean = as_score(self.value)
        return mean if len(self.values) == 1 else "{} ({} to {})".format(mean, *map(as_score, interval(self.values)))


def as_score(value: float) -> str:
    """Return a score with two decimals, or with three digits if it is too small for that."""
    return f"{value:.3g}" if 0 < abs(value) < 0.1 else f"{value:,.2f}"


def headline_score(group: Sequence[Run]) -> Score:
    """Return the best evidence that the seeds have: fresh episodes, else evaluation in training, else training."""
    if _has_fresh_scores(group):
        return _fresh(group)
    for key in _NAMES:
        if (step := _last_shared_step(group, key)) is not None:
            return _at_step(group, key, step)
    return Score(np.zeros(0), "no episode has ended")


def comparable_scores(first: Sequence[Run], second: Sequence[Run]) -> tuple[Score, Score] | None:
    """Return the best kind of score that two groups both have, or None if they share none.

    With the same budget of steps they are scored at the same step, since one may be unfinished.
    A budget in time, or a larger one, is a part of what is compared.
    """
    if _has_fresh_scores(first) and _has_fresh_scores(second):
        return _fresh(first), _fresh(second)
    configs = [first[0].settings, second[0].settings]
    is_timed = any("train.max_seconds" in config for config in configs)
    has_same_steps = not is_timed and len({str(config.get("train.total_timesteps")) for config in configs}) == 1
    # In self-play, the training return is against each run's own opponents.
    is_self_play = any("league.pool_size" in config and not config.get("league.cooperative") for config in configs)
    for key in [_EVALUATION] if is_self_play else _NAMES:
        ours, theirs = _last_shared_step(first, key), _last_shared_step(second, key)
        if ours is not None and theirs is not None:
            if has_same_steps:
                ours = theirs = min(ours, theirs)
            return _at_step(first, key, ours), _at_step(second, key, theirs)
    return None


def _has_fresh_scores(group: Sequence[Run]) -> bool:
    return all(run.fresh_score for run in group) and len({run.fresh_score["episodes"] for run in group}) == 1


def _fresh(group: Sequence[Run]) -> Score:
    scores = [run.fresh_score for run in group]
    meaning = f"mean return of the best policy over {scores[0]['episodes']:.0f} fresh episodes"
    is_cut = any(score.get("cut_episodes") for score in scores)
    return Score(np.array([score["mean_return"] for score in scores]), meaning + _cut_note(is_cut))


def _returns(group: Sequence[Run], key: str) -> list[Array]:
    """Return the steps and returns, [2, points], of each seed that has any."""
    curves = []
    for run in group:
        curve = run.curve("env_steps", key)
        if key == _EVALUATION:  # One that ran out of time has only the starts of its episodes.
            is_whole = ~np.isin(curve[0], run.curve("env_steps", "eval/out_of_time")[0])
            curve = curve[:, is_whole] if is_whole.any() else curve
        if curve.size:
            curves.append(curve)
    return curves


def _last_shared_step(group: Sequence[Run], key: str) -> float | None:
    return min((steps[-1] for steps, _ in _returns(group, key)), default=None)


def _at_step(group: Sequence[Run], key: str, step: float) -> Score:
    """Between two rows the return is interpolated."""
    values = np.array([np.interp(step, steps, returns) for steps, returns in _returns(group, key) if steps[0] <= step])
    meaning = f"{_NAMES[key]} at {step:,.0f} steps"
    if len(values) < len(group):
        meaning += f", of {len(values)} of the {len(group)} seeds"
    if is_of_stage := any(_is_in_stage(run, step) for run in group):
        meaning += ", in a stage of the curriculum"
    is_cut = any(step in run.curve("env_steps", "eval/cut_episodes")[0] for run in group)
    return Score(values, meaning + _cut_note(is_cut), is_of_stage)


def _is_in_stage(run: Run, step: float) -> bool:
    """After the stages that a config lists, the env is its own again. Those that Python code sets are unknown."""
    steps, stages = run.curve("env_steps", "curriculum/stage")
    listed = run.settings.get("curriculum")
    reached = stages[steps <= step]
    return bool(len(reached) and (not listed or reached[-1] <= len(listed)))


def _cut_note(is_cut: bool) -> str:
    return ", with episodes that were cut before their end" if is_cut else ""
