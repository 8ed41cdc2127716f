"""What a run with no settings makes of a game with teams."""

import numpy as np
import pytest
from mpe2 import simple_spread_v3

from relive import load_config
from relive.envs.config import EnvConfig
from relive.league.auto import random_games, settings
from relive.league.auto.alliances import name_teams
from relive.league.games.game import make_game
from relive.league.games.lookup import find_game
from relive.train.auto.settings import settle
from tests.league.helpers import TEAMS, league

HERE = "tests.league.small_games:"
SPREAD = "mpe2/simple_spread"


@pytest.fixture(autouse=True)
def short_probe(monkeypatch):
    monkeypatch.setattr(random_games, "_MOST_MOVES", 900)


def settled(game, init_from=None, **overrides):
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    return settle(load_config({"env": {"id": game}}, {"train.max_seconds": 600} | overrides), init_from=init_from)


@pytest.mark.parametrize(
    ("game", "sides"),
    [
        (HERE + "Auction", {}),
        (HERE + "Survival", {}),
        (HERE + "FinalScores", {}),
        (HERE + "Partners", {"north+south": ["north", "south"], "east+west": ["east", "west"]}),
        ("tests.league.games:Doubles", TEAMS),
        ("tests.league.games:Ambush", {}),
        ("examples.climb:Climb", {}),
    ],
)
def test_random_play_shows_who_is_on_which_side(game, sides):
    config = settled(game).config
    assert {side: list(team) for side, team in config.league.sides.items()} == sides
    assert not config.league.cooperative
    assert config.agent.name == "mmd"


@pytest.mark.parametrize(("players", "shared"), [(3, False), (5, None)])
def test_only_a_small_team_gets_a_policy_for_each_player(players, shared):
    config = settled(SPREAD, env__kwargs={"N": players}).config
    assert config.league.cooperative
    assert config.league.shared_policy is shared
    assert (config.agent.name, config.agent.gamma) == ("ppo", 0.9)


@pytest.mark.parametrize(
    "overrides", [{"league__cooperative": False}, {"league__scripted": {"random": 0.5}}, {"league__outcome": "return"}]
)
def test_keys_that_ask_for_rivals_are_kept(overrides):
    assert not settled(HERE + "Chord", **overrides).config.league.cooperative


def test_a_team_whose_player_leaves_early_shares_its_later_rewards():
    assert settled(HERE + "Relay").config.league.share_later_rewards
    assert not settled(HERE + "Chord").config.league.share_later_rewards


def test_stored_weights_keep_their_sides(tmp_path):
    league(tmp_path, HERE + "Chord", league__cooperative=True, train__total_timesteps=70).train()
    assert settled(HERE + "Chord").config.league.shared_policy is False
    kept = settled(HERE + "Chord", init_from=tmp_path).config.league
    assert (kept.cooperative, kept.shared_policy) == (True, None)


@pytest.mark.parametrize(("slow_seconds", "workers"), [(0, 3), (1, 0)])
def test_only_a_slow_game_gets_workers(slow_seconds, workers, monkeypatch):
    monkeypatch.setattr(settings, "usable_cores", lambda: 4)
    monkeypatch.setattr(settings, "_SLOW_TURN_SECONDS", slow_seconds)
    assert settled(HERE + "Chord").config.league.workers == workers


@pytest.mark.parametrize(
    "name", ["simple_spread", "simple_spread_v3", "mpe2.simple_spread_v3", "mpe2:simple_spread_v3"]
)
def test_a_particle_game_is_found_by_name_and_plays_as_it_does_with_its_checks(name):
    ours, theirs = make_game(find_game(name), name, EnvConfig(), 0), simple_spread_v3.parallel_env()
    assert ours.aec_env is ours.unwrapped
    for env in (ours, theirs):
        env.reset(seed=0)
    while theirs.agents:
        moves = {player: number + 1 for number, player in enumerate(theirs.agents)}
        np.testing.assert_equal(ours.step(moves), theirs.step(moves))
    assert not ours.agents


def test_teams_get_distinct_names():
    assert list(name_teams([["p0", "p2"], ["p1", "p3"]])) == ["p0+p2", "p1+p3"]
    assert list(name_teams([["cat_0", "cat_1"], ["mouse_0"]])) == ["cat", "mouse_0"]
