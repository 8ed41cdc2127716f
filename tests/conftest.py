import gc
import os
import sys
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

from relive.cli import main

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # Idle threads would spin on the other workers' cores.

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since tests also wait for disks, sockets and timeouts."""
    from relive.core.cores import usable_cores  # A worker must not load NumPy before its threads are limited.

    return usable_cores() + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The garbage collector would walk the objects of torch and the other libraries again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def _toys_are_not_probed(request):
    """Finding out that copies of a toy share no state takes half a second in each run. Only tests/envs does it."""
    from relive.envs.workers import placement
    from relive.envs.workers.probe import find_sharing
    from tests.toys import AlwaysPays, Counter, Cue

    def unless_a_toy(factory, *arguments, **options):
        made = getattr(factory.source, "func", factory.source)
        is_toy = isinstance(made, type) and issubclass(made, AlwaysPays | Counter | Cue)
        return None if is_toy else find_sharing(factory, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        if not request.node.nodeid.startswith("tests/envs/"):
            patch.setattr(placement, "find_sharing", unless_a_toy)
        yield


@pytest.fixture(scope="session")
def quick_onnx():
    """torch builds its table of ONNX operators anew for each export, which takes as long as the export itself."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ONNXRegistry, "from_torchlib", staticmethod(cache(ONNXRegistry.from_torchlib)))
        yield


@pytest.fixture
def relive(capsys, monkeypatch, tmp_path):
    from relive.runs.report.videos import Video  # Not before the threads have been limited.
    from relive.train.evaluation import report_videos

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("warnings.formatwarning", None)
    # Each video costs a new Python process. tests/report/test_videos.py records real ones.
    monkeypatch.setattr(report_videos, "record_video", lambda run, trust: Video(b"", f"Stubbed, with {trust=}."))

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["relive", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return err if status == 2 else out

    return run
