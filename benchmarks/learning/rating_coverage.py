"""How often the 95% Elo intervals hold the truth, over 1,000 simulated tournaments of each mode."""

import numpy as np

from benchmarks.report import Result, at_least, at_most
from relive.league import fit_ratings
from relive.league.rating.pairing import pairs_for

TOURNAMENTS, PLAYERS, GAMES = 1_000, 12, 200


def run() -> list[Result]:
    rng, shares = np.random.default_rng(0), []
    for mode in ("sequential", "sparse", "full"):
        pairs = pairs_for(mode, PLAYERS, 3, 5)
        shares.append(100 * np.mean([_covered(pairs, rng) for _ in range(TOURNAMENTS)]))
    return [
        at_least("ratings, lowest of the three modes", min(shares), unit="% covered", bar=90),
        at_most("ratings, highest of the three modes", max(shares), unit="% covered", bar=99),
    ]


def _covered(pairs: list[tuple[int, int]], rng: np.random.Generator) -> np.ndarray:
    """Strengths drift upward, as snapshots do, and up to half of the games between equals are draws."""
    truth, drawing = np.cumsum([0, *rng.normal(50, 80, PLAYERS - 1)]), rng.uniform(0, 1)
    wins, draws = np.zeros((2, PLAYERS, PLAYERS))
    for first, second in pairs:
        score = 1 / (1 + 10 ** ((truth[second] - truth[first]) / 400))
        draw = drawing * min(score, 1 - score)
        won, drawn, lost = rng.multinomial(GAMES, [score - draw / 2, draw, 1 - score - draw / 2])
        wins[first, second], wins[second, first], draws[first, second], draws[second, first] = won, lost, drawn, drawn
    fit = fit_ratings(wins, draws)
    return (np.abs(fit.elo - truth) <= fit.margin)[1:]
