"""What training shows on a terminal, and in a file."""

import io
import math
import re
import sys
from itertools import pairwise

import pytest
from rich.console import Console

from relive.cli.curve import Curve
from relive.cli.dashboard import Dashboard
from relive.cli.hotkeys import describe_controls
from relive.cli.scoreboard import Scoreboard
from tests.train.helpers import rows_of, trainer

SHORT = {"train__total_timesteps": 600, "train__eval_interval": 200, "agent__learning_starts": 400}


def curve_of(values):
    curve = Curve()
    for step, value in enumerate(values, 1):
        curve.add(step, value)
    return curve


def screen(run, width=80, height=24, encoding="utf-8"):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    console = Console(file=file, width=width, height=height, color_system=None)
    view = Dashboard(run, Scoreboard(run), console)
    view.has_keys = True
    console.print(view.render())
    file.seek(0)
    return file.read()


def test_a_curve_shows_its_range_its_steps_and_random_play():
    assert curve_of([0, 0, 39, 39]).draw(14, baseline=20) == [
        "39 │      ████",
        "   │     ▃████",
        "   │┄┄┄┄┄█████",
        "   │    ▆█████",
        " 0 │▁▁▁▁██████",
        "    1        4",
    ]


@pytest.mark.parametrize("values", [[5, 5], [-1e30, 1e30], [1e-9, math.nan, math.inf, 2e-9]])
def test_a_curve_takes_any_values(values):
    lines = curve_of(values).draw(30, ascii_only=True)
    assert len(lines) == 6
    assert all(line.isascii() and len(line) <= 30 for line in lines)


def test_a_long_curve_is_thinned_evenly_and_keeps_its_ends():
    steps = [step for step, _ in curve_of(range(4_567)).points]
    assert (steps[0], steps[-1]) == (1, 4_567)
    assert len(steps) <= 1_001
    assert {later - earlier for earlier, later in pairwise(steps[:-1])} == {8}


def test_a_resumed_run_shows_its_past_on_any_terminal(tmp_path):
    trainer(tmp_path, **SHORT).train()
    rows = rows_of(tmp_path)
    best = max(row["eval/mean_return"] for row in rows)
    scores = [f"return {rows[-1]['mean_return']:.1f}", f"(random {rows[-1]['random_return']:.1f})", f"best {best:.1f}"]
    with trainer(tmp_path, resume=True, train__total_timesteps=1_000) as run:
        assert "  ".join(scores) in screen(run)
        assert re.search(r"Return in training\n(.*│.*\n){5} +200 +600\n", screen(run))
        for narrow in (screen(run, width=24), screen(run, width=24, encoding="ascii")):
            assert all(part in narrow for part in [*scores, "Return in training", "e/E:epsilon", "q:quit"])
        low = screen(run, height=8)
        assert "│" not in low
        assert scores[-1] in low
    with pytest.warns(UserWarning, match="no longer counts"):
        other = trainer(tmp_path, resume=True, train__eval_kwargs={"sutton_barto_reward": True})
    with other:
        assert "best" not in screen(other)


@pytest.mark.parametrize(
    ("preset", "settings", "keys"),
    [
        ("cartpole-ppo", {}, "p s q"),
        ("debug", {}, "g n e/E p s q"),
        ("debug", {"replay__n_step": 1, "agent__expert": "numpy:zeros_like"}, "g e/E x/X p s q"),
        ("pendulum-sac", {"replay__n_step": 1}, "g p s q"),
    ],
)
def test_only_the_keys_that_apply_are_offered(preset, settings, keys, tmp_path):
    with trainer(tmp_path, preset, env__isolate=False, env__mode="sync", **settings) as run:
        assert [part.partition(":")[0] for part in describe_controls(run, with_keys=True)] == keys.split()
        assert "buffer" not in screen(run)
        run.control("pause")
        assert "LEARNING IS PAUSED" in describe_controls(run, with_keys=False)


def test_a_log_file_without_unicode_gets_plain_lines_and_the_curve(relive, monkeypatch, tmp_path):
    settings = [f"--set={key.replace('__', '.')}={value}" for key, value in SHORT.items()]
    with open("log", "w", encoding="ascii") as log, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", log)
        relive("train", "debug", "--run-dir", "run", *settings)
    text = (tmp_path / "log").read_text()
    best = max(rows_of(tmp_path / "run"), key=lambda row: (row["eval/mean_return"], row["env_steps"]))
    assert text.startswith("env -> n-step(3, gamma=0.99)")
    assert re.search(r"Return in training\n(.* \|.*\n){5}", text)
    assert f"The best score is {best['eval/mean_return']:.1f}, at step {best['env_steps']}. Random play gets" in text
    assert not {"?", "\x1b"} & set(text)
