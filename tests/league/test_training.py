import json
from copy import deepcopy

import numpy as np
import pytest
import torch

from relive import InputError, load_config, load_policy
from relive.agents.common.remote_actor import frozen_weights
from relive.core.steps import Steps
from relive.league.games.game import Game
from relive.league.pool.opponents import Opponents
from relive.league.pool.snapshots import Snapshots
from relive.league.rating.evaluation import against_script
from tests.league.helpers import TEAMS, league, watch
from tests.train.helpers import rows_of

AMBUSH, DOUBLES = "tests.league.games:Ambush", "tests.league.games:Doubles"


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_the_learner_is_paid_for_the_opponents_turn_and_each_role_has_its_policy(agent, tmp_path):
    run = league(tmp_path, AMBUSH, agent)
    seen = watch(run)
    run.train()
    hunter = Steps.joined([steps for side, steps in seen if side == "hunter"])
    rows = np.column_stack([hunter.obs, hunter.reward, hunter.next_obs, hunter.terminated])
    assert np.unique(rows, axis=0).tolist() == [[0, 0.25, 2, False], [2, -1, 4, True]]
    assert all(each.updates for each in run.agents.values())
    assert load_policy(tmp_path, side="prey").action_space.n == 3
    with pytest.raises(InputError, match="hunter, prey"):
        load_policy(tmp_path)
    rates = {key: value for row in rows_of(tmp_path) for key, value in row.items() if key.endswith("0000/win_rate")}
    assert rates == {"opponent/prey/0000/win_rate": 0, "opponent/hunter/0000/win_rate": 1}


def test_teams_obey_masks_lose_a_player_early_and_learn(tmp_path):
    settings = {"league__sides": TEAMS, "league__outcome": "info.goals", "league__alternation_steps": 500}
    settings |= {"league__eval_opponent": "tests.league.games:NeverScores", "train__total_timesteps": 2_000}
    run = league(tmp_path, DOUBLES, agent__learning_rate=0.01, agent__gamma=0, **settings)
    seen = watch(run)
    report = run.train()
    steps = Steps.joined([steps for _, steps in seen])
    (time, place), next_time = steps.obs["observation"].T, steps.next_obs["observation"][:, 0]
    assert np.array_equal(place, steps.env_ids % 2)
    assert np.array_equal(next_time, time + 1)
    assert np.array_equal(steps.terminated, (place == 1) | (time == 2))
    assert set(time[place == 1]) == {0}
    assert steps.action[-200:, 1].mean() > 0.8
    assert report.metrics["eval/blue/win_rate"] == 1


@pytest.mark.parametrize(("outcome", "winner"), [("return", "red"), ("tests.league.games:blue_always_wins", "blue")])
def test_the_outcome_says_what_a_win_is(outcome, winner, tmp_path):
    with league(tmp_path, DOUBLES, league__sides=TEAMS, league__outcome=outcome) as run:
        result = against_script(Game(run.config), [run.agent.policy] * 2, run.config, 8, 0)
    assert (result.info[f"{winner}/win_rate"], result.info["win_rate"]) == (1, 0.5)


def test_training_leaves_a_snapshot_unchanged(tmp_path):
    run = league(tmp_path)
    before = frozen_weights(run.agent)
    run.train()
    (cached,), (stored,) = run.source.snapshots.weights([0], ""), Snapshots(tmp_path / "snapshots", 1).weights([0], "")
    for name, now in run.agent.policy.state_dict().items():
        assert torch.equal(before[name], cached[name])
        assert torch.equal(before[name], stored[name])
        assert not now.numel() or not torch.equal(before[name], now)


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_the_stacked_pass_gives_each_opponent_its_own_move(agent, tmp_path):
    greedy = {"agent__epsilon": 0} if agent == "dqn" else {}
    with league(tmp_path, agent=agent, **greedy) as run:
        policies, rng = {name: deepcopy(run.agent.policy) for name in "abc"}, np.random.default_rng(0)
    for policy in policies.values():
        for parameter in policy.parameters():
            # So large that a drawn move is the best one.
            parameter.data.copy_(torch.from_numpy(rng.normal(size=parameter.shape) * 1e4))
    opponents, names = Opponents(run.agent.policy, rng), rng.choice(list("abc"), 60).tolist()
    opponents.hold({name: policy.state_dict() for name, policy in policies.items()}, ())
    obs = {
        "observation": rng.integers(2, size=(60, 3, 3, 2)),
        "action_mask": rng.integers(2, size=(60, 9)) | np.eye(9, dtype=int)[0],
    }
    obs = {key: part.astype(np.int8) for key, part in obs.items()}
    assert opponents._stack is not None
    alone = {name: policy.act(obs) for name, policy in policies.items()}
    moves = opponents.act(names, obs, np.arange(60), np.zeros(60))
    assert moves.tolist() == [alone[name][row] for row, name in enumerate(names)]


@pytest.mark.parametrize("assignment", ["per_env", "per_episode", "per_rollout", "single"])
def test_each_assignment_reports_on_its_opponents(assignment, tmp_path):
    shares = {"league__scripted": {"random": 0.25}, "league__current_share": 0.25, "league__opening_moves": 2}
    run = league(tmp_path, league__assignment=assignment, league__alternation_steps=80, **shares)
    run.train()
    keys = {key for row in rows_of(tmp_path) for key in row if key.startswith("opponent/")}
    opponents = {key.split("/")[1] for key in keys}
    assert {"random", "current"} < opponents
    assert keys >= {f"opponent/random/{measure}" for measure in ("games", "win_rate", "learning")}
    assert assignment == "per_episode" or (len(set(run.source.plan.dealt)) == 1) == (assignment != "per_env")


def test_a_resumed_league_has_the_same_pool_and_ratings_and_reads_each_snapshot_once(tmp_path):
    settings = {"league__pool_size": 3, "league__selection": "prioritized", "league__assignment": "per_episode"}
    first = league(tmp_path, train__total_timesteps=1_300, **settings)
    first.train()
    second = league(tmp_path, resume=True, train__total_timesteps=1_390, **settings)
    assert second.source.pool == first.source.pool
    assert second.source.records.state_dict() == first.source.records.state_dict()
    assert json.loads((tmp_path / "league.json").read_text())["snapshots"] == first.source.records.history
    second.train()
    assert second.source.snapshots.reads == 3


def test_a_running_game_keeps_its_opponent_when_the_pool_is_refreshed(tmp_path):
    run = league(tmp_path, league__refresh_steps=8, league__pool_size=2, league__exploration=1)
    seen, opponents = watch(run), {}
    run.train()
    steps = Steps.joined([steps for _, steps in seen])
    (tags,) = steps.extras.values()
    for stream, tag, ended in zip(steps.env_ids, tags, steps.terminated, strict=True):
        assert opponents.setdefault(stream, tag) == tag
        if ended:
            del opponents[stream]
    assert len(set(tags)) == 4


@pytest.mark.parametrize(
    ("game", "overrides", "message"),
    [
        ("conect_four_v3", {}, "connect_four_v3"),
        ("tests.toys:Counter", {}, "needs a PettingZoo game"),
        (DOUBLES, {"league__sides": {"a": ["red_0"], "b": ["blue_0"]}}, "must be on one side"),
        (AMBUSH, {"league__shared_policy": True}, "different spaces"),
        (AMBUSH, {"league__scripted": {"connect4-tactical": 0.1}}, "plays only"),
        (AMBUSH, {"league__scripted": {"random": 0.6}, "league__current_share": 0.6}, "more than 1"),
    ],
)
def test_refusals(game, overrides, message, tmp_path):
    with pytest.raises(InputError, match=message):
        league(tmp_path / "run", game, **overrides)
    assert not (tmp_path / "run").exists()


def test_the_info_of_a_player_who_left_early_does_not_decide():
    config = {"env": {"id": "tests.league.games:Doubles"}, "league": {"sides": TEAMS, "outcome": "info.goals"}}
    game = Game(load_config(config))
    table = game.new_table(0)
    table.reset(0)
    while table.waiting:
        table.play({player: np.array([(table.env.time + 1) % 3, int(player == "red_1")]) for player in table.waiting})
    assert game.score(table) == 0.5
