import numpy as np
import pytest

from relive.league import Standings, fit_ratings
from relive.league.rating.pairing import pairs_across, pairs_for
from relive.league.rating.ratings import holm
from relive.league.rating.standings import Entrant


def test_three_wins_in_four_are_191_elo_and_a_draw_is_half_a_win():
    assert fit_ratings([[0, 250], [750, 0]]).elo == pytest.approx([0, 190.8], abs=0.1)
    assert fit_ratings([[0, 0], [500, 0]], [[0, 500], [500, 0]]).elo[1] == pytest.approx(190.8, abs=0.1)


def test_a_perfect_record_is_finite():
    ratings = fit_ratings([[0, 0], [200, 0]])
    assert 800 < ratings.elo[1] < 2_000
    assert np.isfinite(ratings.margin).all()


def test_ratings_do_not_depend_on_the_order():
    wins, order = np.random.default_rng(0).integers(30, size=(5, 5)) * (1 - np.eye(5)), np.array([0, 3, 1, 4, 2])
    assert fit_ratings(wins[order][:, order]).elo == pytest.approx(fit_ratings(wins).elo[order])


def test_intervals_cover_the_truth():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        elo = np.r_[0, rng.normal(0, 150, 4)]
        wins = np.triu(rng.binomial(60, 1 / (1 + 10 ** ((elo - elo[:, None]) / 400))), 1)
        ratings = fit_ratings(wins + np.triu(60 - wins, 1).T)
        covered.append((abs(ratings.elo - elo) <= ratings.margin)[1:])
    assert 0.92 < np.mean(covered) < 0.98


def test_holm():
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


def test_regressions_and_cycles_are_listed_only_when_significant():
    results = np.zeros((4, 4, 3), int)
    results[1, 0] = results[2, 1] = results[0, 2] = 80, 10, 10
    results[0, 3] = 52, 0, 48
    standings = Standings([Entrant(name, "run", 0) for name in "abcd"], results)
    assert [(row["later"], row["earlier"]) for row in standings.regressions] == [("c", "a")]
    assert standings.cycles == [["a", "c", "b"]]


def test_pairings():
    assert len(pairs_for("full", 10, 3, 5)) == 45
    assert all({0, 5, 10} & set(pair) for pair in pairs_for("sparse", 11, 3, 3))
    sequential = pairs_for("sequential", 30, 2, 5)
    assert {(4, 5), (4, 6), (0, 29)} <= set(sequential)
    assert (4, 7) not in sequential
    two_runs = set(pairs_across("a" * 9 + "b" * 9, "sequential", 1, 5))
    assert {(0, 8), (9, 17), (0, 9), (8, 17)} <= two_runs
    assert (8, 9) not in two_runs
