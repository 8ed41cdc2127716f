import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from relive.cli import main

if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    # Numba's cache has no lock, and idle threads would spin on the other workers' cores.
    os.environ["NUMBA_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache" / "numba" / worker)
    os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def relive(capsys, monkeypatch, tmp_path):
    from relive.runs.report.videos import Video  # Not before Numba's cache folder has been set.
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
