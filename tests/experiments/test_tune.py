"""`relive tune`."""

import csv
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from relive import load_config
from relive.experiments.tuning.study import Study
from tests.experiments.games import rows_of, write_config

RATES = {"agent.learning_rate": [1e-7, 0.05]}


def tune(relive, config, *flags, status=0):
    return relive("tune", config, "--run-dir", "study", "--jobs", 1, *flags, status=status)


def trials_of(folder="study"):
    with Path(folder, "trials.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_poor_rate_is_replaced_and_the_result_trains(relive):
    config = write_config("Guess", {"space": {"agent": {"learning_rate": {"low": 0.02, "high": 0.1}}}, "finalists": 2})
    flags = ("--trials", 3, "--seeds", 5, 6, "--set", "agent.learning_rate=1e-9", "--set", "agent.hidden=[]")
    out = relive("tune", config, "--run-dir", "study", "--jobs", 2, "--set", "tune.prune=false", *flags)
    best = load_config("study/best.yaml")
    assert 0.02 <= best.agent.learning_rate <= 0.1
    assert (best.tune, best.train.total_timesteps, best.train.max_seconds) == (None, 96, None)
    assert "won, with 1 on fresh seeds (1, 1)" in out
    assert "Mean return 1" in relive(*out.splitlines()[-1].partition("relive ")[2].split())
    assert {load_config(file).train.seed for file in Path("study/finals").glob("*/config.yaml")} == {5, 6}
    relive("train", "--config", "study/best.yaml", "--seed", 9, "--run-dir", "tuned")
    assert rows_of("tuned")[-1]["eval/mean_return"] == 1


@pytest.mark.filterwarnings("ignore:tune.space.env.kwargs")
def test_a_lucky_trial_does_not_win(relive):
    """With the trials' seed, the config as given scores 10. With any other it scores 0, and its rival 1."""
    space = {"env.kwargs": [{"amount": 1.0, "luck": 0.0}]}
    out = tune(relive, write_config("Pays", {"space": space, "prune": False}, luck=10.0), "--trials", 2)
    assert [row["score"] for row in trials_of()] == ["10.0", "1.0"]
    assert "Trial 1 won, with 1 on fresh seeds (1, 1, 1)" in out
    assert load_config("study/best.yaml").env.kwargs == {"amount": 1.0, "luck": 0.0}


def test_poor_trials_are_pruned_and_failed_ones_are_noted(relive):
    config = write_config("Pays", {"space": {"env.kwargs.amount": [-1, 0, 5]}, "finalists": 1, "seeds": 1}, amount=5)
    with pytest.warns(UserWarning, match="fell over|makes it easier") as caught:
        tune(relive, config, "--trials", 8)
    assert len({str(warning.message)[:5] for warning in caught}) == 2
    states = {(row["env.kwargs.amount"], row["state"]) for row in trials_of()}
    assert states == {("5", "finished"), ("0", "pruned"), ("-1", "failed")}
    pruned = next(row["trial"] for row in trials_of() if row["state"] == "pruned")
    assert rows_of(f"study/trials/{pruned}")[-1]["env_steps"] == 32


def test_a_metric_can_be_minimized(relive):
    space = {"agent.epochs": [1]}
    settings = {"space": space, "metric": "updates", "minimize": True, "prune": False, "seeds": 1}
    tune(relive, write_config("Guess", settings), "--trials", 2)
    given, other = (float(row["score"]) for row in trials_of())
    assert (other < given, load_config("study/best.yaml").agent.epochs) == (True, 1)


def test_finished_trials_keep_no_buffer(relive):
    settings = ["--set=train.total_timesteps=100", "--set=train.save_buffer=true", "--set=tune.finalists=1"]
    relive("train", "debug", "--run-dir", "plain", *settings[:2])
    tune(relive, "debug", "--trials", 1, "--seeds", 1, *settings)
    assert list(Path("plain").rglob("buffer*"))
    assert not list(Path("study").rglob("buffer*"))


def test_a_tracker_that_fails_is_not_tried_in_later_runs(relive, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    config = write_config("Guess", {"space": RATES, "prune": False, "finalists": 1, "seeds": 1})
    with pytest.warns(UserWarning, match="not installed|not tracked"):
        tune(relive, config, "--trials", 2, "--set", "train.trackers=wandb")
    assert [load_config(f"study/trials/{trial}/config.yaml").train.trackers for trial in (0, 1)] == [["wandb"], []]
    assert load_config("study/best.yaml").train.trackers == ["wandb"]


class Kill(BaseException):
    pass


@pytest.mark.parametrize("method", ["should_prune", "finish", "finish_final"])
def test_a_study_that_is_cut_short_anywhere_resumes_and_trains_nothing_twice(method, relive, monkeypatch):
    config = write_config("Guess", {"space": RATES, "prune": False, "finalists": 1, "seeds": [1, 2]})
    calls, original = [], getattr(Study, method)

    def dies_at_the_second_call(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise Kill
        return original(*arguments)

    monkeypatch.setattr(Study, method, dies_at_the_second_call)
    with pytest.raises(Kill):
        tune(relive, config, "--trials", 2)
    finished = {file.parent: rows_of(file.parent) for file in Path("study").glob("*/*/score.json")}
    assert "--resume" in tune(relive, config, "--trials", 2, status=2)
    relive("tune", "--resume", "--run-dir", "study")
    assert [row["state"] for row in trials_of()] == ["finished"] * 2
    assert all(rows_of(run) == rows for run, rows in finished.items())
    runs = [file.parent for file in Path("study").glob("*/*/score.json")]
    assert [[row["env_steps"] for row in rows_of(run)] for run in runs] == [list(range(16, 97, 16))] * 4


def test_a_resumed_study_can_be_extended_but_not_changed(relive):
    config = write_config("Guess", {"space": {"agent.gamma": {"low": 0, "high": 1}}, "finalists": 1, "seeds": 1})
    tune(relive, config, "--trials", 2)
    refusal = tune(relive, config, "--resume", "--set=agent.epochs=3", status=2)
    assert "agent.epochs is 3, but the study began with 2" in refusal
    Path("less.json").write_text(Path(config).read_text().replace('"epochs": 2, ', ""))
    assert "agent.epochs is not set" in tune(relive, "less.json", "--resume", status=2)
    before = trials_of()
    assert "\ntrial " not in tune(relive, config, "--resume")
    tune(relive, config, "--resume", "--trials", 4)
    assert trials_of()[:2] == before
    assert len({row["agent.gamma"] for row in trials_of()}) == 4


@pytest.mark.filterwarnings("ignore:The time ran out")
def test_a_study_ends_by_its_minutes_and_gives_a_config_without_a_budget_that_of_a_trial(relive):
    config = json.loads(Path(write_config("Guess", {"space": RATES, "trial_seconds": 0.2, "finalists": 1})).read_text())
    del config["train"]["total_timesteps"]
    Path("game.json").write_text(json.dumps(config))
    tune(relive, "game.json", "--minutes", 0.06)
    assert 2 <= len(trials_of()) < 30
    train = load_config("study/best.yaml").train
    assert (train.max_seconds, train.step_limit) == (0.2, False)


def test_a_fault_of_the_given_config_ends_the_study_at_once(relive):
    assert "before any search" in tune(relive, write_config("Pays", colour="red"), "--trials", 50, status=2)
    assert not Path("study").exists()


def test_a_damaged_database_is_refused(relive):
    Path("study").mkdir()
    Path("study/study.db").write_bytes(b"not a database" * 100)
    assert "Cannot read the study" in relive("tune", "--resume", "--run-dir", "study", status=2)


def test_users_text_stays_text(relive):
    name = "=<script>alert(1)</script>\nenv: x"
    config = write_config("Guess", {"space": {"name": [name]}, "prune": False, "seeds": 1})
    relive("tune", config, "--run-dir", "a?b%20c", "--jobs", 1, "--trials", 2, "--set", "name='<b>'")
    assert sorted(path.name for path in Path().iterdir()) == ["a?b%20c", "game.json"]
    page = Path("a?b%20c/study.html").read_text("utf-8")
    assert "<script>alert" not in page
    assert "Tuning &lt;b&gt;" in page
    assert trials_of("a?b%20c")[1]["name"].startswith("'=")
    assert load_config("a?b%20c/best.yaml").env.id.endswith("Guess")
    with closing(sqlite3.connect(Path("a?b%20c/study.db").resolve().as_uri(), uri=True)) as database:
        assert database.execute("select count(*) from trials").fetchone() == (2,)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["debug", "--minutes", 0], "above 0"),
        (["debug", "--trials", 10**9], "tune.trials"),
        (["debug", "--seeds", 0, 1], "must differ"),
        (["debug", "--set", "tune.minimize=true"], "goes with tune.metric"),
        (["gridroom-allo"], "tune.metric"),
        (["--agent", "dqn"], "env.id is not set"),
        (["--resume"], "no study to resume"),
        (["debug", "--set", "tune.space.agent.lr=[1]"], "agent.learning_rate"),
    ],
)
def test_refusals_leave_no_folder(flags, cause, relive):
    assert cause in relive("tune", *flags, "--jobs", 1, status=2)
    assert not Path("runs").exists()
