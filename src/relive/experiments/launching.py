"""How the processes of jobs are started."""

import multiprocessing
import sys
from typing import Any


def process_context() -> Any:
    """Return the `multiprocessing` context for jobs, and begin to import what they need.

    On Linux a server imports torch once, while the caller goes on, and each job is a fork of it. That takes
    milliseconds, and no job inherits the user's code or its threads. Elsewhere a fork is not safe.
    """
    if sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload(["relive.experiments.preload"])
    forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")
