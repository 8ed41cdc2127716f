"""A small process that ends the processes of a local Ray cluster once its owner is gone, even by SIGKILL.

Ray's own agents outlive a killed driver. This file runs as a script, so that it imports nothing heavy.
"""

import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def ended_with_us(processes: Sequence[psutil.Process]) -> Iterator[None]:
    """End these processes, and their children, when the block or this process ends."""
    # -P keeps this folder off the import path. A session of its own spares it the signals sent to ours.
    command = [sys.executable, "-P", __file__, *(str(process.pid) for process in processes)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as reaper:
        assert reaper.stdout is not None
        reaper.stdout.readline()
        try:
            yield
        finally:
            reaper.communicate(b"\n")  # A forked child may hold the pipe open, so closing it is not enough.


def _main(pids: Sequence[int]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Windows, Ctrl-C reaches the whole console.
    # A `Process` knows when it was created, and so is never taken for a later one with its pid.
    processes = []
    for pid in pids:
        with suppress(psutil.Error):
            processes.append(psutil.Process(pid))
    with suppress(BrokenPipeError):
        print("ready", flush=True)
    sys.stdin.readline()  # Also returns when the owner's death closes the pipe.
    for process in list(processes):
        with suppress(psutil.Error):
            processes += process.children(recursive=True)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    _main([int(pid) for pid in sys.argv[1:]])
