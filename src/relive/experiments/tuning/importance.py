"""Which settings mattered: an analysis of variance of the trials' ranks.

Optuna's own measures give every key a share, also by chance, and a sampler that has narrowed in on a key's best
values makes that key look unimportant to them. A regression is not misled by where the trials lie, and has a test.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from relive.core.nested import Array
from relive.experiments.tuning.dimensions import Choice, Dimension

_FEWEST_TRIALS = 4
_SPARE_TRIALS = 5
"""Needed beyond the fitted terms, to tell an effect from noise."""
_CHANCE = 0.01
"""The level of the F-test, which is shared out among the keys."""


class Importance(NamedTuple):
    key: str
    share: float
    """Of the variance of the ranks: what this key explains and the other clear keys do not, less what chance would."""
    is_clear: bool
    """Whether an F-test says that chance would rarely show so much."""


class _Effect(NamedTuple):
    share: float
    p_value: float


def importances(space: Mapping[str, Dimension], draws: Sequence[Mapping[str, Any]], ranks: Array) -> list[Importance]:
    """Return the keys, most important first, or nothing if the trials tell nothing. `ranks` is [trials]."""
    terms = {key: _terms(dimension, [each[key] for each in draws]) for key, dimension in space.items()}
    if len(ranks) < _FEWEST_TRIALS or np.ptp(ranks) == 0:
        return []
    clear = _clear_keys(terms, ranks)
    found = [Importance(key, _effect(key, clear | {key: terms[key]}, ranks).share, key in clear) for key in terms]
    return sorted(found, key=lambda each: (each.is_clear, each.share), reverse=True)


def _clear_keys(terms: Mapping[str, Array], ranks: Array) -> dict[str, Array]:
    """Backward elimination: each idle key that is dropped leaves more trials to test the others with."""
    _, fitted = _fit(list(terms.values()), ranks)
    # With too few trials to fit all keys at once, one might get the credit for another that moved with it.
    kept = dict(terms) if len(ranks) - fitted >= _SPARE_TRIALS else {}
    while kept:
        p_value, weakest = max((_effect(key, kept, ranks).p_value, key) for key in kept)
        if p_value < _CHANCE / len(terms):
            break
        del kept[weakest]
    return kept


def _effect(key: str, terms: Mapping[str, Array], ranks: Array) -> _Effect:
    """Return what a key adds to the other keys of `terms`."""
    total, _ = _fit([], ranks)
    residual, fitted = _fit(list(terms.values()), ranks)
    without, fitted_without = _fit([columns for other, columns in terms.items() if other != key], ranks)
    gain, count, spare = without - residual, fitted - fitted_without, len(ranks) - fitted
    if not (count and spare):
        return _Effect(share=0.0, p_value=1.0)
    noise = max(residual / spare, 1e-9)
    return _Effect(max(gain - count * noise, 0.0) / total, stats.f.sf(gain / count / noise, count, spare))


def _terms(dimension: Dimension, draws: list[Any]) -> Array:
    """Return [trials, terms]: a parabola for ordered values, which may be best in the middle, or a flag for each."""
    x = np.array(draws, float)
    if isinstance(dimension, Choice) and not dimension.is_ordered:
        return np.equal.outer(x, np.arange(len(dimension.values))).astype(float)
    # Trials crowd around the best values. By rank, those few that lie far out do not decide the whole curve.
    x = stats.rankdata(x) / max(len(x), 1) - 0.5
    return np.column_stack([x, x**2])


def _fit(terms: list[Array], ranks: Array) -> tuple[float, int]:
    """Return the squared error that least squares leaves, and how many independent terms it had."""
    design = np.column_stack([np.ones(len(ranks)), *terms])
    weights, _, fitted, _ = np.linalg.lstsq(design, ranks, rcond=None)
    return float(np.sum((design @ weights - ranks) ** 2)), int(fitted)
