"""Runs Python programs in processes of their own, without waiting seconds for torch each time.

They are forked from a server that has imported the large libraries, but nothing of relive.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from multiprocessing import forkserver
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

# multiprocessing's own server is the one from which relive forks its trials, with other imports.
_SERVER = forkserver.ForkServer()
_SERVER.set_forkserver_preload(["torch", "numba", "gymnasium", "scipy.special", "pytest"])


def run_python(*arguments, cwd):
    """Run `python -c CODE ...` or `python -m MODULE ...`. The result's `stdout` has the text of stderr too."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "output")
        settings = list(map(str, arguments)), cwd, dict(os.environ), output
        process = multiprocessing.get_context("forkserver").Process(target=_run, args=settings)
        with patch.object(forkserver, "connect_to_new_process", _SERVER.connect_to_new_process):
            process.start()
        try:
            process.join()
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, process.exitcode, output.read_text("utf-8"))


def _run(arguments, cwd, environment, output):
    with output.open("w") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    # As in a new interpreter, the working folder can be imported from, and the tests' own root cannot.
    sys.path[:] = [os.getcwd(), *(entry for entry in sys.path if entry != str(Path(__file__).parents[1]))]
    flag, target, *sys.argv[1:] = arguments
    if flag == "-m":
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        program = sys.modules["__main__"] = ModuleType("__main__")
        exec(target, vars(program))
