import os
import pty
import signal
import sys
import time

import pytest

from relive.cli import seeds
from relive.train import interrupts
from relive.train.interrupts import Interrupts
from tests.toys import Counter
from tests.train.helpers import rows_of, trainer

STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
TINY = {"train__log_interval": 2, "train__eval_episodes": 0, "train__tensorboard": False, "env__mode": "sync"}


@pytest.fixture(autouse=True)
def default_handlers():
    before = {number: signal.signal(number, signal.SIG_DFL) for number in STOP_SIGNALS}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


def send(number):
    assert signal.getsignal(number) is not signal.SIG_DFL, "the signal would kill the process"
    signal.raise_signal(number)


def saved_steps(run_dir):
    return max(int(folder.name) for folder in (run_dir / "checkpoints").glob("0*"))


class SignalsInEvaluation(Counter):
    armed = False

    def step(self, action):
        if self.rank == 2 and SignalsInEvaluation.armed:
            SignalsInEvaluation.armed = False
            send(signal.SIGTERM)
        return super().step(action)


def test_no_line_between_two_reports_runs_without_the_handler(tmp_path):
    handlers = set()

    def watch(*_):
        handlers.update(map(signal.getsignal, STOP_SIGNALS))
        return watch

    reports, tracer = trainer(tmp_path, **TINY).steps(), sys.gettrace()
    next(reports)
    sys.settrace(watch)
    next(reports)
    sys.settrace(tracer)
    reports.close()
    assert [callable(handler) for handler in handlers] == [True]
    assert [signal.getsignal(number) for number in STOP_SIGNALS] == [signal.SIG_DFL] * 2


@pytest.mark.parametrize("number", STOP_SIGNALS)
def test_a_signal_that_arrives_twice_in_an_update_saves(number, tmp_path):
    run = trainer(tmp_path, **TINY)

    def update():
        send(number)
        send(number)
        return {}

    run.agent.update = update
    with pytest.raises(KeyboardInterrupt):
        run.train()
    assert saved_steps(tmp_path) == run.env_steps > 0


def test_a_second_ctrl_c_stops_at_once():
    waiting = Interrupts()
    with waiting.deferring(), waiting.listening():
        send(signal.SIGINT)
        assert waiting.requested
        with pytest.raises(KeyboardInterrupt):
            send(signal.SIGINT)


def test_an_ignored_sighup_stays_ignored_and_a_programs_handler_runs(tmp_path):
    seen = []
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda number, _: seen.append(number))
    for _ in trainer(tmp_path, train__total_timesteps=4, **TINY).steps():
        assert signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
        send(signal.SIGTERM)
    assert (seen, saved_steps(tmp_path)) == ([signal.SIGTERM] * 2, 4)


def test_ctrl_break_on_windows_waits_too(monkeypatch):
    monkeypatch.setattr(signal, "SIGBREAK", signal.SIGUSR2, raising=False)
    waiting = Interrupts()
    with waiting.deferring(), waiting.listening():
        send(signal.SIGUSR2)
    assert waiting.requested


def test_printing_works_after_the_terminal_has_closed():
    master, terminal = pty.openpty()
    stdout, waiting = os.dup(1), Interrupts()
    try:
        os.dup2(terminal, 1)
        os.close(master)
        with pytest.raises(OSError, match="Input/output"):
            os.write(1, b"lost")
        with waiting.deferring(), waiting.listening():
            send(signal.SIGHUP)
        assert os.write(1, b"saving") == 6
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
        os.close(terminal)


def test_a_signal_cuts_a_long_run_of_updates_short(tmp_path, monkeypatch):
    monkeypatch.setattr(interrupts, "_PATIENCE_SECONDS", 0)
    run, calls = trainer(tmp_path, system__num_envs=8, **TINY), []

    def update():
        calls.append(send(signal.SIGTERM))
        time.sleep(0.001)
        return {}

    run.agent.update = update
    with pytest.raises(KeyboardInterrupt):
        run.train()
    assert (len(calls), saved_steps(tmp_path)) == (1, 8)


def test_a_signal_in_the_last_evaluation_stops_all_seeds_and_the_resume_makes_it_up(tmp_path, monkeypatch):
    monkeypatch.setattr(SignalsInEvaluation, "armed", True)
    settings = {"env.id": f"{__name__}:SignalsInEvaluation", "env.mode": "sync", "train.total_timesteps": 20}
    with pytest.raises(SystemExit, match="Interrupted"):
        seeds.train_seeds([0, 1], "debug", None, settings, tmp_path, False, None, jobs=1)
    assert not (tmp_path / "seed-1").exists()
    seeds.train_seeds([0, 1], "debug", None, settings, tmp_path, True, None, jobs=1)
    assert [(row["env_steps"], row["eval/mean_return"]) for row in rows_of(tmp_path / "seed-0")] == [(20, 2)]


def test_a_signal_in_the_scoring_of_a_seed_stops_all_seeds(tmp_path, monkeypatch):
    monkeypatch.setattr("relive.experiments.training.evaluate_run", lambda *_, **__: send(signal.SIGTERM))
    with pytest.raises(SystemExit, match="Interrupted"):
        seeds.train_seeds([0, 1], "debug", None, {"train.total_timesteps": 20}, tmp_path, False, None, jobs=1)
    assert not (tmp_path / "seed-1").exists()


@pytest.mark.parametrize(
    "config",
    [
        {"agent": {"name": "dqn", "learning_starts": 2}, "train": {"gradient_steps": 10**6, "update_frequency": 8}},
        {"agent": {"name": "ppo", "epochs": 1_000}, "train": {"update_frequency": 8}},
    ],
)
def test_a_signal_cuts_one_long_update_short(config, tmp_path, monkeypatch):
    monkeypatch.setattr(interrupts, "_PATIENCE_SECONDS", 0)
    run = trainer(tmp_path, config, env=Counter, **TINY)
    update = run.agent.update
    run.agent.update = lambda: send(signal.SIGTERM) or update()
    with pytest.raises(KeyboardInterrupt):
        run.train()
    assert (run.agent.updates, saved_steps(tmp_path)) == (1, 8)
