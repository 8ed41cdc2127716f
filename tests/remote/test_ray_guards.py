"""What surrounds a local Ray cluster. `ray.init` is replaced throughout, so none starts here."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from relive.config.sections import RayConfig
from relive.core.errors import InputError
from relive.remote.cluster.ray_session import LOCAL_ENVIRONMENT, ray_session

SLEEPER = [sys.executable, "-c", "import time; time.sleep(60)"]


@pytest.fixture
def ray(monkeypatch):
    """The real module, with `init` recording its options in `ray.calls`."""
    monkeypatch.setattr("os.environ", {**os.environ, **LOCAL_ENVIRONMENT})
    import ray

    monkeypatch.setattr(ray, "calls", [], raising=False)
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", lambda address, **options: ray.calls.append(options))
    monkeypatch.setattr(ray, "shutdown", lambda: None)
    return ray


@pytest.mark.parametrize("address", [None, "local"])
@pytest.mark.parametrize("name", ["ray_constants.ENABLE_RAY_CLUSTER", "node.Node.start_api_server"])
def test_a_ray_without_a_patched_name_is_not_started(ray, monkeypatch, name, address):
    monkeypatch.delattr(f"ray._private.{name}")
    with pytest.raises(InputError, match=f"{name}.*loopback"), ray_session(RayConfig(address=address)):
        pass
    assert ray.calls == []


@pytest.mark.parametrize("user", ["services.get_node_ip_address", "node.Node.start_head_processes"])
def test_a_ray_that_ignores_a_patched_name_is_not_started(ray, monkeypatch, user):
    monkeypatch.setattr(f"ray._private.{user}", lambda *_: None)
    with pytest.raises(InputError, match="no longer uses"), ray_session(RayConfig()):
        pass
    assert ray.calls == []


def test_a_cluster_that_listens_beyond_loopback_is_stopped(ray, monkeypatch):
    started = []
    listening = SimpleNamespace(status=psutil.CONN_LISTEN, laddr=SimpleNamespace(ip="0.0.0.0"))
    monkeypatch.setattr(ray, "init", lambda *_, **__: started.append(subprocess.Popen(SLEEPER)))
    monkeypatch.setattr(psutil.Process, "net_connections", lambda *_: [listening])
    with pytest.raises(InputError, match=r"listened on 0\.0\.0\.0"), ray_session(RayConfig()):
        pass
    assert started[0].wait(30) != 0


def test_nothing_outlives_a_killed_owner():
    script = (
        "import subprocess, sys, psutil\n"
        "from relive.remote.cluster.reaper import ended_with_us\n"
        f"with ended_with_us([psutil.Process(subprocess.Popen({SLEEPER}).pid)]):\n"
        "    print(flush=True)\n"
        "    sys.stdin.read()\n"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        children = psutil.Process(owner.pid).children()
        assert len(children) == 2
        owner.kill()
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(children, 10)[1])


def test_run_folders_are_not_sent(ray, tmp_path, monkeypatch):
    from ray._private.runtime_env.packaging import _get_excludes

    monkeypatch.chdir(tmp_path)
    sent = ["game.py", "levels/runs/a.txt", "levels/config.yaml"]
    left = ["runs/old/weights", "out/try [1]/config.yaml", "out/try [1]/metrics.jsonl", "notes.log"]
    for file in map(Path, sent + left):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    with ray_session(RayConfig(runtime_env={"working_dir": ".", "excludes": ["*.log"]})):
        is_excluded = _get_excludes(tmp_path, ray.calls[0]["runtime_env"]["excludes"])
    assert [name for name in sent + left if not is_excluded(tmp_path / name)] == sent


def test_a_working_dir_that_is_too_large_is_refused(ray, monkeypatch):
    def init(*_, **__):
        raise ray.exceptions.RuntimeEnvSetupError("Package size (515.00MiB) exceeds the maximum size.")

    monkeypatch.setattr(ray, "init", init)
    with pytest.raises(InputError, match=r"515.*excludes"), ray_session(RayConfig()):
        pass
