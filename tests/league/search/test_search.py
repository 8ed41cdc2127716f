"""The search finds what is known to be right, and does not look where it must not."""

import numpy as np
import pytest

from relive import InputError
from relive.core.steps import Steps
from relive.envs.bundled.lines import TicTacToe
from relive.league.games.scripted import PerfectTicTacToe
from relive.league.search.search import halving_schedule
from relive.league.search.searchable import NotSearchableError
from relive.league.search.survey import survey
from relive.league.search.symmetries import symmetries_of
from relive.league.search.targets import LOOK_AHEAD, Targets, Turn
from tests.league.search.helpers import GAMES, TICTACTOE, blank_player, table_after


def random_tables(game, count, moves):
    rng, tables = np.random.default_rng(0), [game.new_table(rank) for rank in range(count)]
    for table in tables:
        game.start(table, rng, moves)
    return tables


def test_a_long_search_plays_tic_tac_toe_perfectly_without_a_network():
    game, player = blank_player(TICTACTOE, 1_000)
    tables = random_tables(game, 40, 3)
    boards = np.array([obs["observation"] for table in tables for obs in table.waiting.values()], bool)
    merit = PerfectTicTacToe(*game.spaces[0]).merit(boards)
    result = player.search(tables)
    assert merit[np.arange(40), result.move].tolist() == merit.max(1).tolist()
    np.testing.assert_allclose(result.value[:, 1], merit.max(1), atol=0.25)


def test_a_compiled_game_and_pettingzoos_are_searched_alike():
    results = []
    for name in (TICTACTOE, "tictactoe_v3"):
        game, player = blank_player(name, 30)
        assert player.game.is_compiled == (name == TICTACTOE)
        results.append(player.search([table_after(game, moves) for moves in ([], [4, 0], [0, 1, 4, 8, 3])]))
    np.testing.assert_equal(*map(tuple, results))


def test_a_search_leaves_the_real_game_as_it_was():
    game, player = blank_player(f"{GAMES}:Nim", 300, stones=7)
    table = table_after(game, [])
    assert player.act_at([table]).tolist() == [3]
    assert table.env.stones == 7


def test_each_of_three_players_is_valued_by_its_own_rewards():
    game, player = blank_player(f"{GAMES}:TolledNim", 60, {"agent.players": 3, "agent.value_trust": 1.0}, players=3)
    # The second player faces two stones. It can win, or take one and let the third win.
    result = player.search([table_after(game, [3, 3, 1, 1])])
    np.testing.assert_allclose(result.move_values[0, 1], [-0.8, 1.0, -0.8], atol=1e-6)
    np.testing.assert_allclose(result.move_values[0, 0], [-0.8, -0.9, 1.1], atol=0.05)
    assert np.isnan(result.move_values[0, 2]).all()


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        (f"{GAMES}:HiddenCard", "may deal hidden cards"),
        (f"{GAMES}:HiddenMine", "keeps something that differs"),
        (f"{GAMES}:HiddenMove", "some moves look alike"),
        (f"{GAMES}:DiceNim", "may deal hidden cards"),
        (f"{GAMES}:Locked", "cannot be copied"),
        (f"{GAMES}:KeptOutside", "does not play on as the game itself"),
        ("rps_v2", "some moves look alike"),
    ],
)
def test_a_game_that_may_hide_something_is_not_searched(name, reason):
    with pytest.raises(NotSearchableError, match=reason):
        blank_player(name, 8)


def test_a_search_cannot_foresee_the_dice_of_a_game_that_is_vouched_for():
    game, player = blank_player(f"{GAMES}:DiceNim", 8, {"league.perfect_information": True})
    simulator, slots = player.game.simulator(40, 80, np.random.default_rng(0)), np.arange(40)
    simulator.copy(slots, [table_after(game, [])] * 40)
    after = simulator.step(slots, np.full(40, 2), slots + 40)
    assert set(after.obs["observation"].ravel()) == {9, 10}
    assert set(after.player) == {0}


def test_symmetries_are_checked_against_the_rules(monkeypatch):
    _, player = blank_player(TICTACTOE, 8)
    playouts = survey(player.game, is_vouched_for=False).playouts
    assert len(symmetries_of(player.game, playouts)) == 8
    monkeypatch.setattr(TicTacToe, "symmetries", lambda self, board, moves: [(board[::-1], moves)])
    with pytest.raises(InputError, match="number 1 is wrong"):
        symmetries_of(player.game, playouts)


def test_sequential_halving_keeps_the_better_half():
    assert halving_schedule(4, 16) == [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5]


@pytest.mark.parametrize(("second_move_value", "expected"), [(0.5, 0.2 + 0.5 * 0.25), (np.nan, 0.2)])
def test_a_value_target_follows_the_game_only_along_the_searchs_own_moves(second_move_value, expected):
    def turn(value, move_value, reward, ends):
        steps = Steps(None, None, np.zeros(1), None, np.array([ends]), np.array([False]), np.arange(1))
        both = (np.array([[-number, number]]) for number in (value, move_value, reward))
        return Turn(steps, np.array([1]), np.ones((1, 1)), *both)

    turns = [turn(0.2, 0.4, 0, False), turn(0.4, second_move_value, 1, True), *[turn(9, 0, 9, False)] * LOOK_AHEAD]
    targets = Targets(gamma=1.0, value_lambda=0.5)
    first = next(steps for steps in map(targets.add, turns) if len(steps.env_ids))
    np.testing.assert_allclose(first.extras["search_value"], [[expected, -expected]], atol=1e-6)
