"""`relive serve` in a process of its own, as a user starts it."""

import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple


class Served(NamedTuple):
    port: int
    folder: Path
    process: subprocess.Popen


@contextmanager
def serving(*arguments: str) -> Iterator[Served]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "relive", "serve", *arguments, "--port=0"]
        command += [] if arguments[0].startswith("--policy") else ["--run-dir", folder]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                port = next(found[1] for line in process.stdout if (found := re.search(r"127.0.0.1:(\d+)", line)))
                threading.Thread(target=process.stdout.read, daemon=True).start()
                yield Served(int(port), Path(folder), process)
            finally:
                process.kill()
