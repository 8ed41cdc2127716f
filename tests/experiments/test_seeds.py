"""`relive train --seeds`, side by side."""

import socket
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec

from relive import load_config
from relive.config.files import to_yaml
from relive.config.values import plain
from relive.experiments import placement
from relive.experiments.jobs import Done, Failed, Job, Note, Progress, Scoring
from relive.experiments.runner import Runner
from relive.runs.continuing import config_for_run
from tests.experiments.games import Guess, rows_of, write_config


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(placement, "usable_cores", lambda: 2)


def without_times(run):
    return [{key: value for key, value in row.items() if not key.startswith("time/")} for row in rows_of(run)]


def test_seeds_side_by_side_give_what_they_give_one_after_the_other(relive, tmp_path):
    config = write_config("Guess")
    assert "2 at a time" in relive("train", config, "--seeds", 0, 1, 2, "--run-dir", "beside")
    assert "one at a time" in relive("train", config, "--seeds", 0, 1, 2, "--run-dir", "after", "--jobs", 1)
    relive("train", config, "--seed", 1, "--run-dir", "single")
    for seed in range(3):
        assert without_times(f"beside/seed-{seed}") == without_times(f"after/seed-{seed}")
    assert without_times("beside/seed-1") == without_times("single") != without_times("beside/seed-0")
    beside, after = ((tmp_path / name / "seeds.csv").read_text().replace(name, "") for name in ("beside", "after"))
    assert beside == after


def test_each_seed_has_a_process_a_share_of_the_cores_and_a_file_for_its_prints(relive, tmp_path):
    config = write_config("Moody", marker="done", deed="warn")
    with pytest.warns(UserWarning, match=r"seed \d: the floor is lava"):
        out = relive("train", config, "--seeds", 0, 1, "--run-dir", "all", "--set", "train.log_info=[cores,process]")
    first, second = (rows_of(f"all/seed-{seed}")[-1] for seed in (0, 1))
    assert first["info/cores"] == second["info/cores"] == 1
    assert first["info/process"] != second["info/process"]
    assert "chatter" not in out
    assert any("chatter" in file.read_text() for file in tmp_path.glob("all/*/output.log"))


@pytest.mark.skipif(sys.platform == "win32", reason="has no SIGKILL")
def test_a_seed_whose_process_is_killed_goes_on_from_its_checkpoint(relive):
    config = write_config("Moody", marker="done", deed="SIGKILL")
    with pytest.warns(UserWarning, match="Its process died .signal 9"):
        relive("train", config, "--seeds", 0, 1, "--run-dir", "all", "--set", "train.checkpoint_interval=16")
    for seed in (0, 1):
        assert [row["env_steps"] for row in rows_of(f"all/seed-{seed}")] == list(range(16, 97, 16))


def test_a_crash_lets_the_other_seeds_finish_and_gives_no_summary(relive, tmp_path):
    config = write_config("Moody", marker="done", deed="raise")
    out = relive("train", config, "--seeds", 0, 1, 2, "--run-dir", "all", "--jobs", 1, status=1)
    assert "seed 0 failed: RuntimeError: the game fell over" in out
    assert not (tmp_path / "all/seeds.csv").exists()
    assert relive("train", "--seeds", 0, 1, 2, "--run-dir", "all", "--resume").count("finished already") == 2


def test_a_refusal_in_a_run_is_one_of_the_command(relive):
    assert "colour" in relive("train", write_config("Pays", colour="red"), "--seeds", 0, 1, status=2)
    assert "--seeds" in relive("train", "debug", "--jobs", 2, status=2)


def test_a_game_that_holds_a_port_trains_all_its_seeds(relive):
    with socket.create_server(("127.0.0.1", 0)) as free:
        config = write_config("HoldsAPort", port=free.getsockname()[1])
    with pytest.warns(UserWarning, match="one after the other"):
        out = relive("train", config, "--seeds", 0, 1, "--set", "train.total_timesteps=800")
    assert "Interquartile mean" in out


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"env.kwargs.port": "5000 + rank"}, "rank"),
        ({"env.id": "tests.toys:Counter"}, "rank"),
        ({"system.num_envs": 1, "train.eval_episodes": 0}, "only one copy"),
        ({"env.id": "godot"}, "one port"),
        ({"ray.epsilon_ladder": True}, "its own Ray actors"),
        ({"system.threads": 2}, "one at a time"),
    ],
)
def test_runs_that_might_reach_the_same_thing_go_one_at_a_time(overrides, reason):
    with placement.open_runner(load_config("debug", overrides), None) as runner:
        assert (runner.width, reason in runner.summary) == (1, True)


def test_envs_that_the_calling_program_has_registered_train(relive, monkeypatch):
    for name, entry_point, how in (("ByName", "tests.experiments.games:Guess", "2 at"), ("AsClass", Guess, "one at")):
        monkeypatch.setitem(gym.registry, f"{name}-v0", EnvSpec(f"{name}-v0", entry_point))
        assert how in relive("train", write_config("Guess"), "--env", f"{name}-v0", "--seeds", 0, 1)


def test_a_job_that_has_no_ray_section_does_not_get_the_stored_one(relive):
    relive("train", write_config("Guess"), "--run-dir", "run")
    sections = load_config("run/config.yaml").model_dump()
    Path("run/config.yaml").write_text(to_yaml(plain(sections) | {"ray": {"actors": 3}}))
    assert config_for_run(load_config(sections), "run", True, None).ray is None
    assert config_for_run(load_config({}), "run", True, None).ray.actors == 3


class ScriptedPool:
    """Each start of a job gives the next list of messages from its script, one at each poll."""

    width, cores = 2, 1

    def __init__(self, scripts):
        self.scripts, self.running, self.company = scripts, {}, []

    @property
    def has_room(self):
        return len(self.running) < self.width

    def start(self, job):
        self.company.append((job.name, len(self.running)))
        self.running[job.name] = job, self.scripts[job.name].pop(0)

    def poll(self, timeout):
        messages = [(job, script.pop(0)) for job, script in self.running.values()]
        self.running = {name: pair for name, pair in self.running.items() if pair[1]}
        return messages


def play(scripts):
    pool = ScriptedPool(scripts)
    runner, heard = Runner(pool, 1, ""), []
    for name in scripts:
        runner.submit(Job(name, None, {}, {}, Scoring(0, 1)))
    while runner.jobs:
        heard += [(job.name, type(message)) for job, message in runner.poll() if not isinstance(message, Progress)]
    return heard, pool.company


STEP, DONE = Progress(1, 0.5, 0, 0), Done(0, 2, 1)


def test_a_job_that_fails_alone_too_does_not_slow_the_rest():
    fault = Failed("crashed", "no")
    heard, company = play({"a": [[STEP, DONE]], "b": [[fault], [fault]], "c": [[DONE]], "d": [[DONE]]})
    assert heard == [("a", Done), ("b", Failed), ("c", Done), ("d", Done)]
    assert company == [("a", 0), ("b", 1), ("b", 0), ("c", 0), ("d", 1)]


def test_a_job_that_is_lost_again_and_again_fails():
    lost = Failed("lost", "gone")
    assert play({"a": [[lost], [lost]]})[0] == [("a", Note), ("a", Failed)]
