"""Stored settings outlast changes to presets and defaults."""

from typing import Annotated

import pytest
from pydantic import create_model

from relive import load_policy
from relive.agents import get_policy_class
from relive.config import layers as config_layers
from relive.config import loading as config_loading
from relive.config.files import parse_file
from relive.config.run_sections import TrainConfig
from relive.config.stored import as_meant
from relive.core.settings import Formerly

PRESET = """
env: CartPole-v1
agent: {name: dqn, hidden: [8], learning_starts: 10, learning_rate: 0.01}
train: {total_timesteps: 20, eval_episodes: 1, tensorboard: false}
"""
CHANGED = """
env: {id: CartPole-v1, kwargs: {sutton_barto_reward: true}}
agent: {name: ppo, hidden: [4], learning_rate: 0.5, epochs: 2}
train: {total_timesteps: 30, seed: 4}
"""
LONGER = ("--set", "train.total_timesteps=40")
BRIEF = ("--set", "train.total_timesteps=20", "--set", "train.eval_episodes=1", "--set", "train.tensorboard=no")


@pytest.fixture
def preset(tmp_path, monkeypatch):
    (tmp_path / "presets").mkdir()
    monkeypatch.setattr(config_layers, "PRESETS", tmp_path / "presets")
    (tmp_path / "presets/tiny.yaml").write_text(PRESET)
    return tmp_path / "presets/tiny.yaml"


def settings_of(run):
    return parse_file(run / "config.yaml", (run / "config.yaml").read_text())


def add_a_key(monkeypatch):
    """Act as a release in which DQN has a new key whose default is not the old behaviour."""
    dqn = get_policy_class("dqn")
    later = create_model("Later", __base__=dqn.config_class, axes=(Annotated[str, Formerly("old")], "new"))
    for module in ("config.loading", "runs.policies", "config.stored"):
        monkeypatch.setattr(f"relive.{module}.get_policy_cfg_class", lambda _: later)
    monkeypatch.setattr(dqn, "config_class", later)


@pytest.mark.parametrize("source", [[], ["tiny"], ["--config", "mine.yaml"]], ids=["bare", "preset", "extends"])
def test_a_changed_preset_gives_way_to_the_stored_settings(source, preset, relive, tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: tiny\ntrain: {log_interval: 10}")
    relive("train", *(source or ["tiny"]))
    (run,) = (tmp_path / "runs").iterdir()
    expected = settings_of(run)
    expected["train"]["total_timesteps"] = 40
    preset.write_text(CHANGED)
    assert "resumed at step 20" in relive("train", *source, "--resume", *LONGER)
    assert settings_of(run) == expected


def test_the_users_own_settings_apply_or_are_refused(preset, relive, tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: tiny")
    relive("train", "mine.yaml", "--run-dir", "run")
    (tmp_path / "mine.yaml").write_text("extends: tiny\nagent: {learning_rate: 0.25}")
    relive("train", "mine.yaml", "--run-dir", "run", "--resume")
    assert settings_of(tmp_path / "run")["agent"]["learning_rate"] == 0.25
    (tmp_path / "mine.yaml").write_text("extends: tiny\nagent: {gamma: 0.5}")
    assert "agent.gamma is 0.5" in relive("train", "mine.yaml", "--run-dir", "run", "--resume", status=2)


def test_another_preset_is_a_choice_of_the_user(preset, relive):
    relive("train", "tiny", "--run-dir", "run")
    preset.with_name("other.yaml").write_text(CHANGED)
    assert "Cannot resume" in relive("train", "other", "--run-dir", "run", "--resume", status=2)


def test_changed_defaults_give_way(relive, monkeypatch):
    relive("train", "--env", "CartPole-v1", *BRIEF)
    monkeypatch.setattr(config_loading, "DEFAULT_AGENT", "ppo")
    dqn = get_policy_class("dqn")
    monkeypatch.setattr(dqn, "default_replay", {**dqn.default_replay, "n_step": 7, "alpha": 0.1})
    assert "resumed at step 20" in relive("train", "--env", "CartPole-v1", "--resume", *LONGER)


def test_a_key_added_later_has_its_former_value(preset, relive, monkeypatch, tmp_path):
    relive("train", "tiny", "--run-dir", "old")
    add_a_key(monkeypatch)
    assert load_policy("old").config.axes == "old"
    preset.write_text(PRESET.replace("[8]", "[16]"))
    starts = {"fresh": [], "child": ["--init-from", "old"], "own": ["--init-from", "old", "--set", "agent.axes=mine"]}
    starts["again"] = ["--config", "old/config.yaml"]
    for name, flags in (starts | {"old": ["--resume", *LONGER]}).items():
        relive("train", "tiny", "--run-dir", name, *flags)
    axes = {name: settings_of(tmp_path / name)["agent"]["axes"] for name in (*starts, "old")}
    assert axes == {"fresh": "new", "child": "old", "own": "mine", "again": "old", "old": "old"}
    assert "agent.axes" in relive("train", "--run-dir", "old", "--resume", "--set", "agent.axes=new", status=2)


def test_every_section_is_read_as_meant(monkeypatch):
    field = TrainConfig.model_fields["save_buffer"]
    monkeypatch.setattr(field, "metadata", [Formerly(False)])
    assert as_meant({"train": {}})["train"]["save_buffer"] is False
    assert as_meant({"train": {"save_buffer": True}})["train"]["save_buffer"] is True
