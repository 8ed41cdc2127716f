"""The `working_dir` that Ray sends to its machines: what stays out of it, and where the user's code is in it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from relive.config.schema import Config
from relive.runs.folder import RUNS, RunFolder


def without_runs(runtime_env: dict[str, Any]) -> dict[str, Any]:
    """Return `runtime_env` with runs/ and every other run folder among its `excludes`."""
    working_dir, excludes = runtime_env.get("working_dir"), runtime_env.get("excludes") or []
    if not (isinstance(working_dir, str | Path) and os.path.isdir(working_dir) and isinstance(excludes, list)):
        return runtime_env  # Nothing to send, an archive, an address, or something that Ray will refuse.
    root = Path(working_dir)
    # The patterns are those of .gitignore. The user's come last, so that "!/runs" overrules ours.
    patterns = ["/" + re.sub(r"([\\*?\[ ])", r"\\\1", folder.relative_to(root).as_posix()) for folder in _runs_in(root)]
    return runtime_env | {"excludes": [*patterns, *excludes]}


def code_paths_on_hosts(config: Config) -> list[str]:
    """Return those `code_paths` that `working_dir` carries, as seen from its copy, which is where actors start."""
    working_dir = config.ray.runtime_env.get("working_dir") if config.ray else None
    if not isinstance(working_dir, str | Path):
        return []
    root = Path(working_dir).resolve()
    return [
        folder.relative_to(root).as_posix() for folder in map(Path, config.code_paths) if folder.is_relative_to(root)
    ]


def _runs_in(root: Path) -> Iterator[Path]:
    runs = RUNS.resolve()
    for parent, names, _ in os.walk(root):
        for name in list(names):
            folder = Path(parent, name)
            run = RunFolder(folder.absolute())
            if folder.resolve() == runs or (run.config_file.is_file() and run.metrics_file.is_file()):
                names.remove(name)
                yield folder
            elif name == ".git" or (folder / "pyvenv.cfg").is_file():  # Large, and no place for a run.
                names.remove(name)
