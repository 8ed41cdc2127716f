import base64
import io

import numpy as np
import pytest
from PIL import Image

from relive import InputError
from relive.train.evaluation import clip, report_videos
from tests.report.helpers import Page, write_run
from tests.train.helpers import trainer

GAME = """
import pathlib
import gymnasium as gym
import numpy as np

pathlib.Path(__file__).with_name("imported").touch()

class Fade(gym.Env):
    observation_space = gym.spaces.Box(0, 9, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, render_mode=None, draws=True):
        self.render_mode = render_mode
        self.draws = draws

    def reset(self, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.float32([self.steps]), 1.0, self.steps == 5, False, {}

    def render(self):
        return np.full((300, 800, 3), 50 * self.steps, np.uint8) if self.draws else "text"
"""


def train_own_game(folder, **kwargs):
    (folder / "fade.py").write_text(GAME)
    short = {"train__total_timesteps": 10, "train__eval_episodes": 0}
    trainer(folder / "run", env__id=f"{folder / 'fade.py'}:Fade", env__kwargs=kwargs, **short).train()
    (folder / "imported").unlink()
    return folder / "run"


def run_with_recorder(folder, monkeypatch, code):
    """Return a run that seems to have a policy, and let `code` stand in for the process that records it."""
    write_run(folder / "run", 0)
    (folder / "run/checkpoints/1").mkdir(parents=True)
    (folder / "recorder.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    monkeypatch.setattr(clip, "__name__", "recorder")
    return folder / "run"


def test_only_a_trusted_run_gets_a_video_of_its_own_game(tmp_path, monkeypatch):
    run = train_own_game(tmp_path)
    with pytest.raises(InputError, match="--trust"):
        clip.record_clip(run, trust=False)
    monkeypatch.chdir(run)
    (run / "numpy.py").write_text("raise SystemExit('A module of the run folder was imported.')")
    page = Page(report_videos.write_report_with_videos([run], trust=True))
    assert page.says("one episode, return 5 in 5 steps")
    assert (tmp_path / "imported").exists()
    [link] = [link for link in page.links if link.startswith("data:image/webp")]
    with Image.open(io.BytesIO(base64.b64decode(link.partition(",")[2]))) as video:
        assert video.size == (400, 150)
        video.seek(video.n_frames - 1)
        assert np.asarray(video.convert("L")).mean() == pytest.approx(200, abs=3)


def test_an_env_without_pictures_is_refused(tmp_path):
    with pytest.raises(InputError, match="rgb_array"):
        clip.record_clip(train_own_game(tmp_path, draws=False), trust=True)


@pytest.mark.parametrize(
    ("code", "seconds", "cause"),
    [
        ("raise SystemExit('No screen.')", 60, "exit code 1. No screen."),
        ("import time; time.sleep(60)", 0.1, "not finish"),
    ],
)
def test_a_crash_or_a_hang_costs_only_the_video(tmp_path, monkeypatch, code, seconds, cause):
    run = run_with_recorder(tmp_path, monkeypatch, code)
    monkeypatch.setattr(report_videos, "_SECONDS_FOR_A_VIDEO", seconds)
    page = Page(report_videos.write_report_with_videos([run]))
    assert page.says(cause)
    assert page.charts


@pytest.mark.parametrize("trust", [False, True])
def test_the_recording_process_is_told_whether_to_trust(tmp_path, monkeypatch, trust):
    run = run_with_recorder(tmp_path, monkeypatch, "import sys; sys.exit(str('--trust' in sys.argv))")
    assert report_videos.record_video(run, trust=trust).note.endswith(str(trust))


def test_an_endless_noisy_episode_makes_a_bounded_video(monkeypatch):
    monkeypatch.setattr(clip, "_MOST_BYTES", 100_000)
    video, rng = clip.Clip(fps=1), np.random.default_rng(0)
    for _ in range(20):
        video.add(rng.integers(256, size=(240, 100, 3), dtype=np.uint8))
    with pytest.raises(clip.ClipIsFull):
        video.add(None)
    content = video.encode()
    assert len(content) <= 100_000
    assert 1 < Image.open(io.BytesIO(content)).n_frames == video.steps < 20


def test_the_best_seeds_of_the_best_groups_are_recorded(tmp_path, relive):
    for name, scores in {"poor": [1, 2], "good": [8, 9], "fair": [5, 4]}.items():
        for seed, score in enumerate(scores):
            write_run(tmp_path / f"runs/{name}/{seed}", score, seed, name=name)
    assert relive("report", "runs").count("trust=False") == 2
    page = Page(tmp_path / "runs/report.html")
    assert [text.split()[5] for text in page.texts if text.startswith("There is no video")] == ["good/1.", "fair/0."]
    assert relive("report", "runs", "--videos", 3, "--trust").count("trust=True") == 3
    assert "Recording" not in relive("report", "runs", "--videos", 0)
