"""Whatever a run saves loads again: with odd values, after a move, and after damage."""

import enum
import os
import shutil
import sys
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from relive import load_policy
from relive.config.files import parse_yaml
from relive.config.relocation import relocated
from relive.config.values import is_same
from relive.core import InputError, files
from relive.replay.snapshots import file as snapshot_file
from relive.runs import checkpoints, state_files
from relive.runs.state_files import read_state, write_state
from tests.train.helpers import trainer

BRIEF = {"train__total_timesteps": 20, "train__eval_episodes": 1, "train__tensorboard": False}
LONGER = ("--set", "train.total_timesteps=40")
GAME = """
from gymnasium.envs.classic_control import CartPoleEnv as Game
"""
Level = enum.IntEnum("Level", "EASY HARD")
Colour = enum.Enum("Colour", "RED BLUE")
ODD = {
    "rewards": {(0, 1): 2.0, 0.5: 1, None: 2, True: 3},
    "heights": np.array([[1, np.nan]], np.float32),
    "nan": float("nan"),
    "size": (3, (4, 5)),
    "walls": {(1, 2), (0, 0)},
    "key": b"\xff",
    "scale": np.float32(0.5),
    "level": Level.HARD,
    "words": np.array(["a", "b"]),
    "map": np.zeros((160, 160), np.uint8),
}
received = []


def recording_env(**kwargs):
    received.append(kwargs)
    return gym.make("CartPole-v1")


def recorded(run_dir, kwargs, **options):
    return trainer(run_dir, env__id=f"{__name__}:recording_env", env__kwargs=kwargs, **BRIEF, **options)


def test_odd_arguments_come_back_as_they_were(relive, tmp_path):
    recorded(tmp_path / "run", ODD).train()
    recorded(tmp_path / "run", ODD, resume=True).close()
    for command in (("eval", "run", "--trust", "--episodes", 1), ("train", "--resume", "--run-dir", "run", *LONGER)):
        received.clear()
        relive(*command)
        np.testing.assert_equal(received[0], ODD | {"words": ["a", "b"]})
        assert (received[0]["size"], received[0]["heights"].dtype) == (ODD["size"], np.float32)
    with pytest.raises(InputError, match=r"env\.kwargs\.walls"):
        recorded(tmp_path / "run", ODD | {"walls": {(1, 2)}}, resume=True)


def test_an_object_is_known_by_name_and_missed_aloud(relive, tmp_path):
    recorded(tmp_path / "run", {"colour": Colour.RED}).train()
    recorded(tmp_path / "run", {"colour": Colour.RED}, resume=True).close()
    assert received[-1] == {"colour": Colour.RED}
    with pytest.raises(InputError, match=r"env\.kwargs\.colour"):
        recorded(tmp_path / "run", {"colour": Colour.BLUE}, resume=True)
    with pytest.warns(UserWarning, match=r"env\.kwargs\.colour was a Python object"):
        relive("eval", "run", "--trust", "--episodes", 1)


def test_what_the_first_release_made_of_odd_arguments_is_understood():
    assert state_files._decode({"dict": [[[0, 1], 2.0]]}, {}) == parse_yaml("? [0, 1]\n: 2.0", "") == {(0, 1): 2.0}
    assert is_same({"a": "<set>", "b": [1, 2], "c": "<Colour>"}, {"a": {1}, "b": (1, 2), "c": Colour.RED})


def test_state_that_would_not_load_is_not_saved(tmp_path):
    with pytest.raises(TypeError):
        write_state(tmp_path / "state", {"a": object()})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", [["--config", "new/mine.yaml"], []], ids=["its-command", "bare"])
def test_a_project_can_be_renamed(command, relive, tmp_path, monkeypatch):
    project = tmp_path / "old"
    project.mkdir()
    (project / "moved_game.py").write_text(GAME)
    (project / "stats.json").write_text('{"mean": [0, 0, 0, 0], "std": [1, 1, 1, 2]}')
    (project / "mine.yaml").write_text(
        "extends: debug\nenv: moved_game.py:Game\nagent: {normalize_observations: stats.json}\n"
        "train: {total_timesteps: 20, eval_episodes: 1, eval_max_steps: 20, tensorboard: no}"
    )
    relive("train", "old/mine.yaml", "--run-dir", "old/runs/a")
    project.rename(tmp_path / "new")
    path = list(sys.path)
    relive("eval", "new/runs/a", "--trust", "--episodes", 1)
    monkeypatch.setattr(sys, "path", path)
    assert "resumed at step 20" in relive("train", *command, "--resume", "--run-dir", "new/runs/a", *LONGER)
    assert "--trust" in relive("eval", "new/runs/a", status=2)
    sys.modules.pop("moved_game", None)


def test_paths_from_another_machine_are_found_above_the_run(tmp_path):
    for file in ("data/a.npz", "lib/helper.py", "game/__init__.py", "net.py"):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).touch()
    stored = {
        "code_paths": [r"C:\gone\game", "/gone/game/lib"],
        "env": {"id": "game:Env"},
        "agent": {"encoder": "/gone/game/net.py:Net"},
        "offline": {"path": r"C:\gone\game\data\a.npz"},
        "server": {"certificate": "/gone/nowhere.pem"},
    }
    assert relocated(stored, tmp_path / "runs/a/config.yaml") == stored | {
        "code_paths": [str(tmp_path), str(tmp_path / "lib")],
        "agent": {"encoder": f"{tmp_path / 'net.py'}:Net"},
        "offline": {"path": str(tmp_path / "data/a.npz")},
    }


def test_damage_falls_back_whatever_the_folder_is_called(tmp_path, monkeypatch):
    run, options = tmp_path / "newer-lr", BRIEF | {"train__checkpoint_interval": 10}
    with monkeypatch.context() as later_release:
        later_release.setattr(snapshot_file, "VERSION", 99)
        trainer(tmp_path / "later", **options).train()
    with pytest.raises(InputError, match=r"^\S+ has format version 99"):
        trainer(tmp_path / "later", **options, resume=True)
    trainer(run, **options).train()
    (run / "checkpoints/0000000020/buffer.relive").write_bytes(b"")
    with pytest.warns(UserWarning, match="step 10"):
        trainer(run, **options, resume=True).close()


@pytest.mark.parametrize("hidden", [[32], [5]])
def test_a_best_policy_outlives_a_kill_only_under_the_same_settings(hidden, tmp_path, recwarn):
    trainer(tmp_path, **BRIEF, agent__hidden=[32]).train()
    shutil.rmtree(tmp_path / "checkpoints/0000000020")
    trainer(tmp_path, **BRIEF, agent__hidden=hidden, resume=True).close()
    assert (tmp_path / "checkpoints/best.safetensors").exists() == (hidden == [32])
    assert any("set aside" in str(each.message) for each in recwarn) == (hidden == [5])


def test_a_foreign_file_is_refused_from_its_header(tmp_path, monkeypatch):
    save_file({"weights": torch.zeros(3)}, tmp_path / "model.safetensors", {"format": "pt"})
    monkeypatch.setattr(torch.Tensor, "clone", lambda *_: pytest.fail("a tensor was read"))
    with pytest.raises(InputError, match="not written by relive"):
        load_policy(tmp_path / "model.safetensors")


def test_a_malformed_policy_file_is_refused(relive, tmp_path):
    trainer(tmp_path / "run", **BRIEF).train()
    whole = read_state(tmp_path / "run/checkpoints/best.safetensors")
    changes = [{key: 5.5} for key in ("config", "weights", "action_space", "env_steps", "sides")]
    configs = [{"agent": None}, {"agent": {"name": 3}}, {"env": [1]}, {"env": {"id": 5}}, {"imports": [[]]}]
    for change in changes + [{"config": whole["config"] | each} for each in configs]:
        write_state(tmp_path / "bad.safetensors", whole | change)
        relive("eval", "bad.safetensors", status=2)


def test_a_broken_config_file_is_named_and_can_be_done_without(relive, tmp_path):
    trainer(tmp_path / "run", **BRIEF).train()
    (tmp_path / "run/config.yaml").write_text("agent: [")
    assert "or remove it" in relive("train", "--resume", "--run-dir", "run", status=2)
    (tmp_path / "run/config.yaml").unlink()
    assert "resumed at step 20" in relive("train", "--resume", "--run-dir", "run", *LONGER)


def test_init_from_names_the_agent_and_the_keys_that_differ(relive, tmp_path):
    trainer(tmp_path / "old", **BRIEF).train()
    error = relive("train", "--env", "CartPole-v1", "--agent", "ppo", "--init-from", "old", status=2)
    assert "old is a DQN run" in error
    assert "agent.hidden is [32] there" in error


def test_the_devices_generator_is_seeded_and_resumed(tmp_path, monkeypatch):
    generator, seeds = torch.Generator().manual_seed(1), []
    cuda = SimpleNamespace(
        get_rng_state=lambda _: generator.get_state(), set_rng_state=lambda state, _: generator.set_state(state)
    )
    monkeypatch.setattr(checkpoints, "_backend", lambda _: cuda)
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    trainer(tmp_path, **BRIEF, train__seed=7).train()
    assert seeds[0] == 7
    expected = torch.rand(3, generator=generator)
    trainer(tmp_path, **BRIEF, train__seed=7, resume=True).close()
    assert torch.equal(torch.rand(3, generator=generator), expected)


def test_a_reader_on_windows_only_delays_the_removal_of_a_checkpoint(tmp_path, monkeypatch):
    def replace(source, target, real=os.replace):
        if os.path.basename(source) in held:
            error = PermissionError(13, "Access is denied")
            error.winerror = 5
            raise error
        real(source, target)

    held = {"0000000010"}
    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr(files, "READER_PATIENCE_SECONDS", 0)
    options = BRIEF | {"train__checkpoint_interval": 10, "train__keep_checkpoints": 1, "train__eval_episodes": 0}
    trainer(tmp_path, **options).train()
    assert sorted(os.listdir(tmp_path / "checkpoints")) == ["0000000010", "0000000020"]
    held.clear()
    trainer(tmp_path, **options | {"train__total_timesteps": 30}, resume=True).train()
    assert os.listdir(tmp_path / "checkpoints") == ["0000000030"]
