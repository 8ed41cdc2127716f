import os
import runpy
import subprocess
import sys
from pathlib import Path

import numba
import pytest

SOURCE = "from relive.core.jit import kernel\n\n@kernel\ndef double(x):\n    return 2 * x\n"


@pytest.fixture
def fresh_kernel(tmp_path, monkeypatch):
    """Returns the kernel as a new process would see it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "doubling.py").write_text(SOURCE)
    return lambda: runpy.run_path(str(tmp_path / "doubling.py"), run_name=__name__.partition(".")[0])["double"]


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_cache_file_is_replaced(fresh_kernel, kept):
    first = fresh_kernel()
    first(1)
    (file,) = Path(first.stats.cache_path).iterdir()
    os.truncate(file, int(file.stat().st_size * kept))
    second, third = fresh_kernel(), fresh_kernel()
    assert (second(2), third(3)) == (4, 6)
    assert (len(second.stats.cache_hits), len(third.stats.cache_hits)) == (0, 1)


def test_processes_that_save_at_once_keep_each_others_code(fresh_kernel, monkeypatch):
    first, second = fresh_kernel(), fresh_kernel()
    replace = os.replace

    def let_the_other_finish_first(*paths):
        monkeypatch.setattr(os, "replace", replace)
        second(0.25)
        replace(*paths)

    monkeypatch.setattr(os, "replace", let_the_other_finish_first)
    first(1)
    later = fresh_kernel()
    assert (later(3), later(0.75)) == (6, 1.5)
    assert (len(later.stats.cache_hits), len(later.stats.cache_misses)) == (2, 0)


def test_disabling_the_compiler_is_refused_but_help_works():
    def run(*arguments):
        environment = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
        return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)

    assert "InputError: NUMBA_DISABLE_JIT is set" in run("-c", "import relive.replay").stderr
    assert run("-m", "relive", "--help").returncode == 0
    refused = run("-m", "relive", "list")
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
