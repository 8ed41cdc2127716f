import random
import sys

import numpy as np
import pytest

from relive.checks import playing, repeating
from relive.checks.findings import Report
from relive.checks.supervisor import Clock
from relive.cli.checking import run_checks
from tests.checks import faulty


@pytest.fixture
def check(monkeypatch):
    """Check in this process, on few steps, and return the findings as (level, kind)."""
    monkeypatch.setattr(playing, "_MOST_STEPS", 2_048)
    monkeypatch.setattr(playing, "_ENOUGH_STEPS", 256)
    monkeypatch.setattr(playing, "_ENOUGH_EPISODES", 8)
    monkeypatch.setattr(playing, "_SLOW", 0)
    monkeypatch.setattr(repeating, "_STEPS", 90)
    monkeypatch.setattr("sys.path", list(sys.path))
    states = random.getstate(), np.random.get_state()  # noqa: NPY002

    def run(env, *settings):
        env_id = env if isinstance(env, str) else f"{env.__module__}:{env.__name__}"
        report = Report()
        for result in run_checks(None, None, env_id, list(settings), Clock(1_000)):
            report.add(result)
        return [(finding.level, finding.check) for finding in report.findings]

    yield run
    random.setstate(states[0])
    np.random.set_state(states[1])  # noqa: NPY002


@pytest.mark.parametrize("env", faulty.FAULTS)
def test_a_planted_fault_is_the_first_finding(check, env):
    assert check(env)[0] == faulty.FAULTS[env]


@pytest.mark.parametrize("env", [*faulty.SOUND, "CartPole-v1", "Pendulum-v1"])
def test_a_sound_env_has_no_findings(check, env):
    assert check(env) == []


def test_a_native_vector_env_is_checked_as_one_env(check):
    assert check("CartPole-v1", "env.mode=native") == []


def test_a_time_limit_shows_in_play_even_if_its_counter_is_hidden(check):
    assert check(faulty.HiddenTimeLimitTerminates) == [("warning", "time-limit")]


def test_the_drift_of_a_physics_engine_is_no_error(check, monkeypatch):
    pytest.importorskip("Box2D")
    monkeypatch.setattr(repeating, "_STEPS", 200)
    monkeypatch.setattr(playing, "_MOST_STEPS", 128)
    assert [kind for level, kind in check("BipedalWalker-v3") if level == "error"] == []


@pytest.mark.parametrize(
    ("env", "setting"),
    [
        (faulty.HugeRewards, "agent.reward_scale=1e-5"),
        (faulty.HugeObservations, "agent.normalize_observations=true"),
        (faulty.NeverEnds, "env.wrappers=[{name: TimeLimit, kwargs: {max_episode_steps: 30}}]"),
    ],
)
def test_following_the_advice_clears_the_finding(check, env, setting):
    assert check(env, setting) == []


@pytest.mark.parametrize("game", faulty.GAME_FAULTS)
def test_a_games_fault_is_named(check, game):
    assert check(game)[0] == ("error", faulty.GAME_FAULTS[game])


def test_a_game_is_checked_with_and_without_a_league(check):
    assert check(faulty.Nim) == [("note", "league")]
    assert check("tictactoe_v3", "league={}") == []
    assert check(faulty.Nim, "league.sides={a: player_0, b: nobody}") == [("error", "league")]
