"""`--help` and its examples, and `relive list`."""

import re
import shlex
import threading
from itertools import cycle

import pygame
import pytest
from typer.main import get_command

from relive import Trainer, load_config
from relive.agents import POLICY_REGISTRY
from relive.cli.app import app
from relive.cli.examples import EXAMPLES, FIRST_STEPS
from relive.config.files import parse_yaml
from relive.config.keys import buffer_keys
from relive.replay import BUFFER_REGISTRY

MY_ENV = """
import gymnasium as gym
import numpy as np

class MyEnv(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.obs.copy(), {}

    def step(self, action):
        return self.obs.copy(), float(action == (self.obs[0] > 0)), True, False, {}
"""
MY_AGENTS = """
from relive.agents import DQN, DQNConfig, register_agent

class CautiousConfig(DQNConfig):
    caution: float = 0.25
    '''How much a loss counts beyond a gain.'''

@register_agent("cautious")
class Cautious(DQN):
    '''For games where [one] mistake ends everything.

    A detail.
    '''
    config_class = CautiousConfig

@register_agent("silent")
class Silent(DQN):
    pass
"""
# Appended to each example of a command, so that it ends soon and by itself.
SHORTER = {
    "train": "--set train.total_timesteps=200 --set train.eval_episodes=1",
    "tune": "--trials 1 --seeds 1 --jobs 1 --set train.total_timesteps=200 --set train.eval_episodes=1",
    "eval": "--episodes 1 --set train.eval_max_steps=3",
    "watch": "--episodes 1 --fps 1000 --set train.eval_max_steps=3",
    "record": "--steps 3",
    "tournament": "--episodes 2 --no-output-heatmap",
    "serve": "--port 0",
}
# These take seconds to start, and their own tests run them in the same way.
ONLY_PARSED = ("check", "export")


def test_the_help_of_every_command_shows_its_examples_on_one_line_each(relive, monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    assert {command.name for command in app.registered_commands} == set(EXAMPLES)
    for arguments, examples in [([], FIRST_STEPS), *(([name], each) for name, each in EXAMPLES.items())]:
        assert examples
        assert set(examples) <= {line.strip() for line in relive(*arguments, "--help").splitlines()}
    assert all(step.endswith("--help") or step in EXAMPLES[step.split()[1]] for step in FIRST_STEPS)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_example_runs(relive, tmp_path, monkeypatch):
    (tmp_path / "my_env.py").write_text(MY_ENV)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    # In place of a person, and of a game that connects.
    presses = cycle([pygame.event.Event(pygame.KEYDOWN, key=pygame.K_LEFT), pygame.event.Event(pygame.NOEVENT)])
    monkeypatch.setattr("pygame.event.poll", lambda: next(presses))
    monkeypatch.setattr("builtins.input", lambda prompt: "q")
    monkeypatch.setattr("relive.remote.server.playing.PolicyServer.serve", lambda self, goes_on: None)
    for name, examples in EXAMPLES.items():
        if name == "control":
            endless = Trainer({"train": {"max_seconds": 600, "total_timesteps": 10**9}}, "runs/cartpole", resume=True)
            training = threading.Thread(target=endless.train, daemon=True)
            training.start()
        if name == "serve":
            monkeypatch.setattr("relive.train.Trainer.steps", lambda self: iter(()))
        for example in examples:
            arguments = shlex.split(example)[2:]
            if name in ONLY_PARSED:
                get_command(app).commands[name].make_context(name, arguments)
            else:
                assert relive(name, *arguments, *SHORTER.get(name, "").split()), example
        if name == "control":
            training.join()
    written = ("cartpole.gif", "all.html", "play.relive", "runs/cartpole/report.html")
    assert all((tmp_path / file).is_file() for file in written)


@pytest.fixture
def my_agents(tmp_path):
    (tmp_path / "listed_agents.py").write_text(MY_AGENTS)
    (tmp_path / "mine.yaml").write_text("imports: [listed_agents.py]")
    yield
    for name in ("cautious", "silent"):
        POLICY_REGISTRY.pop(name, None)


def test_list_says_what_each_agent_is_for_also_a_users(relive, my_agents):
    rows = dict(re.findall(r"^  (\w+) +(.+)$", relive("list", "agents", "--config", "mine.yaml"), re.MULTILINE))
    assert set(rows) == {"auto", *POLICY_REGISTRY}
    assert "continuous actions" in rows["sac"]
    assert rows["cautious"] == "For games where [one] mistake ends everything."
    assert "no docstring" in rows["silent"]
    keys = relive("list", "keys", "Cautious", "--import", "listed_agents.py")
    assert "agent.caution = 0.25\n      How much a loss counts beyond a gain." in keys


def test_a_broken_plug_in_hides_no_other_agent(relive, monkeypatch):
    monkeypatch.setitem(POLICY_REGISTRY._installed(), "broken", "no_such_module:Agent")
    assert re.search(r"broken +Cannot be imported.*\n(.*\n)*  ppo", relive("list", "agents"))


@pytest.mark.parametrize("agent", ["dqn", "ppo", "tqc", "recurrent_dqn", "contrastive"])
def test_the_listed_defaults_of_an_agent_are_those_that_a_run_gets(agent, relive):
    listed = dict(re.findall(r"^  (\S+) = (.+)$", relive("list", "keys", agent), re.MULTILINE))
    config = load_config({"agent": {"name": agent}}).plain()
    assert ("replay.buffer_name" in listed) == (agent != "ppo")
    for section in ("agent", "replay", "train"):
        for key, value in config[section].items():
            if not isinstance(value, dict) and (section != "train" or f"train.{key}" in listed):
                assert parse_yaml(listed[f"{section}.{key}"], key) == value, key


def test_every_key_has_a_meaning(relive, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    agents = [name for name, cls in POLICY_REGISTRY.items() if cls.__module__.startswith("relive.")]
    for name in [[], *([agent] for agent in agents)]:
        out = relive("list", "keys", *name)
        assert not re.findall(r"^  (\S+) = .*\n(?!      )", out, re.MULTILINE)
        assert max(len(line) for line in out.splitlines() if line.startswith("      ")) <= 60
    buffers = [name for name, cls in BUFFER_REGISTRY.items() if cls.__module__.startswith("relive.")]
    assert not [key.name for name in buffers for key in buffer_keys(name) if not key.meaning]


def test_keys_can_be_searched_and_a_wrong_name_is_refused(relive):
    found = relive("list", "keys", "clip_range")
    assert re.match(r".*ppo.*:\n  agent.clip_range = 0.2", found)
    assert "dqn" not in found
    assert "train.seed = 0" in relive("list", "keys", "train.seed")
    assert "Did you mean 'league'" in relive("list", "keys", "leage", status=2)
    assert "Did you mean 'agents'" in relive("list", "agent", status=2)
    assert "relive list keys ppo" in relive("list", "agents", "ppo", status=2)
