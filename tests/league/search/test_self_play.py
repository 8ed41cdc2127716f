"""Self-play with search as a run: learning, resuming, and the commands that follow."""

import io
import json
import re

import numpy as np
import pytest

from relive import InputError, load_config, load_policy
from relive.train.auto.settings import settle
from tests.league.search.helpers import GAMES, TICTACTOE, self_play
from tests.train.helpers import rows_of, untimed


@pytest.fixture(scope="module")
def nim(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nim")
    self_play(folder, f"{GAMES}:Nim", train__total_timesteps=3_200, agent__learning_rate=1e-2).train()
    return folder


def test_the_network_alone_learns_nim(nim):
    stones = np.array([1, 2, 3, 5, 6, 7, 9, 10])
    obs = {"observation": np.eye(11, dtype=np.int8)[stones], "action_mask": np.arange(1, 4) <= stones[:, None]}
    assert load_policy(nim).act(obs).tolist() == (stones % 4).tolist()


def test_eval_and_play_search_when_asked(nim, relive, monkeypatch):
    result = json.loads(relive("eval", nim, "--episodes", 10, "--simulations", 20, "--trust", "--json"))
    assert result["player_0/win_rate"] == 1
    monkeypatch.setattr("sys.stdin", io.StringIO("1\n" * 10))
    shown = relive("play", nim, "--side", "player_1", "--simulations", 20, "--show-values", "--trust")
    assert re.search(r"Values for player_0:  1: -0\.\d+  2: \+0\.\d+  3: -0\.\d+", shown)


def test_a_search_among_another_number_of_players_is_refused(nim, relive):
    error = relive("eval", nim, "--simulations", 8, "--set", "env.kwargs.players=3", "--trust", status=2)
    assert "values for 2 players" in error


@pytest.mark.parametrize(
    ("game", "expected", "says_x"),
    [
        (f"{GAMES}:Described", "stones are left", False),
        (f"{GAMES}:SharedBoard", "  1  2  3\n", False),
        (TICTACTOE, "O", True),
    ],
)
def test_play_shows_a_game_as_it_is(game, expected, says_x, tmp_path, relive, monkeypatch):
    self_play(tmp_path / "run", game, train__total_timesteps=16).train()
    monkeypatch.setattr("sys.stdin", io.StringIO("q\n"))
    shown = relive("play", "run", "--side", "player_1", "--trust")
    assert expected in shown
    assert ("You are X" in shown) == says_x


def test_a_run_that_starts_from_a_search_gets_its_settings_chosen(nim):
    config = load_config({"env": {"id": f"{GAMES}:Nim"}}, {"train.max_seconds": 5})
    settled = settle(config, init_from=nim).config
    assert (settled.agent.name, settled.agent.hidden) == ("alphazero", [32])
    assert settled.env_count >= 16


def test_a_game_is_recognised_when_mmd_is_named():
    config = load_config({"env": {"id": f"{GAMES}:HiddenCard"}, "agent": {"name": "mmd"}}, {"train.max_seconds": 5})
    assert settle(config).config.league.all_learn


def test_a_search_says_which_keys_it_ignores(tmp_path):
    with pytest.warns(UserWarning, match=r"ignores league\.share_later_rewards"):
        self_play(tmp_path, f"{GAMES}:Nim", league__share_later_rewards=True).close()


def test_a_run_resumes_and_is_rated_and_reported(tmp_path, relive):
    self_play(tmp_path / "run").train()
    with self_play(tmp_path / "run", resume=True, train__total_timesteps=1_280) as run:
        updates = run.agent.updates
        run.train()
        assert 0 < updates < run.agent.updates
    assert len(list((tmp_path / "run/snapshots").iterdir())) == 5
    relive("tournament", "run", "--episodes", 4)
    relive("report", "run")
    assert "Tournament: heatmap" in (tmp_path / "run/report.html").read_text("utf-8")


@pytest.mark.parametrize("threads", [1, 2])
def test_a_seed_repeats(threads, tmp_path):
    for name in "ab":
        self_play(tmp_path / name, system__threads=threads, system__num_envs=32, train__log_interval=320).train()
    assert untimed(rows_of(tmp_path / "a")) == untimed(rows_of(tmp_path / "b"))
    assert rows_of(tmp_path / "a")[-1]["updates"] > 10


def test_every_stored_target_is_a_distribution_over_legal_moves(tmp_path):
    with self_play(tmp_path) as run:
        run.train()
        batch = run.agent.buffer.sample(500)
    np.testing.assert_allclose(batch.extras["search_policy"].sum(1), 1, atol=1e-5)
    assert not batch.extras["search_policy"][batch.obs["action_mask"] == 0].any()
    np.testing.assert_allclose(batch.extras["search_value"][batch.terminated & (batch.reward != 0), 0], 1, atol=0.35)


def test_a_python_game_says_that_it_is_slower(tmp_path):
    with self_play(tmp_path, "tictactoe_v3") as run:
        assert "slower than a CompiledGame" in run.source_info.summary


def test_only_a_policy_with_values_searches(relive):
    relive("train", "tictactoe-league", "--run-dir", "run", "--set", "train.total_timesteps=64")
    assert "Only an alphazero policy can search" in relive("eval", "run", "--simulations", 8, status=2)


@pytest.mark.parametrize(
    ("game", "overrides", "is_searched"),
    [
        (TICTACTOE, {}, True),
        (f"{GAMES}:Nim", {"env.kwargs.players": 3}, True),
        (f"{GAMES}:Nim", {"league.scripted": {"random": 0.1}}, False),
        (f"{GAMES}:OpenHistory", {}, True),
        (f"{GAMES}:PlainSpaces", {}, True),
        (f"{GAMES}:HiddenCard", {}, False),
        (f"{GAMES}:HiddenMove", {}, False),
        (f"{GAMES}:Locked", {}, False),
        (f"{GAMES}:HiddenCard", {"league.perfect_information": True}, True),
    ],
)
def test_with_no_settings_only_an_open_game_is_searched(game, overrides, is_searched):
    config = load_config({"env": {"id": game}, "agent": {"name": "auto"}}, {"train.max_seconds": 5, **overrides})
    agent = settle(config).config.agent
    assert (agent.name == "alphazero") == is_searched
    assert not is_searched or agent.players == overrides.get("env.kwargs.players", 2)


def test_a_named_search_of_a_card_game_is_refused_with_the_way_on(tmp_path):
    with pytest.raises(InputError, match=r"set league\.perfect_information"):
        self_play(tmp_path, f"{GAMES}:HiddenCard")
