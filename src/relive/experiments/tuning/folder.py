"""Finds a study's folder, and tells whether a command is the one that began the study."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from pathlib import Path
from typing import Any

from relive.config.layers import Layer, merged
from relive.config.values import by_dotted_key, plain
from relive.core.errors import InputError
from relive.core.files import remove
from relive.experiments.tuning.outcome import BEST_FILE, TRIALS_FILE
from relive.experiments.tuning.study import DATABASE_FILE
from relive.runs.folder import RUNS, RunFolder

LIMIT_KEYS = ("max_seconds", "trials")
"""The keys of `tune` that a resumed study may change, besides the `ray` section."""


def holds_study(folder: Path) -> bool:
    return (folder / DATABASE_FILE).is_file()


def latest_study() -> Path:
    files = list(RUNS.glob(f"*/{DATABASE_FILE}"))
    if not files:
        raise InputError(f"There is no study to resume in {RUNS}/. Name its folder with --run-dir.")
    return max(files, key=lambda file: file.stat().st_mtime).parent


def require_free(folder: Path) -> None:
    if holds_study(folder):
        raise InputError(f"{folder} already holds a study. Continue it with --resume, or choose another folder.")
    RunFolder(folder).check_free(resume=True)
    run = RunFolder(folder)
    if any(path.exists() for path in (run.metrics_file, *(folder / name for name in ("trials", "finals", BEST_FILE)))):
        raise InputError(f"{folder} holds a run, or the files of an earlier study. Choose another folder.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other commands out of a study's folder, and create it if need be."""
    run = RunFolder(folder)
    run.acquire(resume=True)
    try:
        yield
    finally:
        run.release()


def own_sections(layers: Sequence[Layer]) -> dict[str, Any]:
    """Return what the user's files and flags set."""
    sections: dict[str, Any] = plain(reduce(merged, (layer.data for layer in layers if not layer.is_preset), {}))
    return sections


def fingerprint(layers: Sequence[Layer]) -> dict[str, Any]:
    """Return what `require_same` compares a later command with."""
    return {"keys": _fixed_keys(layers), "in_files": list(_fixed_keys([layer for layer in layers if layer.path]))}


def _fixed_keys(layers: Sequence[Layer]) -> dict[str, str]:
    """Return those of the user's settings that a resumed study cannot change, as JSON by dotted key."""
    sections = {key: value for key, value in own_sections(layers).items() if key != "ray"}
    sections["tune"] = {key: value for key, value in sections.get("tune", {}).items() if key not in LIMIT_KEYS}
    if presets := [layer.path.stem for layer in layers if layer.path and layer.is_preset]:
        sections["the preset"] = presets[-1]
    return {key: json.dumps(value) for key, value in by_dotted_key(sections).items()}


def require_same(stored: Mapping[str, Any], layers: Sequence[Layer]) -> None:
    """A flag may be left out of the command, but a key that is gone from its file is a change."""
    before, now = stored["keys"], _fixed_keys(layers)
    has_file = any(layer.path and not layer.is_preset for layer in layers)
    for key in [*now, *stored["in_files"] * has_file]:
        if before.get(key) != now.get(key):
            raise InputError(
                f"Cannot resume: {key} is {now.get(key, 'not set'):.200}, but the study began with "
                f"{before.get(key, 'none set'):.200}. Its trials would not compare with new ones. Undo the change, or "
                "begin a study in another folder."
            )


def discard_if_empty(folder: Path) -> None:
    """Remove a study none of whose runs has a checkpoint."""
    if not any(RunFolder(run).numbered_checkpoints() for run in folder.glob("trials/*")):
        for name in ("trials", TRIALS_FILE, DATABASE_FILE, ".lock"):
            remove(folder / name)
        with suppress(OSError):  # It holds something else too.
            folder.rmdir()
