"""The compiled games, move for move against other people's."""

import numpy as np
import pytest
from pettingzoo.test import api_test

from relive import InputError, load_config
from relive.envs.bundled.lines import TicTacToe
from relive.league.games.game import Game
from tests.league.search.helpers import TICTACTOE, settings


def new_table(name):
    return Game(load_config(settings(name))).new_table(0)


@pytest.mark.parametrize(
    ("ours", "theirs"), [(TICTACTOE, "tictactoe_v3"), ("relive/ConnectFour-v0", "connect_four_v3")]
)
def test_a_game_goes_as_pettingzoos_does(ours, theirs):
    tables, rng, endings = [new_table(ours), new_table(theirs)], np.random.default_rng(0), set()
    for _ in range(60):
        for table in tables:
            table.reset(0)
        while tables[1].waiting:
            for names in zip(*(table.env.possible_agents for table in tables), strict=True):
                views = [table.env.observe(name) for table, name in zip(tables, names, strict=True)]
                np.testing.assert_equal(*views)
            (obs,) = tables[0].waiting.values()
            move = int(rng.choice(np.flatnonzero(obs["action_mask"])))
            for table in tables:
                table.play(dict.fromkeys(table.waiting, move))
        first, second = ([table.returns[name] for name in table.env.possible_agents] for table in tables)
        assert not tables[0].waiting
        assert first == second
        endings.add(tuple(first))
    assert endings >= {(1, -1), (-1, 1)}


def test_othello_goes_as_openspiels_does():
    rules = pytest.importorskip("pyspiel").load_game("othello")
    table, rng, passes = new_table("relive/Othello-v0"), np.random.default_rng(0), 0
    for _ in range(20):
        state = rules.new_initial_state()
        table.reset(0)
        while not state.is_terminal():
            obs = table.waiting[f"player_{state.current_player()}"]
            assert np.flatnonzero(obs["action_mask"]).tolist() == state.legal_actions()
            move = int(rng.choice(state.legal_actions()))
            passes += move == 64
            state.apply_action(move)
            table.play(dict.fromkeys(table.waiting, move))
        assert [table.returns["player_0"], table.returns["player_1"]] == state.returns()
    assert passes


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_compiled_game_keeps_pettingzoos_protocol():
    game = TicTacToe().as_pettingzoo()
    api_test(game, num_cycles=30)
    game.reset()
    game.step(4)
    with pytest.raises(ValueError, match="player_1 played 4, but the legal moves"):
        game.step(4)


class Stuck(TicTacToe):
    def mask(self):
        return self.legal & (self.free_cells > 7)


class Stranger(TicTacToe):
    def start(self):
        TicTacToe.start(self)
        self.player = -1

    def observe(self):
        return self.stones


@pytest.mark.parametrize(("rules", "problem"), [(Stuck, "allows no move"), (Stranger, "from 0 to 1")])
def test_a_faulty_game_is_told_what_is_wrong(rules, problem, monkeypatch):
    monkeypatch.setenv("RELIVE_COMPILE", "0")
    game = rules().as_pettingzoo()
    with pytest.raises(InputError, match=problem):
        game.reset(), game.step(0), game.step(1)
