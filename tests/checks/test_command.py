import json
import re
import time
from functools import partial

from relive.checks.findings import OUT_OF_TIME, Finding
from relive.checks.supervisor import Clock, run_supervised
from relive.cli.checking import run_checks

FAULTY = "tests.checks.faulty"


def test_a_fit_env_exits_with_0_and_shows_random_play(relive):
    out = relive("check", "--env", "CartPole-v1", "--seconds", 300)
    assert "random play        return 21.8" in out
    assert "steps a second" in out
    assert "Fit to train on" in out


def test_a_crash_is_an_error_in_the_json(relive):
    report = json.loads(relive("check", "--env", f"{FAULTY}:Crashes", "--json", "--seconds", 300, status=1))
    (finding,) = report["findings"]
    assert not report["ok"]
    assert (finding["level"], finding["check"]) == ("error", "crash")
    assert "exit status 3" in finding["problem"]


def test_an_unknown_env_is_refused(relive):
    assert "Did you mean 'CartPole-v1'" in relive("check", "--env", "CartPol-v1", "--seconds", 300, status=2)


def test_an_exception_names_the_envs_own_line():
    results = run_checks(None, None, f"{FAULTY}:Raises", None, Clock(1_000))
    (finding,) = (result for result in results if isinstance(result, Finding))
    assert re.search(r"ZeroDivisionError.*faulty\.py:\d+", finding.problem)


def test_a_hang_is_an_error():
    report = run_supervised(partial(run_checks, None, None, f"{FAULTY}:Hangs", None), seconds=1.5)
    assert [(finding.level, finding.check) for finding in report.findings] == [("error", "hang")]


def test_a_slow_env_ends_its_checks_early():
    clock = Clock(3)
    results = list(run_checks(None, None, f"{FAULTY}:Slow", None, clock))
    findings = {result.check for result in results if isinstance(result, Finding)}
    assert findings == {"slow", OUT_OF_TIME.check}


def test_only_a_call_far_longer_than_the_others_is_stuck(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    clock = Clock(60)
    for _ in range(2):
        clock.tick()
        now[0] += 5
    assert not clock.is_stuck()
    now[0] += 20
    assert clock.is_stuck()
