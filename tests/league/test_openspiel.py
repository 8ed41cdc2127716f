"""OpenSpiel's games, with OpenSpiel's own states as the reference."""

import copy
from contextlib import closing

import numpy as np
import pyspiel
import pytest
from pettingzoo.utils import OrderEnforcingWrapper
from shimmy import OpenSpielCompatibilityV0

from relive import InputError, load_config
from relive.league.games.game import Game


def open_game(name=None, factory=None, **kwargs):
    return Game(load_config({"env": {"id": name, "kwargs": kwargs}, "league": {}, "agent": {"name": "ppo"}}), factory)


def random_games(game, count, seed=0):
    """Yield the table before every move, and at the end of each game."""
    rng = np.random.default_rng(seed)
    with closing(game.new_table(0)) as table:
        for _ in range(count):
            game.start(table, rng)
            yield table
            while table.waiting:
                table.play({player: game.random_move(player, obs, rng) for player, obs in table.waiting.items()})
                yield table


@pytest.mark.parametrize("name", ["kuhn_poker", "leduc_poker", "liars_dice", "goofspiel(num_cards=4)", "markov_soccer"])
def test_a_game_is_played_to_its_end_and_pays_what_openspiel_says(name):
    for table in random_games(open_game(f"openspiel/{name}"), 5):
        if not table.waiting:
            assert table.env.game_state.is_terminal()
            assert [table.returns[f"player_{seat}"] for seat in (0, 1)] == table.env.game_state.returns()


def test_a_player_sees_its_information_state_and_its_legal_moves():
    for table in random_games(open_game("openspiel/leduc_poker"), 10):
        for obs in table.waiting.values():
            assert obs["observation"].tolist() == table.env.game_state.information_state_tensor()
            assert obs["action_mask"].tolist() == table.env.game_state.legal_actions_mask()


def test_rewards_on_the_way_are_paid_once_in_a_simultaneous_game():
    game = open_game("openspiel/repeated_game(stage_game=matrix_pd(),num_repetitions=3)")
    for table in random_games(game, 5):
        if not table.waiting:
            assert [table.returns[f"player_{seat}"] for seat in (0, 1)] == table.env.game_state.returns()


def test_a_game_that_the_user_builds_with_shimmy_keeps_its_spaces_and_is_not_cut_short():
    def make():
        return OrderEnforcingWrapper(OpenSpielCompatibilityV0(pyspiel.load_game("leduc_poker(suit_isomorphism=True)")))

    game = open_game(factory=make)
    assert game.spaces[0][0]["observation"] == make().observation_space("player_0")
    for table in random_games(game, 30):
        state = table.env.unwrapped.game_state
        assert state.is_terminal() == (not table.waiting)
        assert all(obs["observation"].tolist() == state.observation_tensor() for obs in table.waiting.values())


def test_a_subclass_of_shimmys_wrapper_is_warned_of():
    class Own(OpenSpielCompatibilityV0):
        pass

    with pytest.warns(UserWarning, match="use openspiel/leduc_poker"):
        open_game(factory=lambda: Own(game_name="leduc_poker"))


@pytest.mark.parametrize("name", ["leduc_poker", "negotiation"])
def test_the_seed_decides_the_deal(name):
    env = open_game(f"openspiel/{name}").new_table(0).env

    def deal(seed):
        env.reset(seed=seed)
        return str(env.game_state)

    deals = [deal(seed) for seed in range(6)]
    assert deals == [deal(seed) for seed in range(6)]
    assert len(set(deals)) > 2


def test_parameters_come_from_the_name_and_from_the_kwargs():
    env = open_game("openspiel/goofspiel(num_cards=3)", imp_info=True).new_table(0).env
    env.reset(seed=0)
    parameters = env.game_state.get_game().get_parameters()
    assert (parameters["num_cards"], parameters["imp_info"]) == (3, True)


def test_the_text_of_a_running_game_hides_the_other_players_card():
    env = open_game("openspiel/kuhn_poker").new_table(0, render_mode="ansi").env
    env.reset(seed=0)
    assert env.render() == f"{env.game_state.history()[0]}\n0: Pass, 1: Bet"


def test_a_copy_goes_on_alone():
    env = open_game("openspiel/tic_tac_toe").new_table(0).env
    env.reset(seed=0)
    env.step(4)
    twin = copy.deepcopy(env)
    twin.step(0)
    assert (env.game_state.history(), twin.game_state.history()) == ([4], [4, 0])


@pytest.mark.parametrize(
    ("name", "message"),
    [("leduc", "leduc_poker"), ("kuhn_poker(cards=3)", "Unknown parameter"), ("mfg_crowd_modelling", "mean-field")],
)
def test_what_cannot_be_played_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        open_game(f"openspiel/{name}")
