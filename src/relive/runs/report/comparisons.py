"""The report's section on how likely one group is to beat another."""

import json
from collections.abc import Iterator, Sequence
from itertools import combinations

from relive.runs.report.document import element, table
from relive.runs.report.groups import Groups, differing_keys
from relive.runs.report.runs import Run
from relive.runs.report.scores import comparable_scores, headline_score
from relive.runs.report.statistics import probability_of_improvement

_TASK_KEYS = (
    "env.id",
    "env.kwargs",
    "env.wrappers",
    "train.eval_kwargs",
    "train.eval_max_steps",
    "league.cooperative",
    "league.eval_opponent",
    "league.outcome",
    "league.sides",
)
"""The keys that can change what a return means."""
_UNNAMED_ENVS = (None, "<factory>", "godot")
_MOST_FOR_ALL_PAIRS = 8
_HEADER = ("A", "B", "A beats B", "95% interval", "Verdict", "Seeds", "What is compared")


def ranked_by_task(groups: Groups) -> list[list[str]]:
    """Return the labels of each set of groups that play the same task, from the highest score to the lowest."""
    tasks: dict[str, list[str]] = {}
    for label in sorted(groups, key=lambda label: -headline_score(groups[label]).value):
        tasks.setdefault(json.dumps(_task(groups[label][0]), sort_keys=True, default=str), []).append(label)
    return list(tasks.values())


def comparison_section(groups: Groups) -> Iterator[str]:
    if len(groups) < 2:
        return
    yield element("h2", "Which is better")
    with_seeds = {label: group for label, group in groups.items() if len(group) > 1}
    tasks = ranked_by_task(with_seeds)
    pairs = [pair for labels in tasks for pair in _pairs(labels)]
    if pairs:
        yield table(_HEADER, ([first, second, *_compared(groups[first], groups[second])] for first, second in pairs))
        yield element(
            "p",
            "This is the probability of improvement: that a run of A scores above a run of B, with a tie as half. "
            "It does not say by how much. While the interval includes 50%, the difference may be luck.",
        )
    if any(len(labels) > _MOST_FOR_ALL_PAIRS for labels in tasks):
        yield element("p", "Among so many groups, only the highest is compared, and luck has helped it to that place.")
    if any(groups[first][0].settings.get("env.id") in _UNNAMED_ENVS for first, _ in pairs):
        yield element("p", "Some configs do not name their game. Their comparison holds only if it was the same one.")
    if alone := len(groups) - len(with_seeds):
        yield element(
            "p",
            f"No probability is given for a group of one seed ({alone} of the {len(groups)} here), since one run "
            "cannot tell better settings from luck. Train with --seeds 0 1 2 3 4 to compare them.",
        )
    if keys := _task_differences([group[0] for group in groups.values()]):
        yield element(
            "p", f"Groups that differ in {', '.join(keys)} are not compared: their returns may not mean the same."
        )


def _task_differences(runs: Sequence[Run]) -> list[str]:
    """Return env.id if it differs, and the keys in which the tasks of one env differ."""
    by_env: dict[str, list[dict[str, object]]] = {}
    for run in runs:
        by_env.setdefault(str(run.settings.get("env.id")), []).append(_task(run))
    keys = sorted({key for tasks in by_env.values() for key in differing_keys(tasks)})
    return ["env.id", *keys] if len(by_env) > 1 else keys


def _task(run: Run) -> dict[str, object]:
    sections = tuple(f"{key}." for key in _TASK_KEYS)
    return {key: value for key, value in run.settings.items() if f"{key}.".startswith(sections)}


def _pairs(labels: list[str]) -> list[tuple[str, str]]:
    if len(labels) > _MOST_FOR_ALL_PAIRS:
        return [(labels[0], other) for other in labels[1:]]
    return list(combinations(labels, 2))


def _compared(first: Sequence[Run], second: Sequence[Run]) -> list[str]:
    """Return the cells after the two labels."""
    scores = comparable_scores(first, second)
    if scores is None or min(len(score.values) for score in scores) < 2:
        return ["", "", "not compared", "", "too few seeds have a score of the same kind"]
    ours, theirs = scores
    if ours.is_of_stage or theirs.is_of_stage:
        return ["", "", "not compared", "", "a curriculum had changed the env"]
    estimate, low, high = probability_of_improvement(ours.values, theirs.values)
    verdict = "A is better" if low > 0.5 else "B is better" if high < 0.5 else "may be luck"
    meaning = ours.meaning if ours.meaning == theirs.meaning else f"A: {ours.meaning}; B: {theirs.meaning}"
    seeds = f"{len(ours.values)} and {len(theirs.values)}"
    return [f"{estimate:.0%}", f"{low:.0%} to {high:.0%}", verdict, seeds, meaning]
