import numpy as np
import pytest

from relive import load_policy
from relive.core import InputError
from relive.replay import ReplayBuffer
from relive.train.sources.data_sets import read_data_set
from tests.train.helpers import rows_of, trainer

CUES = np.tile(np.float32([[-1], [1]]), (100, 1))
ACTIONS = np.arange(200) // 2 % 2
TRANSITIONS = {
    "obs": CUES,
    "actions": ACTIONS,
    "rewards": ((CUES[:, 0] > 0) == ACTIONS).astype(float),
    "next_obs": 0 * CUES,
    "terminals": np.ones(200, bool),
}


def offline(tmp_path, path, agent="dqn", updates=200, **options):
    config = {
        "agent": {"name": agent, "hidden": [16], "learning_rate": 0.01, "batch_size": 16},
        "replay": {} if agent == "sac_belief_seq" else {"capacity": 5},
        "offline": {"path": str(path), "updates": updates},
        "train": {"log_interval": 10},
    }
    return trainer(tmp_path / "run", config, **options)


@pytest.mark.parametrize("form", ["npz", "snapshot"])
def test_dqn_learns_from_stored_steps_with_no_env(form, tmp_path):
    np.savez(tmp_path / "data.npz", **TRANSITIONS)
    buffer = ReplayBuffer(200)
    buffer.add(*TRANSITIONS.values(), np.zeros(200, bool))
    buffer.save(tmp_path / "data.snapshot")
    run = offline(tmp_path, tmp_path / f"data.{form}", agent__epsilon={"start": 1, "end": 0, "steps": 400})
    metrics = run.train().metrics
    assert (metrics["updates"], metrics["replay/size"], metrics["epsilon"]) == (200, 180, 0.5)
    assert metrics["holdout_loss"] < 0.01 * rows_of(run.run_dir)[0]["holdout_loss"]
    assert load_policy(run.run_dir).act([[-1], [1]]).tolist() == [0, 1]
    assert offline(tmp_path, tmp_path / f"data.{form}", updates=210, resume=True).train().metrics["updates"] == 210


@pytest.mark.parametrize("agent", ["dqn", "sac", "sac_belief_seq"])
def test_behaviour_cloning_needs_no_reward(agent, tmp_path):
    actions = (CUES[:, 0] < 0).astype(int) if agent == "dqn" else -0.5 * CUES
    np.savez(tmp_path / "data.npz", **TRANSITIONS | {"actions": actions, "rewards": np.zeros(200)})
    spaces = {} if agent == "dqn" else {"action": {"type": "box", "shape": [1], "low": -1, "high": 1}}
    run = offline(tmp_path, tmp_path / "data.npz", agent, 100, agent__imitation_weight=100, offline__spaces=spaces)
    assert np.isfinite(run.train().metrics["holdout_loss"])
    np.testing.assert_allclose(load_policy(run.run_dir).act(CUES[:2]), actions[:2], atol=0.1)


@pytest.mark.parametrize(
    "arrays",
    [
        {"obs": [0, 1, 2, 5, 6], "actions": [7, 8, 0, 9, 0], "terminals": [0, 0, 1, 0, 0]},
        {"observations": [0, 1, 5], "next_observations": [1, 2, 6], "actions": [7, 8, 9], "terminals": [0, 1, 0]},
        {"obs": [0, 1, 2, 5, 6], "actions": [7, 8, 9], "terminals": [0, 0, 1, 0, 0], "timeouts": [0, 0, 0, 0, 1]},
    ],
)
def test_each_npz_layout_gives_the_same_episodes(arrays, tmp_path):
    np.savez(tmp_path / "data.npz", **arrays)
    episodes, _ = read_data_set(str(tmp_path), ())
    found = [(each.states.tolist(), each.actions.tolist(), each.terminated) for each in episodes]
    assert found == [([0, 1, 2], [7, 8], True), ([5, 6], [9], False)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": np.zeros(200)}, "Did you mean 'rewards'"),
        ({"actions": ACTIONS[:9]}, "lengths"),
        ({"rewards": np.full(200, np.nan)}, "rewards.*nan"),
        ({"obs": CUES * np.inf}, "not finite"),
        ({"obs": np.array([{}] * 200)}, "pickle"),
    ],
)
def test_bad_data_is_refused_by_cause(change, message, tmp_path):
    np.savez(tmp_path / "data.npz", **TRANSITIONS | change)
    with pytest.raises(InputError, match=message):
        offline(tmp_path, tmp_path / "data.npz")


def test_flags_belong_to_steps_when_all_arrays_have_one_length(tmp_path):
    flags = {"terminals": np.array([[0], [1], [0], [0], [0]]), "timeouts": [0, 0, 0, 0, 1]}
    np.savez(tmp_path / "a.npz", obs=np.arange(5.0), actions=np.zeros(5, int), rewards=[1, 10, 2, 3, 4], **flags)
    ended, cut = read_data_set(str(tmp_path / "a.npz"), ())[0]
    assert (ended.rewards.tolist(), ended.terminated) == ([1, 10], True)
    assert (cut.states.tolist(), cut.rewards.tolist(), cut.terminated) == ([2, 3, 4], [2, 3], False)
