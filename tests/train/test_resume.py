import errno
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

from relive import Trainer, load_config, load_policy
from relive.core import InputError
from relive.replay import PrioritizedReplayBuffer
from relive.runs.state_files import VERSION, DamagedError, read_state, write_state
from tests.train.helpers import rows_of, trainer

OFTEN = {"train__checkpoint_interval": 200}


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[-9] ^= 1
    path.write_bytes(data)


def test_five_resumes_change_no_schedule_count_or_interval(tmp_path):
    options = {"agent__epsilon": {"start": 1, "end": 0.05, "steps": 150}, "train__update_frequency": 6}
    options |= {"train__total_timesteps": 1_200, "train__eval_interval": 0}
    trainer(tmp_path / "whole", **options).train()
    for sitting in range(6):
        run = trainer(tmp_path / "parts", **options, resume=sitting > 0)
        for _ in run.steps():
            break
        assert run.agent.target_synced_at == [0, 252, 504, 750, 750, 1002][sitting]
    keys = ("env_steps", "updates", "epsilon", "replay/size")
    whole, parts = ([[row[key] for key in keys] for row in rows_of(tmp_path / name)] for name in ("whole", "parts"))
    assert parts == whole
    assert {epsilon for _, _, epsilon, _ in parts} == {0.05}


@pytest.mark.parametrize("preset", ["debug", "cartpole-ppo", "pendulum-sac"])
def test_a_checkpoint_holds_the_whole_agent(preset, tmp_path):
    options = {"train__total_timesteps": 600, "agent__normalize_observations": True, "train__eval_episodes": 0}
    first = trainer(tmp_path, preset, **options)
    first.train()
    first.agent.end_episode(np.arange(8))
    with trainer(tmp_path, preset, **options, resume=True) as second:
        assert second.agent.update() == first.agent.update() != {}
        torch.testing.assert_close(second.agent.policy.state_dict(), first.agent.policy.state_dict(), rtol=0, atol=0)


def test_a_conflicting_config_is_refused_by_key(tmp_path):
    trainer(tmp_path).train()
    before = rows_of(tmp_path), (tmp_path / "config.yaml").read_text()
    for key, value in (("agent__hidden", [8]), ("replay__alpha", 0.1), ("train__seed", 5)):
        with pytest.raises(InputError, match=key.replace("__", ".")):
            trainer(tmp_path, resume=True, **{key: value})
    assert (rows_of(tmp_path), (tmp_path / "config.yaml").read_text()) == before
    assert trainer(tmp_path, resume=True).train() is None


@pytest.mark.parametrize("file", ["state.safetensors", "policy.safetensors", "buffer.relive"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(file, tmp_path):
    trainer(tmp_path, **OFTEN).train()
    assert sorted(path.name for path in (tmp_path / "checkpoints").glob("0*")) == [
        "0000000600",
        "0000000800",
        "0000001000",
    ]
    flip_a_byte(tmp_path / "checkpoints/0000001000" / file)
    with (tmp_path / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"env_steps": 12')
    with pytest.warns(UserWarning, match="damaged.*step 800"):
        run = trainer(tmp_path, **OFTEN, resume=True)
    run.train()
    assert [row["env_steps"] for row in rows_of(tmp_path)] == [200, 400, 500, 600, 800, 1000]


def test_a_full_disk_keeps_the_old_checkpoint(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    steps = trainer(tmp_path, **OFTEN, train__keep_checkpoints=1).steps()
    next(steps)
    monkeypatch.setattr(PrioritizedReplayBuffer, "save", full_disk)
    with pytest.raises(OSError, match="No space"):
        next(steps)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["0000000200"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_at_the_end_of_the_step(number, tmp_path):
    run, before = trainer(tmp_path), signal.getsignal(number)
    update = run.agent.update

    def update_and_signal():
        if run.env_steps == 300:
            os.kill(os.getpid(), number)
        return update()

    run.agent.update = update_and_signal
    with pytest.raises(KeyboardInterrupt):
        run.train()
    assert signal.getsignal(number) is before
    with trainer(tmp_path, resume=True) as resumed:
        assert (resumed.env_steps, len(resumed.agent.buffer)) == (300, 300)


def test_init_from_takes_the_weights_and_the_normaliser_only(tmp_path):
    trainer(tmp_path / "old", agent__normalize_observations=True).train()
    with trainer(tmp_path / "new", agent__normalize_observations=True, init_from=tmp_path / "old") as run:
        torch.testing.assert_close(run.agent.policy.state_dict(), load_policy(tmp_path / "old").state_dict())
        torch.testing.assert_close(run.agent.target.state_dict(), run.agent.policy.network.state_dict())
        assert (run.agent.env_steps, len(run.agent.buffer)) == (0, 0)
    with pytest.raises(InputError, match="do not fit"):
        trainer(tmp_path / "wide", agent__hidden=[99], init_from=tmp_path / "old")


def test_state_files_keep_types_and_notice_any_changed_byte(tmp_path):
    state = {"a": (1, [None, float("inf"), 2**100]), 3: np.array(7, np.uint8), "t": torch.ones(2, 3).T}
    write_state(tmp_path / "state", state)
    assert repr(read_state(tmp_path / "state")) == repr(state)
    data = (tmp_path / "state").read_bytes()
    for at in range(len(data)):
        (tmp_path / "state").write_bytes(data[:at] + bytes([data[at] ^ 0x41]) + data[at + 1 :])
        with pytest.raises(DamagedError):
            read_state(tmp_path / "state")


@pytest.mark.parametrize("agent", ["dqn", "ppo", "sac"])
@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_run_folders_of_every_format_version_resume(version, agent, tmp_path):
    run_dir = shutil.copytree(Path(__file__).parents[1] / "fixtures" / f"runs-v{version}" / agent, tmp_path / "run")
    before = rows_of(run_dir)
    run = Trainer(load_config(run_dir / "config.yaml", {"train.total_timesteps": 80}), run_dir, resume=True)
    torch.testing.assert_close(run.agent.policy.state_dict(), load_policy(run_dir).state_dict())
    assert (run.env_steps, run.agent.updates) == (40, before[-1]["updates"])
    assert run.train().metrics.get("replay/size", 80) == 80
    assert rows_of(run_dir)[: len(before)] == before


def test_sigterm_in_the_body_of_the_users_loop_saves(tmp_path):
    def sweep():
        for _ in trainer(tmp_path, train__log_interval=100).steps():
            assert signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL
            signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Ray leaves a handler behind.
    with pytest.raises(KeyboardInterrupt):
        sweep()
    assert (tmp_path / "checkpoints" / "0000000100").is_dir()
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
