"""Free-for-alls, and teams that play alone."""

from contextlib import closing

import numpy as np
import pytest
import torch

from relive import InputError, load_config, load_policy
from relive.agents.common.rollout import ENV_STATES
from relive.core.steps import Steps
from relive.league import run_tournament
from relive.league.games import matches
from relive.league.games.game import Game
from relive.league.games.scripted import scripted_player
from relive.league.games.table import Table
from relive.train.evaluation.stored_run import evaluate_run
from tests.league.helpers import league, watch

HERE = "tests.league.small_games:"
CLIMB = "examples.climb:Climb"
QUICK = {"agent__learning_rate": 0.01, "agent__epochs": 4}


def steps_of(seen):
    return Steps.joined([steps for _, steps in seen])


@pytest.mark.parametrize(
    ("outcome", "ranks"), [("return", (2, 0, 1)), ("final_reward", (2, 0, 1)), (HERE + "by_name", (0, 1, 1))]
)
def test_sides_are_ranked_by_the_outcome(outcome, ranks):
    game = Game(load_config({"env": {"id": HERE + "Auction"}, "league": {"outcome": outcome}}))
    with closing(game.new_table(0)) as table:
        table.reset(0)
        table.play({"a": 0, "b": 2, "c": 1})
        assert game.ranks(table) == ranks


def test_a_deadline_shortens_a_match_and_cuts_no_game(monkeypatch):
    game = Game(load_config({"env": {"id": HERE + "FinalScores"}, "league": {}}))
    players = [scripted_player("random", *spaces) for spaces in game.spaces]
    turns, play = [], Table.play
    monkeypatch.setattr(Table, "play", lambda table, moves: turns.append(table) or play(table, moves))
    monkeypatch.setattr(matches, "running_time", lambda: len(turns))
    with closing(matches.Referee(game, deadline=52)) as referee:
        played = referee.play(players, 40, 0)
    assert [each.was_cut for each in played] == [False] * 10  # Each has five turns.


def test_a_free_for_all_learns_and_its_snapshots_are_rated_by_their_places(tmp_path):
    league(tmp_path, HERE + "Auction", league__alternation_steps=400, **QUICK).train()
    result = evaluate_run(tmp_path, episodes=300, trust=True)
    assert result.mean_return == 2
    # A bid of 2 wins alone if neither random player bids 2, and never loses.
    assert result.info["win_rate"] == pytest.approx(4 / 9, abs=0.08)
    assert result.info["c/loss_rate"] == 0
    assert result.info["mean_place"] == pytest.approx(4 / 3, abs=0.08)
    standings = run_tournament(tmp_path, mode="full", episodes=60, opening_moves=0, trust=True)
    assert standings.results.sum() == 3 * 60
    wins, _, losses = standings.totals[-1, 0]
    assert wins > 30 > 3 > losses
    assert standings.ratings[-1]["elo_low"] > 0


def test_three_sides_with_policies_of_their_own_take_turns_and_resume(tmp_path):
    first = league(tmp_path, HERE + "Handicap", "dqn", train__total_timesteps=400)
    first.train()
    assert [each.env_steps for each in first.agents.values()] == pytest.approx([133] * 3, abs=8)
    with league(tmp_path, HERE + "Handicap", "dqn", resume=True) as second:
        for side, agent in first.agents.items():
            assert len(second.agents[side].buffer) == len(agent.buffer)
            assert all(map(torch.equal, second.agents[side].policy.parameters(), agent.policy.parameters()))
    assert first.source.records.history[-1]["elo"]["c"] < 0
    assert evaluate_run(tmp_path, episodes=9, trust=True).info["c/loss_rate"] == 1


def test_a_turn_based_player_is_paid_for_its_place(tmp_path):
    run = league(tmp_path, CLIMB, train__total_timesteps=300, train__eval_episodes=0)
    seen = watch(run)
    run.train()
    steps = steps_of(seen)
    assert set(steps.reward[steps.terminated]) == {-1, 0, 1}
    assert not steps.reward[~steps.terminated].any()
    has_cards = steps.next_obs["observation"][steps.terminated, :9].any(1)
    assert np.array_equal(has_cards, steps.reward[steps.terminated] == -1)


@pytest.mark.parametrize(
    ("game", "shared", "policies", "best"),
    [("Chord", None, [""], 1), ("Chord", False, ["a", "b", "c"], 3), ("Duet", None, ["a", "b"], 2)],
)
def test_a_team_learns_with_one_policy_or_several(game, shared, policies, best, tmp_path):
    settings = {"league__cooperative": True, "league__shared_policy": shared, "train__total_timesteps": 1_500}
    run = league(tmp_path, HERE + game, **settings, **QUICK)
    metrics = run.train().metrics
    assert list(run.agents) == policies
    assert metrics["eval/mean_return"] == evaluate_run(tmp_path, trust=True).mean_return == best
    assert not [key for key in metrics if "win_rate" in key or "elo" in key]
    with pytest.raises(InputError, match="nobody to beat"):
        run_tournament(tmp_path, trust=True)


def test_a_central_critic_reads_the_state_and_the_policy_does_not(tmp_path):
    settings = {"league__cooperative": True, "league__central_critic": True} | QUICK
    first = league(tmp_path, HERE + "Lottery", train__total_timesteps=1_500, **settings)
    seen = watch(first)
    metrics = first.train().metrics
    steps = steps_of(seen)
    assert np.array_equal(steps.extras[ENV_STATES][0][:, 0], steps.reward)
    assert metrics["central_value_loss"] < 0.1 < 0.5 < metrics["value_loss"]
    assert load_policy(tmp_path, trust=True).act(np.zeros((2, 1), np.float32)).shape == (2,)
    second = league(tmp_path, HERE + "Lottery", resume=True, train__total_timesteps=1_600, **settings)
    assert second.train().metrics["central_value_loss"] < 0.1


@pytest.mark.parametrize("shares", [False, True])
def test_a_player_who_is_out_shares_later_rewards_only_if_asked(shares, tmp_path):
    settings = {"league__cooperative": True, "league__share_later_rewards": shares, "agent__gamma": 0.5}
    run = league(tmp_path, HERE + "Sacrifice", train__total_timesteps=1_500, **settings, **QUICK)
    seen = watch(run)
    run.train()
    steps = steps_of(seen)
    own = steps.rows(steps.env_ids % 3 == 0)
    assert own.terminated.all()
    assert np.array_equal(own.reward, (own.action == 1) * (-1 + shares * (0.5 * 4 + 0.25 * 4)))
    assert {episode.total_reward for episode in run._learner.episodes.recent} <= {-1, 0, 8}
    assert (run.agent.policy.act(np.ones((1, 1), np.float32))[0] == 1) == shares


def test_workers_change_nothing_but_where_games_are_stepped(tmp_path):
    settings = {"league__cooperative": True, "league__share_later_rewards": True, "league__central_critic": True}
    settings |= {"league__opening_moves": 1, "train__total_timesteps": 200}
    runs = [league(tmp_path / str(count), HERE + "Sacrifice", league__workers=count, **settings) for count in (0, 1)]
    for run in runs:
        run.train()
    assert all(map(torch.equal, *(run.agent.policy.parameters() for run in runs)))


@pytest.mark.parametrize(
    ("game", "agent", "overrides", "message"),
    [
        (HERE + "Chord", "dqn", {"league__central_critic": True}, "needs ppo"),
        (CLIMB, "ppo", {"league__central_critic": True}, "has no `state"),
        (HERE + "Duet", "ppo", {"league__cooperative": True, "league__shared_policy": True}, "different spaces"),
        (HERE + "Chord", "ppo", {"league__cooperative": True, "league__current_share": 0.5}, "no opponents"),
        (HERE + "Chord", "ppo", {"league__cooperative": True, "league__sides": {"x": "a", "y": "b"}}, "one side"),
    ],
)
def test_refusals(game, agent, overrides, message, tmp_path):
    with pytest.raises(InputError, match=message):
        league(tmp_path / "run", game, agent, **overrides)
