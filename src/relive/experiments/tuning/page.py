"""The HTML page of a study."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from relive.experiments.tuning.dimensions import Choice, Dimension, shown
from relive.experiments.tuning.outcome import Outcome, number, values_of
from relive.experiments.tuning.study import Study, Trial
from relive.runs.report.document import chart, element, folded, grid, table, write_page

PAGE_FILE = "study.html"
_CLEAR, _UNCLEAR = "#1f77b4", "#b0b7bf"
_MARKERS = {
    "finished": {"color": _CLEAR, "size": 8},
    "pruned": {"color": "#8a929b", "size": 8, "symbol": "circle-open"},
}
_PRUNED = "A pruned trial shows its score when it was stopped."


def write_study_page(outcome: Outcome) -> Path:
    study = outcome.study
    order = [each.key for each in outcome.importances] or list(study.plan.space)
    parts = [
        *(element("p", line) for line in outcome.summary()),
        element("h2", "What the winner changes"),
        table(
            ["Key", "As given", "Best", "Searched"],
            [(*change, study.plan.space[change[0]]) for change in outcome.changes()],
        ),
        element("h2", "The finalists, on fresh seeds"),
        _finalists(outcome),
        element("h2", "Which settings mattered"),
        grid([*_importances(outcome), _history(study)]),
        element("h2", "Scores by setting"),
        element("p", f"Each point is a trial. {_PRUNED} Later trials gather where the earlier ones did well."),
        grid(_by_setting(study, key, study.plan.space[key]) for key in order),
        folded("All trials, best first", [_trials(study)]),
    ]
    write_page(study.folder / PAGE_FILE, f"Tuning {study.plan.sections['name']}", parts)
    return study.folder / PAGE_FILE


def _finalists(outcome: Outcome) -> str:
    header = ["Trial", "Its own score", *(f"Seed {seed}" for seed in outcome.winner.results), "Mean of the seeds"]
    rows = []
    for standing in outcome.standings:
        scores = ["failed" if result is None else number(result.score) for result in standing.results.values()]
        rows.append([standing.trial.number, number(standing.trial.score), *scores, number(standing.mean)])
    return table(header, rows)


def _importances(outcome: Outcome) -> list[str]:
    found = outcome.importances[::-1]
    if not found:
        return []
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [each.share for each in found],
        "y": [each.key for each in found],
        "marker": {"color": [_CLEAR if each.is_clear else _UNCLEAR for each in found]},
        "hovertemplate": "%{y}: %{x:.0%}<extra></extra>",
    }
    layout = {"xaxis": {"tickformat": ".0%", "rangemode": "tozero"}, "yaxis": {"automargin": True}, "showlegend": False}
    note = "The share of the variance of the trials' ranks that this key explains. A grey bar may be chance."
    return [chart("Importance", [bars], layout | {"height": max(280, 28 * len(found))}, note)]


def _history(study: Study) -> str:
    traces = _points(study.trials, lambda trial: trial.number)
    return chart("Scores by trial", traces, _axes({"title": {"text": "trial"}}), _PRUNED)


def _by_setting(study: Study, key: str, dimension: Dimension) -> str:
    axis: dict[str, Any]
    if isinstance(dimension, Choice):
        count = len(dimension.values)
        axis = {
            "tickvals": list(range(count)),
            "ticktext": list(map(shown, dimension.values)),
            "range": [-0.5, count - 0.5],
        }
    else:
        axis = {
            "type": "log" if dimension.log else "linear",
            "dtick": "D2" if dimension.log else None,
            "tickformat": "~g",
        }
    # Trial 0 may lie outside the space.
    return chart(key, _points(study.trials[1:], lambda trial: trial.draws[key]), _axes(axis))


def _axes(x_axis: dict[str, Any]) -> dict[str, Any]:
    return {
        "xaxis": x_axis | {"zeroline": False},
        "yaxis": {"title": {"text": "score"}},
        "hovermode": "closest",
        "showlegend": False,
    }


def _points(trials: list[Trial], place: Callable[[Trial], float]) -> list[dict[str, Any]]:
    traces = []
    for state, marker in _MARKERS.items():
        own = [trial for trial in trials if trial.state == state]
        trace = {
            "type": "scatter",
            "mode": "markers",
            "name": state,
            "x": np.array([place(trial) for trial in own], float),
            "y": np.array([trial.score for trial in own], float),
            "text": ["\n".join([f"trial {trial.number}, {state}", *_settings(trial)]) for trial in own],
            "marker": marker,
            "hovertemplate": "score %{y:.4g}<br>%{text}<extra></extra>",
        }
        traces.append(trace)
    return traces


def _settings(trial: Trial) -> list[str]:
    return [f"{key}: {shown(value)}" for key, value in trial.values.items()] or ["the config as given"]


def _trials(study: Study) -> str:
    rows = []
    for trial in study.ranked():
        state = trial.state if trial.error is None else f"failed: {trial.error.splitlines()[-1]}"
        rows.append([trial.number, number(trial.score), state, *map(shown, values_of(study, trial).values())])
    return table(["Trial", "Score", "State", *study.plan.space], rows)
