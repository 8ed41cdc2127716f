"""Other people's environments."""

import sys

import pytest

from relive import InputError, create_env
from relive.train.evaluation.stored_run import evaluate_run
from tests.train.helpers import SUITE_PRESETS, trainer


@pytest.mark.parametrize("preset", SUITE_PRESETS)
def test_each_trains_resumes_and_is_evaluated(preset, tmp_path):
    short = {"system__num_envs": 2, "train__update_frequency": 50, "train__eval_max_steps": 20, "env__mode": "sync"}
    short |= {} if preset.endswith("ppo") else {"agent__learning_starts": 100, "replay__capacity": 300}
    short |= {"env__mode": "native"} if preset == "pong-dqn" else {}
    short |= {"system__num_envs": 1, "train__eval_envs": 1} if preset == "airstriker-dqn" else {}  # A process each.
    first = trainer(tmp_path, preset, train__total_timesteps=200, train__eval_episodes=1, **short).train()
    run = trainer(tmp_path, preset, resume=True, train__total_timesteps=300, train__eval_episodes=1, **short)
    assert run.train().metrics["updates"] > first.metrics["updates"] > 0
    assert len(evaluate_run(tmp_path, episodes=2).returns) == 2
    if preset == "pong-dqn":
        assert run.agent.buffer.nbytes < 2 * 300 * 84 * 84


@pytest.mark.parametrize(
    ("env_id", "module", "extra"),
    [
        ("ALE/Nope-v5", "ale_py", "atari"),
        ("MinAtar/Nope-v1", "minatar", "minatar"),
        ("Nope-Genesis-v0", "stable_retro", "retro"),
        ("FetchNope-v4", "gymnasium_robotics", "robotics"),
    ],
)
def test_a_missing_extra_names_the_install_command(env_id, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"pip install .*\[{extra}\]"):
        create_env(env_id)
