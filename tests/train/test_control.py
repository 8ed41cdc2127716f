import json
import os
import select
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from relive.core.errors import InputError
from relive.runs.mailbox import send_command
from tests.toys import Counter
from tests.train.helpers import trainer

ENDLESS = {"train__total_timesteps": 10**7, "train__log_interval": 100, "train__eval_episodes": 0}
TOGGLES = {"agent__gamma": 0.5, "replay__n_step": 3, "agent__diversity": {"weight": 1}, "env__kwargs": {"length": 10}}


def changes_in(run_dir):
    return [
        (row["name"], row["value"]) for row in map(json.loads, (run_dir / "control.jsonl").read_text().splitlines())
    ]


def test_targets_are_right_at_once_and_after_a_resume(tmp_path):
    def first_target(run):
        batch = run.agent.buffer.get(run.agent.buffer.ids()[:1])
        return batch.reward[0], batch.discount[0]

    with trainer(tmp_path, env=Counter, **TOGGLES, **ENDLESS) as run:
        next(reports := run.steps())
        assert first_target(run)[0] > 1.75
        run.control("diversity")
        assert first_target(run) == (1.75, 0.125)
        run.control("n-step", "off")
        assert first_target(run) == (1, 0.5)
        run.control("epsilon", "0.25")
        run.control("pause")
        updates = run.agent.updates
        assert next(reports).metrics["updates"] == updates
    assert changes_in(tmp_path) == [("diversity", "off"), ("n-step", "1"), ("epsilon", "0.25"), ("learning", "off")]
    with trainer(tmp_path, env=Counter, resume=True, **TOGGLES, **ENDLESS) as run:
        assert first_target(run) == (1, 0.5)
        assert run.status()["controls"].items() >= {"epsilon": 0.25, "learning": True}.items()
        run.control("n-step", "on")
        assert first_target(run) == (1.75, 0.125)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("epsilon", "nan", "from 0 to 1"),
        ("n-step", "0", "from 1 to 1,000"),
        ("diversity", "on", "Set agent.diversity"),
        ("gredy", None, "greedy"),
    ],
)
def test_a_bad_command_changes_nothing(tmp_path, name, value, cause):
    with trainer(tmp_path) as run:
        before = run.status()
        with pytest.raises(InputError, match=cause):
            run.control(name, value)
        assert run.status() == before
    assert not (tmp_path / "control.jsonl").exists()


def test_a_headless_run_is_controlled_through_its_folder(tmp_path, relive):
    run = trainer(tmp_path / "a run", **ENDLESS)
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(run.train)
        try:
            assert relive("control", run.run_dir, "greedy", "on") == "greedy: on\n"
            assert json.loads(relive("control", run.run_dir))["controls"]["greedy"] is True
            assert "from 0 to 1" in relive("control", run.run_dir, "epsilon", "2", status=2)
        finally:
            send_command(run.run_dir, "quit")
        done.result()
    assert (run.run_dir / "checkpoints" / f"{run.env_steps:010d}").is_dir()
    assert "Nothing is training" in relive("control", run.run_dir, status=2)


def test_hotkeys_on_a_terminal(tmp_path):
    termios, fcntl = pytest.importorskip("termios"), pytest.importorskip("fcntl")
    ours, theirs = os.openpty()
    before, shown = termios.tcgetattr(theirs), b""
    command = [sys.executable, "-m", "relive", "train", "debug", "--run-dir", tmp_path, "--set", "replay.n_step=3"]
    with subprocess.Popen(
        [*command, "--set", "train.total_timesteps=200_000", "--set", "train.eval_episodes=0"],
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        env=os.environ | {"TERM": "xterm"},
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    ) as process:
        for awaited, keys in ((b"q:quit", b"nd"), (b"diversity: this run", b"q"), (b"Evaluate it", b"")):
            while awaited not in shown:
                assert select.select([ours], [], [], 60)[0], shown.decode(errors="replace")[-2_000:]
                shown += os.read(ours, 4_096)
            os.write(ours, keys)
        assert termios.tcgetattr(theirs) == before
    os.close(ours), os.close(theirs)
    assert process.returncode == 0
    assert changes_in(tmp_path) == [("n-step", "1"), ("quit", "done")]


def test_a_change_outlives_a_resume_with_no_new_step_but_not_a_new_config(tmp_path):
    with trainer(tmp_path, agent__epsilon=0.5, **ENDLESS) as run:
        next(reports := run.steps())
        run.control("save")
        run.control("epsilon", "0.7")
        assert run.control("pause", "off") == "learning: on"
        reports.close()
    for configured, expected in ((0.5, 0.7), (0.1, 0.1), (0.5, 0.5)):
        with trainer(tmp_path, resume=True, agent__epsilon=configured, **ENDLESS) as run:
            assert run.status()["controls"]["epsilon"] == expected
