"""Elo from one Bradley-Terry fit over all games, and tests of who beats whom."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from relive.core.errors import InputError
from relive.core.nested import Array

ELO_PER_LOGIT = 400 / math.log(10)
_PRIOR_SPREAD, _STEP_SPREAD = 2_000 / ELO_PER_LOGIT, 400 / ELO_PER_LOGIT
"""Normal priors, in logits: on a rating, which keeps a perfect record finite, and on one alternation's gain."""
_Z_95 = 1.959964


@dataclass(frozen=True)
class Ratings:
    """Elo ratings with their 95% intervals."""

    elo: Array
    """[players]; each anchor has 0."""
    margin: Array
    """[players]: half the width of the 95% interval of the difference from the anchor."""


def fit_ratings(wins: Any, draws: Any = None, *, anchors: Any = 0) -> Ratings:
    """`wins[i, j]` counts i's wins over j, and `draws[i, j] = draws[j, i]` their draws, each half a win.

    `anchors` is the player that everyone is compared with, or one for each player, [players].
    """
    wins = np.asarray(wins, np.float64)
    draws = np.zeros_like(wins) if draws is None else np.asarray(draws, np.float64)
    if wins.ndim != 2 or wins.shape != wins.T.shape or draws.shape != wins.shape or (draws != draws.T).any():
        raise InputError("Expected square matrices of one size for wins and draws, the draws symmetric.")
    if not (np.isfinite([wins, draws]).all() and (wins >= 0).all() and (draws >= 0).all()):
        raise InputError("Wins and draws are counts, and cannot be negative or infinite.")
    points, games = wins + draws / 2, wins + wins.T + draws
    prior, strength = np.eye(len(wins)) / _PRIOR_SPREAD**2, np.zeros(len(wins))
    for _ in range(1_000):
        expected = _logistic(strength[:, None] - strength)
        variance = games * expected * (1 - expected)
        curvature = _laplacian(variance) + prior
        step = np.linalg.solve(curvature, (points - games * expected).sum(1) - prior @ strength)
        # Newton's step can overshoot where the curvature is small.
        strength += step / max(1.0, np.abs(step).max())
        if np.abs(step).max() < 1e-9:
            break
    # A draw lies nearer to the expected score than a win or a loss, so draws narrow the intervals.
    inverse = np.linalg.inv(curvature)
    spread = inverse @ (_laplacian(np.maximum(variance - draws / 4, variance / (games + 1))) + prior) @ inverse
    players, anchors = np.arange(len(wins)), np.broadcast_to(anchors, len(wins))
    error = spread[players, players] + spread[anchors, anchors] - 2 * spread[players, anchors]
    return Ratings(ELO_PER_LOGIT * (strength - strength[anchors]), ELO_PER_LOGIT * _Z_95 * np.sqrt(error.clip(0)))


def performance(games: Array, before: float) -> float:
    """Return the Elo that explains `games` [opponents, 4]: each one's Elo, and the wins, draws and losses."""
    rivals, points, counts = games[:, 0] / ELO_PER_LOGIT, games[:, 1] + games[:, 2] / 2, games[:, 1:].sum(1)
    start = before / ELO_PER_LOGIT
    low, high = start - 50, start + 50
    while high - low > 1e-6:
        middle = (low + high) / 2
        slope = (points - counts * _logistic(middle - rivals)).sum() - (middle - start) / _STEP_SPREAD**2
        low, high = (middle, high) if slope > 0 else (low, middle)
    return round(low * ELO_PER_LOGIT, 1)


def chance_of_losing_so_often(losses: Any, wins: Any) -> Array:
    """The one-sided sign test: how likely at least so many losses are between equals. Draws say nothing."""
    from scipy.stats import binom

    return binom.sf(np.subtract(losses, 1), np.add(losses, wins), 0.5)


def holm(p_values: Any) -> Array:
    """Return p-values [tests] corrected so that the chance of any false finding stays below the level."""
    order = np.argsort(p_values, kind="stable")
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return corrected.clip(max=1)


def _logistic(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(x / 2)


def _laplacian(weights: Array) -> Array:
    return np.diag(weights.sum(1)) - weights
