"""`relive record`, and the commands that lead from its file to a fine-tuned agent."""

import json
import shlex

import gymnasium as gym
import numpy as np
import pygame
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from relive import InputError, load_config, load_policy
from relive.replay import load
from relive.replay.storage.export import episodes_of
from relive.train.recording.keyboard import KeyboardPlayer
from relive.train.recording.keys import Keys
from tests.train.helpers import rows_of

ENV = ("--env", f"{__name__}:Signal")
QUICK = ("--set", "train.tensorboard=false", "--set", "train.eval_episodes=2")


class Signal(gym.Env):
    """Pays for naming the sign of a number."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)

    def __init__(self, length=4, render_mode=None):
        self.length = length
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        reward = float(action == sign(self.obs))
        return self.observe(), reward, self.time == self.length, False, {}

    def observe(self):
        self.obs = self.np_random.choice([-1, -0.5, 0.5, 1], 1).astype(np.float32)
        return self.obs

    def render(self):
        return np.zeros((2, 2, 3), np.uint8)


def sign(obs):
    (number,) = obs
    return int(number > 0)


def signs(batch):
    return (batch[:, 0] > 0).astype(int)


def out_of_range(obs):
    return 7


class Tiring:
    """Keeps a state within an episode."""

    def __init__(self):
        self.steps = 0

    def act(self, obs):
        self.steps += 1
        return int(self.steps < 3)


def episodes_in(file):
    return list(episodes_of(load(file)))


def command_after(label, output):
    return shlex.split(output.partition(f"{label}: relive ")[2].splitlines()[0])


def test_the_printed_commands_lead_from_a_script_to_a_fine_tuned_agent(relive, tmp_path):
    output = relive("record", *ENV, "--set", "env.kwargs.length=3", "--script", f"{__name__}:sign", "--steps", 200)
    (data,) = (tmp_path / "demos").iterdir()
    assert [len(episode.rewards) for episode in episodes_in(data)] == [3] * 66 + [2]
    assert [episode.terminated for episode in episodes_in(data)][-2:] == [True, False]

    small = ("--set", "agent.hidden=[16]", "--set", "offline.updates=100", "--set", "agent.learning_rate=0.03")
    output = relive(*command_after("Clone it with", output), *small, *QUICK, "--run-dir", "clone")
    last = rows_of(tmp_path / "clone")[-1]
    assert (last["holdout_accuracy"], last["eval/mean_return"]) == (1, 3)

    fine_tune = (*command_after("Fine-tune it with", output), *QUICK, "--set", "train.total_timesteps=300")
    for name, agent in {"chosen": (), "dqn": ("--agent", "dqn")}.items():
        relive(*fine_tune, *agent, "--run-dir", name)
        last = rows_of(tmp_path / name)[-1]
        assert last["updates"] > 0
        assert last["mean_return"] > 2.8  # From scratch, both explore at about 1.5.
        assert load_config(tmp_path / name / "config.yaml").demonstrations.path == str(data)
    relive("train", "--resume", "--run-dir", "dqn", "--set", "train.total_timesteps=320")

    relive("record", "--policy", "clone", "--trust", "--episodes", 2, "-o", "again.relive")
    assert [episode.rewards.sum() for episode in episodes_in("again.relive")] == [3, 3]
    data.unlink()
    assert "demonstrations.share to 0" in relive(*fine_tune, status=2)


def test_scripts_for_batches_and_with_a_state_play_and_nothing_is_overwritten(relive):
    record = ("record", *ENV, "--episodes", 2, "-o", "play.relive", "--script")
    relive(*record, f"{__name__}:signs")
    assert "--append" in relive(*record, "random", status=2)
    relive(*record, f"{__name__}:Tiring", "--append")
    episodes = episodes_in("play.relive")
    assert [episode.rewards.sum() for episode in episodes[:2]] == [4, 4]
    assert [episode.actions.tolist() for episode in episodes[2:]] == [[1, 1, 0, 0]] * 2


def test_a_recording_can_be_a_minari_data_set(relive, monkeypatch, tmp_path):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    record = ("record", *ENV, "--script", f"{__name__}:sign", "--episodes", 3, "--minari", "signal/play-v0")
    relive(*record)
    assert [episode.rewards.sum() for episode in minari.load_dataset("signal/play-v0")] == [4, 4, 4]
    assert "exists" in relive(*record, status=2)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--script", f"{__name__}:out_of_range"), "7, lies outside"),
        (("--script", f"{__name__}:ENV"), "expected a function"),
        (("--script", "random", "--keys", "a=1"), "for the keyboard"),
        (("--keys", "a=2"), "no action of Discrete(2)"),
        (("--keys", "nokey=1"), "no key 'nokey'"),
    ],
)
def test_a_recording_is_refused_with_its_cause(relive, monkeypatch, tmp_path, flags, cause):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    assert cause in relive("record", *ENV, *flags, status=2)
    assert not list(tmp_path.rglob("*.relive"))


def test_keys_play_backspace_drops_an_episode_and_escape_saves(relive, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    taps, act = iter(["a", "backspace", *"adda", "d", "escape"]), KeyboardPlayer.act

    def act_after_a_tap(*arguments):
        key = pygame.key.key_code(next(taps))
        for kind in (pygame.KEYDOWN, pygame.KEYUP):
            pygame.event.post(pygame.event.Event(kind, key=key))
        return act(*arguments)

    monkeypatch.setattr(KeyboardPlayer, "act", act_after_a_tap)
    relive("record", *ENV, "--keys", "a=0,d=1", "--fps", 1_000, "-o", "play.relive")
    assert [episode.actions.tolist() for episode in episodes_in("play.relive")] == [[0, 1, 1, 0], [1]]


class Plain(Signal):
    """Draws, but takes no render mode."""

    def __init__(self):
        super().__init__()


def test_an_env_that_takes_no_render_mode_can_be_played(relive, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(KeyboardPlayer, "act", lambda self, obs, *_: self._draw(obs)[0, :1, 0].astype(int))
    assert "Saved 4 steps" in relive("record", "--env", f"{__name__}:Plain", "--episodes", 1)


def test_the_usual_keys_of_mixed_actions(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    pygame.display.init()
    keys = Keys(Dict(jump=Discrete(2), move=Box(-2, 2, (2,))), None, None)
    action = keys.action([pygame.K_RIGHT, pygame.K_SPACE, pygame.K_LEFT])
    assert (action["jump"].tolist(), action["move"].tolist()) == ([1], [[-2, 0]])
    assert Keys(Dict(jump=Discrete(2), move=Box(-2, 2, (2,))), keys.describe(), None).bindings == keys.bindings
    with pytest.raises(InputError, match="drops an episode"):
        Keys(Discrete(2), "backspace=1", None)
    pygame.display.quit()


def godot_demos(folder):
    """Heads: a choice of three, two controls and a button."""
    obs = np.random.default_rng(0).choice([-1.0, 1.0], (10, 6, 2))
    actions = np.concatenate([1 + obs[:, :-1, :1], obs[:, :-1] / 2, obs[:, :-1, 1:]], 2)
    (folder / "demos.json").write_text(json.dumps(list(zip(obs.tolist(), actions.tolist(), strict=True))))
    return "train", "--data", "demos.json", "--set", "agent.hidden=[16]", "--set", "train.tensorboard=false"


class Heads(gym.Env):
    observation_space = Box(-np.inf, np.inf, (2,))
    action_space = Dict([("tool", Discrete(3)), ("move", Box(-1, 1, (2,))), ("grab", Discrete(2))])

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, np.float32), {}

    def step(self, action):
        return np.zeros(2, np.float32), 0.0, True, False, {}


def test_a_clone_without_an_env_keeps_the_order_of_the_heads_and_says_what_it_fits(relive):
    relive("record", "--env", f"{__name__}:Heads", "--script", "random", "-o", "play.relive")
    output = relive("train", "--data", "play.relive", "--set", "offline.updates=1", *QUICK[:2], "--run-dir", "clone")
    assert list(load_policy("clone").action_space) == ["tool", "move", "grab"]
    assert "clone again, with its --env" in output


def test_iql_trains_with_the_settings_that_its_data_suggests(relive, tmp_path):
    relive("record", *ENV, "--set", "env.kwargs.length=100", "--script", "random", "--episodes", 2, "-o", "play.relive")
    output = relive("train", "--data", "play.relive", "--agent", "iql", "--set", "offline.updates=2", *QUICK)
    assert "n-step(5," in output


def test_godots_flat_actions_go_to_the_heads_of_the_env(relive, tmp_path):
    short = ("--set", "offline.updates=100", "--set", "agent.learning_rate=0.03")
    relive(*godot_demos(tmp_path), "--env", f"{__name__}:Heads", *short, "--run-dir", "clone")
    action = load_policy("clone").act(np.array([[1, -1], [-1, 1]], np.float32))
    assert (action["tool"].tolist(), action["grab"].tolist()) == ([2, 0], [0, 1])
    np.testing.assert_allclose(action["move"], [[0.5, -0.5], [-0.5, 0.5]], atol=0.1)


def test_godots_heads_are_guessed_only_with_a_warning_and_broken_demos_are_refused(relive, tmp_path):
    train = godot_demos(tmp_path)
    with pytest.warns(UserWarning, match=r"guessed as Tuple\(Discrete\(3\), Box\(-1.0, 1.0, \(3,\)"):
        relive(*train, "--set", "offline.updates=1")
    assert "has 4 numbers" in relive(*train, "--set", "offline.spaces.action={type: discrete, n: 3}", status=2)
    (tmp_path / "demos.json").write_text("[[[[0], [1]], [[0], [1]]]]")
    assert "episode 1 has 2 observations" in relive(*train, status=2)
    (tmp_path / "demos.json").write_text('[[[[0], ["(1, 2)"]], [[0]]]]')
    assert "'(1, 2)' in episode 1's observations" in relive(*train, status=2)
