from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from relive.config.sections import LeagueConfig
from relive.league.pool.matchmaking import choose_pool, deal


def pools(win_rates, draws=2_000, **settings):
    rng = np.random.default_rng(0)
    return [choose_pool(LeagueConfig(**settings), np.array(win_rates), rng) for _ in range(draws)]


def test_a_pool_of_24_on_16_envs_all_plays_equally_in_three_alternations():
    shares, owed = dict.fromkeys(map(str, range(24)), 1 / 24), {}
    deals = [deal(shares, 16, owed, np.random.default_rng(0)) for _ in range(3)]
    assert all(len(set(places)) == 16 for places in deals)
    assert Counter(name for places in deals for name in places) == dict.fromkeys(shares, 2)


@given(st.lists(st.integers(1, 20), min_size=1, max_size=8), st.integers(1, 20))
def test_deals_keep_to_the_shares(weights, count):
    shares, owed = {str(name): weight / sum(weights) for name, weight in enumerate(weights)}, {}
    places = Counter(name for _ in range(50) for name in deal(shares, count, owed, np.random.default_rng(0)))
    assert all(abs(places[name] - 50 * count * share) < 2 for name, share in shares.items())


@pytest.mark.parametrize("selection", ["recent", "stratified", "prioritized"])
@pytest.mark.parametrize("envs", [1, 4, 16])
def test_the_newest_of_a_moving_pool_gets_its_share(selection, envs):
    rng, owed, dealt, fair = np.random.default_rng(0), {}, 0, 0
    for count in range(20, 1_020):
        pool = choose_pool(LeagueConfig(selection=selection), np.full(count, 0.5), rng)
        dealt += deal(pool, envs, owed, rng).count(count - 1)
        fair += envs * pool.get(count - 1, 0)
    assert dealt == pytest.approx(fair, rel=0.3)


def test_recent_gives_places_to_history_by_the_exploration():
    assert list(pools([0.5] * 30, 1, pool_size=3, exploration=0)[0]) == [27, 28, 29]
    drawn = pools([0.5] * 400, pool_size=4, exploration=0.25)
    assert {len(pool) for pool in drawn} == {4}
    assert np.mean([[index < 396 for index in pool] for pool in drawn]) == pytest.approx(0.25, abs=0.02)


def test_stratified_keeps_to_its_shares_and_the_newest():
    for pool in pools([0.5] * 60, 20, selection="stratified", pool_size=16):
        assert np.bincount(np.array(list(pool)) // 20).tolist() == [4, 4, 8]
        assert 59 in pool


def test_prioritized_gives_more_envs_to_the_unbeaten():
    (pool,) = pools([0.95, 0.2, 0.5], 1, selection="prioritized")
    assert pool[1] > pool[2] > 5 * pool[0] > 0
