"""Follows docs/tutorial.md: saves the files that it shows and runs its commands, with short budgets."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import onnxruntime
import pytest

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"
SHORTER = {
    "check": ["--seconds", "60"],  # Only a limit, which a busy machine must not reach.
    # A budget this short would get another agent than the reader's.
    "train": ["--agent", "ppo", "--set", "train.total_timesteps=1000", "--set", "train.eval_episodes=2"],
    "watch": ["--episodes", "1", "--fps", "10000", "--set", "train.eval_max_steps=10"],
    "eval": ["--set", "train.eval_max_steps=10"],
}
"""Flags that are added to each command."""


def blocks():
    """Return the language and the text of each block of code, from the first step on. Installing comes before it."""
    _install, steps = PAGE.read_text("utf-8").split("\n## 1. ")
    return re.findall(r"```(python|sh)\n(.*?)```", steps, re.DOTALL)


@pytest.fixture
def saved_modules():
    """The names of the modules that the test writes, which are forgotten afterwards."""
    names = []
    yield names
    for name in names:
        sys.modules.pop(name, None)


def test_the_tutorial_leads_to_an_exported_agent_that_plays(relive, saved_modules, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    printed = {}
    for language, text in blocks():
        if language == "python":
            file = tmp_path / text.splitlines()[0].removeprefix("# ")
            file.write_text(text, "utf-8")
            saved_modules.append(file.stem)
            continue
        for program, command, *arguments in map(shlex.split, text.splitlines()):
            if program == "relive":
                printed[command] = relive(command, *arguments, *SHORTER.get(command, []))
            else:
                assert program == "python"
                monkeypatch.syspath_prepend(tmp_path)
                runpy.run_path(command)
                printed[command] = capsys.readouterr().out

    assert "Fit to train on" in printed["check"]
    assert "warning" not in printed["check"]
    assert "episode 1: " in printed["watch"]
    assert (tmp_path / "sheepdog.gif").read_bytes().startswith(b"GIF")
    assert "FastSheepdog (compiled rollout)" in printed["train"]
    assert "relive eval runs/fast --trust\n" in printed["train"]
    assert onnxruntime.InferenceSession("sheepdog.onnx").get_inputs()[0].shape[1] == 4
    assert re.fullmatch(r"The dog penned \d+ sheep\.\n", printed["herd.py"])
