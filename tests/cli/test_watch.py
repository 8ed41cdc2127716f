"""`relive watch`, in a window of SDL's that no screen shows."""

import re
import sys
import threading

import gymnasium as gym
import numpy as np
import pygame
import pytest

from relive.runs import following
from relive.train.evaluation.rendering import observation_drawer
from relive.train.evaluation.window import Window
from tests.godot.stand_in import Game, free_port
from tests.train.helpers import trainer

pytestmark = pytest.mark.filterwarnings("ignore:.*render_modes")

RED, BLUE = (255, 0, 0), (0, 0, 255)


class Blind(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.zeros(1, np.float32), 1.0, self.time == 3, False, {}


class Flag(Blind):
    """Draws, though its metadata does not say so."""

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def render(self):
        return np.array([[RED, BLUE]], np.uint8)


class OwnWindow(Flag):
    metadata = {"render_modes": ["human"]}  # noqa: RUF012

    def render(self):
        print("drawn for a", self.render_mode)


class OldGym(Blind):
    metadata = {"render.modes": ["human"]}  # noqa: RUF012

    def render(self, mode="human"):
        print("drawn for a", mode)


class Text(Blind):
    """Takes no render mode."""

    def render(self):
        return f"[time {self.time}]"


class Board(gym.Env):
    """Cannot draw, and its observation would look black."""

    observation_space, action_space = gym.spaces.Box(0, 3, (2, 2), np.uint8), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.uint8([[0, 3], [0, 3]]), {}

    def step(self, action):
        return self.reset()[0], 1.0, True, False, {}


@pytest.fixture
def shown(monkeypatch):
    """The window's pixels [W, H, 3] after each frame."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    frames, show = [], Window.show

    def spy(self, *arguments):
        show(self, *arguments)
        frames.append(pygame.surfarray.array3d(self._window.get_surface())[::16, ::16])

    monkeypatch.setattr(Window, "show", spy)
    return frames


def trained(folder, env_id, preset="debug", **overrides):
    if isinstance(cls := env_id, type):
        env_id = f"Watched{cls.__name__}-v0"
        if env_id not in gym.registry:
            gym.register(env_id, cls)
    trainer(folder, preset, env__id=env_id, train__total_timesteps=64, train__eval_episodes=0, **overrides).train()
    return folder


def test_the_window_shows_each_frame_the_right_way_round(relive, shown, tmp_path):
    out = relive("watch", trained(tmp_path / "run", Flag), "--episodes", 2, "--fps", 1_000)
    assert "episode 2: return 3 in 3 steps (greedy policy of step 64)" in out
    assert len(shown) == 6
    assert (tuple(shown[0][5, 10]), tuple(shown[0][-5, 10])) == (RED, BLUE)


def test_a_run_that_is_training_lends_its_policy_before_any_checkpoint(relive, shown, tmp_path, monkeypatch):
    monkeypatch.setattr(following, "_SECONDS_BETWEEN_LOOKS", 0.01)
    endless = {"train__total_timesteps": 10**9, "train__eval_episodes": 0, "train__checkpoint_interval": 0}
    run = trainer(tmp_path / "run", env__id="relive/CartPole-v1", **endless)
    (training := threading.Thread(target=run.train)).start()
    loaded, show = [], Window.show

    def quit_at_a_newer_policy(self, frame, title, until):
        loaded.append(int(re.search(r"step ([\d,]+)", title)[1].replace(",", "")))
        show(self, frame, title, until)
        if loaded[-1] > loaded[0]:
            pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=pygame.K_ESCAPE))

    monkeypatch.setattr(Window, "show", quit_at_a_newer_policy)
    try:
        relive("watch", run.run_dir, "--episodes", 1_000)  # The trainer may have to compile first.
        assert not (run.run_dir / "checkpoints").exists()
    finally:
        run.mailbox.post("quit", None, lambda _: None)
        training.join()
    assert loaded[-1] > loaded[0]
    assert not list(run.run_dir.glob("*.safetensors"))


def test_a_league_plays_itself_or_a_script_from_either_side(relive, shown, tmp_path):
    run = trained(tmp_path / "run", "tictactoe_v3", "tictactoe-league")
    assert re.search(
        r"episode 1: (player_\d wins|a draw) after \d moves", relive("watch", run, "--episodes", 1, "--fps", 500)
    )
    assert (shown[0] != shown[-1]).any()
    out = relive("watch", run, "--episodes", 2, "--fps", 500, "--opponent", "tictactoe-perfect")
    assert re.findall(r"(player_\d) \(tictactoe-perfect\) wins", out) == ["player_2", "player_1"]


@pytest.mark.parametrize(("env", "line"), [(OwnWindow, "drawn for a human"), (OldGym, "a human"), (Text, "[time ")])
def test_an_env_with_text_or_its_own_window_needs_none_of_ours(relive, shown, tmp_path, env, line):
    out = relive("watch", trained(tmp_path / "run", env), "--episodes", 1, "--fps", 1_000)
    assert (out.split("Watching")[1].count(line), shown) == (3, [])


def test_an_env_that_cannot_draw_is_shown_by_its_observations(relive, shown, tmp_path):
    run = trained(tmp_path / "run", Board)
    with pytest.warns(UserWarning, match="pictures that the policy sees"):
        relive("watch", run, "--episodes", 1, "--fps", 1_000)
    assert (shown[0][5, 10].max(), shown[0][-5, 10].max() > 100) == (0, True)


def test_an_image_of_fractions_keeps_its_colours_and_a_lone_plane_its_kinds():
    space = gym.spaces.Dict(health=gym.spaces.Box(0, 1, (1,)), view=gym.spaces.Box(0, 1, (32, 32, 3)))
    picture = observation_drawer(space)({"view": np.broadcast_to([1, 0.2, 0], (1, 32, 32, 3))})
    assert picture[0, 0].tolist() == [255, 51, 0]
    picture = observation_drawer(gym.spaces.Box(0, 2, (1, 5, 5)))(np.eye(5)[None, None] + 1)
    assert picture[0, 0].tolist() != picture[0, -1].tolist()


def test_a_run_that_has_no_policy_yet_is_waited_for(relive, shown, tmp_path, monkeypatch):
    monkeypatch.setattr(following, "_SECONDS_FOR_AN_ANSWER", 0.05)
    run = trainer(tmp_path / "run", env__id="relive/CartPole-v1", train__total_timesteps=64, train__eval_episodes=0)
    training = threading.Thread(target=run.train)
    wait = following.Follower._wait_for_first
    monkeypatch.setattr(following, "_SECONDS_BETWEEN_LOOKS", 0.01)
    monkeypatch.setattr(
        following.Follower, "_wait_for_first", lambda self, say: wait(self, lambda: (say(), training.start()))
    )
    out = relive("watch", run.run_dir, "--episodes", 1, "--fps", 1_000)
    training.join()
    assert re.search("Waiting for a policy.*episode 1: return", out, re.DOTALL)


def test_a_godot_game_plays_over_one_connection(relive, shown, tmp_path):
    first, second = (Game(free_port()).start() for _ in range(2))
    run = trained(tmp_path / "run", "godot", {"agent": {"name": "ppo"}}, env__kwargs={"port": first.port})
    out = relive("watch", run, "--episodes", 2, "--fps", 1_000, "--set", f"env.kwargs.port={second.port}")
    assert "episode 2: return" in out


def test_what_cannot_be_shown_is_refused_with_the_way_on(relive, shown, tmp_path, monkeypatch):
    run = trained(tmp_path / "run", Blind)
    assert "cannot draw itself" in relive("watch", run, status=2)
    assert "no league" in relive("watch", run, "--opponent", "random", status=2)
    assert "--fps" in relive("watch", run, "--fps", "nan", status=2)
    assert "There is no run" in relive("watch", tmp_path / "missing", status=2)
    if sys.platform == "linux":
        for name in ("SDL_VIDEODRIVER", "DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR"):
            monkeypatch.delenv(name, raising=False)
        pygame.display.quit()
        assert re.search("(no screen|No window).*--video", relive("watch", trained(tmp_path / "b", Flag), status=2))
