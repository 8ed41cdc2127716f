"""Which trials are trained again on fresh seeds, and which of them wins."""

import math
from dataclasses import dataclass
from statistics import fmean

from relive.experiments.jobs import Done
from relive.experiments.tuning.plan import Plan
from relive.experiments.tuning.study import Study, Trial

_FRESH_SEEDS_FROM = 1_001
_SEEDS = 3
_MOST_SHARE = 0.4
"""Of a study's time. One that is too short for three seeds takes fewer."""
SECONDS_TO_START = 1.0


@dataclass(frozen=True)
class Standing:
    """A finalist's results on the fresh seeds that all finalists have run."""

    trial: Trial
    results: dict[int, Done | None]

    @property
    def finished(self) -> list[Done]:
        return [result for result in self.results.values() if result is not None]

    @property
    def mean(self) -> float:
        return fmean(result.score for result in self.finished) if self.finished else math.nan


def finalists(study: Study) -> list[Trial]:
    """Return the best finished trials, of distinct values.

    The best of many scores owe something to luck, and the given config's does not. So it is a finalist too, unless it
    is in the worse half of the finished trials.
    """
    finished = [trial for trial in study.ranked() if trial.result is not None]
    distinct = list({repr(trial.values): trial for trial in reversed(finished)}.values())
    distinct.sort(key=finished.index)
    best = distinct[: study.plan.settings.finalists]
    given = [trial for trial in distinct[: len(distinct) // 2] if trial.number == 0 and trial not in best]
    return [*best[:-1], *given] if given and len(best) > 1 else best


def fresh_seeds(study: Study, width: int, max_seconds: float) -> list[int]:
    if study.plan.settings.seeds is not None:
        return study.plan.settings.seeds
    count = _SEEDS
    while count > 1 and seconds_of_finals(study, count, width) > _MOST_SHARE * max_seconds:
        count -= 1
    first = study.plan.sections["train"]["seed"] + _FRESH_SEEDS_FROM
    return [(first + index) % 2**63 for index in range(count)]


def seconds_of_finals(study: Study, seeds: int, width: int) -> float:
    results = [trial.result for trial in finalists(study) if trial.result is not None]
    seconds = [_expected_seconds(study.plan, result) + SECONDS_TO_START for result in results]
    return math.ceil(len(seconds) * seeds / width) * fmean(seconds) if seconds else 0.0


def _expected_seconds(plan: Plan, result: Done) -> float:
    """Return how long a trial will take on a fresh seed: longer, if it was the clock that ended it."""
    if plan.trial_seconds is None or plan.final_seconds is None or result.seconds < 0.9 * plan.trial_seconds:
        return result.seconds
    growth = plan.final_seconds / plan.trial_seconds
    if plan.sections["train"]["step_limit"]:
        growth = min(growth, plan.total_steps / max(result.env_steps, 1))
    return result.seconds * max(growth, 1.0)


def standings(study: Study) -> list[Standing]:
    """Return the finalists, best first. One that failed on a seed comes after those that did not.

    Without a seed that all have run, they keep the order of their trials.
    """
    results = {trial.number: study.final_results(trial.number) for trial in finalists(study)}
    seeds = sorted(set.intersection(*map(set, results.values()))) if results else []
    table = [Standing(study.trials[number], {seed: own[seed] for seed in seeds}) for number, own in results.items()]

    def merit(standing: Standing) -> tuple[float, ...]:
        merits = [study.merit(result) for result in standing.finished]
        return len(merits), *(fmean(column) for column in zip(*merits, strict=True))

    return sorted(table, key=merit, reverse=True)
