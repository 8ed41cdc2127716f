"""Ray actors and trials on two hosts, one of which is lost in mid-run. tests/remote/two_hosts.py builds the hosts."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

UNSHARE = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    if not (shutil.which("unshare") and shutil.which("ip")):
        pytest.skip("needs Linux's unshare and ip")
    unshare = UNSHARE + ["--map-root-user"] * (os.geteuid() != 0)
    if subprocess.run([*unshare, "ip", "link", "add", "type", "veth"], capture_output=True).returncode:
        pytest.skip("this user may not make network namespaces")
    folder = tmp_path_factory.mktemp("hosts")
    with tempfile.TemporaryDirectory() as scratch:  # Ray's sockets need a short path.
        environment = os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT / 'src'}", "RAY_TMPDIR": scratch, "TMPDIR": scratch}
        command = [*unshare, sys.executable, "-m", "tests.remote.two_hosts", folder]
        ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert ended.returncode == 0, ended.stderr
    return json.loads((folder / "found.json").read_text()) | {"study": folder / "project/runs/study"}


def test_the_hosts_have_no_route_out(found):
    assert [line.split()[0] for line in found["routes"].splitlines()] == ["10.77.0.0/24"]


def test_a_run_finishes_on_the_host_that_is_left_though_it_has_no_free_cpu(found):
    rows = found["actors"]
    assert (rows[0]["info/far"], rows[-1]["info/far"]) == (0.5, 0)
    assert (rows[-1]["env_steps"] >= 480, rows[-1]["ray/restarts"]) == (True, 1)
    assert sum("Its machine was lost. It now shares a CPU" in text for text in found["actors warnings"]) == 1


def test_a_trial_of_a_lost_host_goes_on_from_its_checkpoint_and_all_folders_come_back(found):
    runs = found["trials"]
    assert len(runs) == 4
    assert all([row["env_steps"] for row in rows] == list(range(24, 241, 24)) for rows in runs.values())
    (moved,) = [rows for rows in runs.values() if rows[0]["info/far"]]
    assert (moved[3]["info/far"], moved[-1]["info/far"]) == (1, 0)
    assert sum("Its machine was lost" in text for text in found["trials warnings"]) == 1
    assert len(list(found["study"].glob("*/*/checkpoints/best.safetensors"))) == 4
    assert (found["study"] / "best.yaml").is_file()


def test_trials_on_every_host_get_the_drivers_tracker_project(found):
    assert all(row["info/has_project"] for rows in found["trials"].values() for row in rows)
