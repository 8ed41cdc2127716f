import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from relive import load_config
from relive.league import run_tournament
from relive.league.games.game import Game
from relive.league.games.matches import Referee
from relive.league.games.scripted import scripted_player
from tests.league.helpers import league


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    league(folder := tmp_path_factory.mktemp("league"), train__total_timesteps=600).train()
    return folder


def test_a_tournament_writes_its_files_and_a_rerun_plays_only_new_pairs(trained, relive):
    shutil.copytree(trained, "run")
    arguments = ("tournament", "run", "--tournament-mode", "full", "--episodes", 20, "--output-heatmap")
    first = json.loads(relive(*arguments, "--json"))
    assert (first["games"], first["new_games"], first["ratings"][0]["elo"]) == (120, 120, 0)
    assert all(pair["wins"] and pair["losses"] for pair in first["pairs"])
    assert Image.open("run/tournament/heatmap.png").size != Image.open("run/tournament/elo.png").size
    assert run_tournament("run", mode="full", episodes=20).ratings == first["ratings"]
    relive("train", "--resume", "--run-dir", "run", "--set", "train.total_timesteps=800")
    assert "200 games, 80 of them new" in relive(*arguments)


def test_names_stay_text_in_tables(trained, relive):
    for name in ("=1+1", "b"):
        shutil.copytree(trained, name)
    relive("tournament", "=1+1", "b", "--episodes", 2, "--every", 9, "--output", "out")
    with open("out/ratings.csv", encoding="utf-8-sig") as file:
        assert [row["run"] for row in csv.DictReader(file)] == ["'=1+1", "'=1+1", "b", "b"]


def test_different_roles_are_rated_apart(tmp_path):
    league(tmp_path, "tests.league.games:Ambush", train__total_timesteps=200).train()
    rows = run_tournament(tmp_path, episodes=4, opening_moves=0, trust=True).ratings
    assert [(row["side"], row["wins"], row["losses"]) for row in rows] == 2 * [("hunter", 0, 4)] + 2 * [("prey", 4, 0)]


def test_a_person_plays_and_a_league_is_evaluated(trained, relive, monkeypatch):
    moves = iter(["99", *map(str, list(range(9)) * 9)])
    monkeypatch.setattr("builtins.input", lambda _: next(moves))
    out = relive("play", trained, "--side", "player_2")
    assert "That is no legal move." in out
    assert out.endswith(("You win.\n", "A draw.\n", "You lose.\n"))
    assert json.loads(relive("eval", trained, "--json"))["episodes"] == 10


def test_the_flags_of_train(relive):
    flags = ("--per-env-opponent-sampling", "--opponent-pool-size", 5, "--opponent-pool-exploration", 0.5)
    relive("train", "rps-league", *flags, "--num-envs", 3, "--set", "train.total_timesteps=9", "--run-dir", "run")
    config = load_config("run/config.yaml")
    assert (config.league.pool_size, config.league.exploration, config.system.num_envs) == (5, 0.5, 3)


@pytest.mark.parametrize(("first", "scores"), [("tictactoe-perfect", {0.5}), ("random", {0, 0.5})])
def test_the_perfect_player_never_loses(first, scores):
    game = Game(load_config("tictactoe-league"))
    players = [scripted_player(name, *game.spaces[0]) for name in (first, "tictactoe-perfect")]
    assert {played.score for played in Referee(game).play(players, 100, 0)} == scores


def test_the_tactical_player_wins_before_it_blocks():
    player = scripted_player("connect4-tactical", *Game(load_config("connect4-league")).spaces[0])
    planes = np.zeros((2, 6, 7, 2), np.int8)
    planes[:, 5, [0, 1, 3], 1] = planes[1, 3:, 6, 0] = 1
    assert player.act({"observation": planes, "action_mask": np.ones((2, 7), np.int8)}).tolist() == [2, 6]
