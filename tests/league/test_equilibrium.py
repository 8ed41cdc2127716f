"""Self-play that approaches an equilibrium, and the ways to measure that."""

import csv
import json

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from benchmarks.learning.matrix_game import ROCK_PAYS_DOUBLE, MatrixGame
from relive import InputError, Trainer, load_config, load_policy
from relive.agents import MMD
from relive.agents.common.action_average import VisitTable
from relive.agents.common.actor_critic import ActorCritic
from relive.league import Standings, estimate_exploitability
from relive.league.rating.standings import Entrant
from relive.runs.policies import write_policy
from relive.train.auto.settings import settle
from tests.league.helpers import league, watch

GAME = "benchmarks.learning.matrix_game:MatrixGame"


def config_of(payoffs=ROCK_PAYS_DOUBLE, steps=20_000, **sections):
    env = {"id": GAME, "kwargs": {"payoffs": np.array(payoffs).tolist()}}
    train = {"total_timesteps": steps, "tensorboard": False, "eval_episodes": 0}
    return load_config({"env": env, "agent": {"name": "auto"}, "train": train} | sections)


def mix_of(policy):
    start = np.full(20_000, policy.observation_space.n - 1)
    policy.rng = np.random.default_rng(0)
    return np.bincount(policy.act(start, deterministic=False), minlength=policy.action_space.n) / len(start)


def test_no_settings_find_the_mix_of_a_cyclic_game_at_any_scale(tmp_path):
    Trainer(config_of(1_000 * np.array(ROCK_PAYS_DOUBLE)), tmp_path).train()
    assert mix_of(load_policy(tmp_path)) == pytest.approx([0.25, 0.5, 0.25], abs=0.05)


def test_sides_that_cannot_see_which_they_are_get_a_policy_each(tmp_path):
    Trainer(config_of([[2, -1], [-3, 1]]), tmp_path).train()
    assert mix_of(load_policy(tmp_path, side="row"))[0] == pytest.approx(4 / 7, abs=0.06)
    assert mix_of(load_policy(tmp_path, side="column"))[0] == pytest.approx(2 / 7, abs=0.06)


def test_a_pool_that_the_user_asks_for_is_kept():
    chosen = settle(config_of(league={"pool_size": 3})).config
    assert (chosen.agent.name, chosen.league.all_learn, chosen.train.eval_actions) == ("mmd", False, "sampled")


@pytest.mark.parametrize("shared", [True, False])
def test_all_sides_learn_from_their_own_moves_and_resume(tmp_path, shared):
    settings = {"league__all_learn": True, "league__shared_policy": shared}
    run = league(tmp_path, agent="mmd", **settings)
    seen = watch(run)
    run.train()
    # With its own policy, the second player's steps go to its agent directly.
    streams = {stream % 2 for _, steps in seen for stream in steps.env_ids.tolist()}
    assert streams == ({0, 1} if shared else {0})
    for _, steps in seen:
        if len(steps.env_ids):  # The first player moves when the number of marks is even.
            assert (steps.obs["observation"].sum((1, 2, 3)) % 2 == steps.env_ids % 2).all()
    assert all(agent.updates for agent in run.agents.values())
    resumed = league(tmp_path, agent="mmd", resume=True, train__total_timesteps=1_000, **settings)
    assert resumed.agent.rollouts == next(iter(run.agents.values())).rollouts > 0
    assert resumed.train().env_steps >= 1_000


def test_the_saved_policy_is_the_average_and_reads_observations_as_the_learner_does(tmp_path):
    run = league(tmp_path, "openspiel/kuhn_poker", "mmd", agent__normalize_observations=True, agent__average_lag=1)
    run.train()
    saved, learner, average = (
        each.state_dict() for each in (load_policy(tmp_path), run.agent.policy, run.agent.average)
    )
    assert all(torch.equal(saved[key], average[key]) for key in saved)
    is_same = {key: torch.equal(saved[key], learner[key]) for key in saved}
    assert [same for key, same in is_same.items() if "normalizer" in key] == [True]
    assert not any(same for key, same in is_same.items() if "weight" in key)


def test_the_table_averages_by_visits_and_drops_rare_observations_when_full():
    table = VisitTable(most_rows=3)
    table.add(np.array([7, 7, 7, 8]), np.array([[1.0, 0], [1, 0], [1, 0], [0.5, 0.5]]), share=1)
    table.add(np.array([9, 7, 9]), np.array([[0.2, 0.8], [0, 1], [0.2, 0.8]]), share=0.5)
    obs, mean = table.read(np.arange(3))
    assert obs.tolist() == [7, 8, 9]
    np.testing.assert_allclose(mean, [[0.75, 0.25], [0.5, 0.5], [0.2, 0.8]])
    table.add(np.array([7]), np.array([[0.0, 1]]), share=0.5)
    obs, mean = table.read(np.arange(2))
    assert table.columns["obs"].tolist() == [9, 7]
    np.testing.assert_allclose(mean, [[0.2, 0.8], [0.5, 0.5]])


def test_an_average_of_actions_resumes_and_is_refused_with_a_memory(tmp_path):
    run = league(tmp_path, "openspiel/kuhn_poker", "mmd", agent__average="actions", league__all_learn=True)
    run.train()
    resumed = league(
        tmp_path,
        "openspiel/kuhn_poker",
        "mmd",
        resume=True,
        agent__average="actions",
        league__all_learn=True,
        train__total_timesteps=900,
    )
    np.testing.assert_equal(*(each.agent.average.state_dict()["table"] for each in (run, resumed)))
    resumed.train()
    assert len(resumed.agent.average.state_dict()["table"]["parts"][0]["visits"]) == 12  # Kuhn poker's decisions.
    with pytest.raises(InputError, match="Choose weights"):
        MMD(Discrete(2), Discrete(2), {"average": "actions", "gru_size": 4})


@pytest.mark.parametrize(("actions", "gru_size"), [(Discrete(3), 4), (Box(-1, 1, (2,)), 0)])
def test_the_magnet_pulls_the_policy_back(actions, gru_size):
    settings = {"barrier_weight": 0, "entropy_weight": 0, "magnet_lag": 1, "gru_size": gru_size, "epochs": 2}
    agent = MMD(Box(0, 1, (1,)), actions, settings | {"learning_rate": 1e-3}, seed=0)
    agent.rollouts = 10**9  # The magnet stands still.
    bias = agent.policy.actor.mlp.layers[-1].bias
    with torch.no_grad():
        bias[0] = 1
    obs, ends = np.zeros((256, 1), np.float32), np.ones(256, bool)
    agent.store_transition(obs, agent.select_action(obs), np.zeros(256), obs, ends, ~ends)
    agent.update()
    assert bias[0] < 0.995


def standings_of(wins):
    results = np.stack([wins, np.zeros_like(wins), np.transpose(wins)], axis=2)
    return Standings([Entrant(str(number), "run", number) for number in range(len(wins))], results)


def test_the_equilibrium_of_a_cycle_leaves_out_an_entrant_that_all_beat():
    standings = standings_of([[0, 40, 70, 90], [60, 0, 40, 90], [30, 60, 0, 90], [10, 10, 10, 0]])
    assert [row["equilibrium"] for row in standings.ratings] == [0.25, 0.5, 0.25, 0]
    assert standings.unmet_pairs == 0


def test_pairs_that_have_not_met_go_by_elo_and_are_counted():
    standings = standings_of([[0, 20, 0], [80, 0, 20], [0, 80, 0]])
    assert ([row["equilibrium"] for row in standings.ratings], standings.unmet_pairs) == ([0, 0, 1], 1)


def test_sides_that_are_rated_apart_get_a_mixture_each():
    wins = np.array([[70, 40], [20, 60]])
    results = np.stack([wins, 0 * wins, 100 - wins], axis=2)
    rows = Standings([Entrant("a", "run", 0), Entrant("b", "run", 1)], results, ("x", "y")).ratings
    assert [row["equilibrium"] for row in rows] == pytest.approx([4 / 7, 3 / 7, 2 / 7, 5 / 7], abs=1e-4)


def test_a_best_response_finds_what_a_known_mix_gives_away(tmp_path, relive):
    config = config_of(agent={"name": "mmd"}, league={})
    game = MatrixGame()
    agent = MMD(game.observation_space("row"), game.action_space("row"), config, seed=0)
    with torch.no_grad():
        agent.finished_policy.actor.mlp.layers[-1].bias.copy_(torch.tensor([0.2, 0.2, 0.6]).log())
    write_policy(file := tmp_path / "mix.safetensors", {"": agent}, config, 0)
    (found,) = json.loads(relive("tournament", file, "--exploit-steps", 4_000, "--trust", "--json"))["exploitability"]
    assert found["estimate"] == pytest.approx(2 * 0.6 - 0.2, abs=found["margin"])  # By always playing rock.
    assert found["margin"] < 0.2
    with open(tmp_path / "tournament" / "exploitability.csv", encoding="utf-8-sig") as table:
        assert float(next(csv.DictReader(table))["estimate"]) == found["estimate"]
    with pytest.raises(InputError, match="positive number of minutes"):
        estimate_exploitability(file, minutes=0)


@pytest.mark.parametrize(("flags", "is_greedy"), [((), False), (("--greedy",), True)])
def test_a_person_meets_the_mix_unless_asked_otherwise(tmp_path, relive, monkeypatch, flags, is_greedy):
    league(tmp_path, "openspiel/matrix_rps", "mmd", train__total_timesteps=8).train()
    asked, act = [], ActorCritic.act
    monkeypatch.setattr(ActorCritic, "act", lambda *given, **how: asked.append(how) or act(*given, **how))
    monkeypatch.setattr("builtins.input", lambda _: "0")
    relive("play", tmp_path, *flags)
    assert [how["deterministic"] for how in asked] == [is_greedy]


def test_a_tournament_of_mixed_strategies_has_no_random_opening_and_shows_the_equilibrium(tmp_path, relive):
    league(tmp_path / "run", "openspiel/matrix_rps", "mmd", train__total_timesteps=200).train()
    assert "Equilibrium" in relive("tournament", tmp_path / "run", "--episodes", 10)
    with open(tmp_path / "run" / "tournament" / "ratings.csv", encoding="utf-8-sig") as table:
        assert sum(float(row["equilibrium"]) for row in csv.DictReader(table)) == pytest.approx(1)
