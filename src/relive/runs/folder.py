"""The layout of a run folder, and who may write to it."""

import json
import platform
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

import relive
from relive.config.files import to_yaml
from relive.config.schema import Config
from relive.config.values import readable
from relive.core.errors import InputError
from relive.core.files import PathLike, remove, rename, sync_directory, write_text

RUNS = Path("runs")
POLICY_FILE, STATE_FILE = "policy.safetensors", "state.safetensors"
_LIBRARIES = ("numpy", "numba", "torch", "gymnasium")


def buffer_file(number: int) -> str:
    """Return the name of an agent's buffer in a checkpoint. Only a league has agents after number 0."""
    return f"buffer-{number + 1}.relive" if number else "buffer.relive"


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self.config_file, self.metrics_file = self.path / "config.yaml", self.path / "metrics.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self.best_file = self.checkpoints / "best.safetensors"
        self.shared_policy_file = self.path / ".shared.safetensors"
        self.snapshots, self.league_file = self.path / "snapshots", self.path / "league.json"
        self._lock = FileLock(self.path / ".lock", thread_local=False)

    @classmethod
    def unused(cls, name: str) -> "RunFolder":
        """Return a folder under runs/ that does not exist yet."""
        stem = f"{_safe(name)}-{time.strftime('%Y%m%d-%H%M%S')}"
        for attempt in range(1, sys.maxsize):
            path = RUNS / (stem if attempt == 1 else f"{stem}-{attempt}")
            try:
                path.mkdir(parents=True)
            except FileExistsError:
                if not path.exists():
                    raise InputError(f"Cannot create {path}: {RUNS} is a file.") from None
            else:
                break
        return cls(path)

    @classmethod
    def latest(cls, name: str | None, *, prefix: str = "") -> "RunFolder":
        """Return the folder under runs/ that was written to last, of those with this name, or else this prefix."""
        start = re.escape(_safe(prefix) + "-") if prefix else ""
        pattern = re.compile((re.escape(_safe(name)) + r"-\d{8}-\d{6}(-\d+)?") if name else f"{start}.*")
        found = [file for file in RUNS.glob("*/metrics.jsonl") if pattern.fullmatch(file.parent.name)]
        if not found:
            raise InputError(f"There is no run to resume in {RUNS}/. Name its folder with --run-dir.")
        return cls(max(found, key=lambda file: file.stat().st_mtime).parent)

    def check_free(self, *, resume: bool) -> None:
        if any(part.exists() and not part.is_dir() for part in (self.path, *self.path.parents)):
            raise InputError(f"{self.path} cannot be a run folder: it is, or lies in, a file.")
        never_began = self.metrics_file.is_file() and not self.metrics_file.stat().st_size
        telltales = [self.checkpoints] if never_began else [self.checkpoints, self.config_file, self.metrics_file]
        if not resume and any(part.exists() for part in telltales):
            raise InputError(f"{self.path} already holds a run. Continue it with --resume, or choose another folder.")

    def acquire(self, *, resume: bool) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"{self.path} is in use by another process.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from None
        self.check_free(resume=resume)

    def is_in_use(self) -> bool:
        if not (self.path / ".lock").exists():
            return False
        try:
            with self._lock.acquire(timeout=0):
                return False
        except Timeout:
            return True

    def release(self) -> None:
        self._lock.release(force=True)

    def discard(self) -> None:
        """Remove what a run that never took a step has written."""
        for events in self.path.glob("tensorboard/events.out.tfevents.*"):
            remove(events)
        for file in (self.config_file, self.metrics_file, self.path / "versions.json", self.path / ".lock"):
            remove(file)
        if 0 in (checkpoints := self.numbered_checkpoints()):
            remove(checkpoints[0])
        for folder in (self.path / "tensorboard", self.checkpoints, self.path):
            with suppress(OSError):
                folder.rmdir()

    def describe(self, config: Config) -> None:
        write_text(self.config_file, to_yaml(readable(config.plain())))
        versions = {"relive": relive.__version__, "python": platform.python_version()}
        versions |= {name: sys.modules[name].__version__ for name in _LIBRARIES}
        write_text(self.path / "versions.json", json.dumps(versions, indent=2) + "\n")

    def numbered_checkpoints(self) -> dict[int, Path]:
        """Return each checkpoint by its env steps, oldest first."""
        found = (path for path in self.checkpoints.glob("*") if path.name.isdecimal())
        return dict(sorted((int(path.name), path) for path in found))

    @contextmanager
    def new_checkpoint(self, env_steps: int, keep: int) -> Iterator[Path]:
        """Yield a folder that becomes the checkpoint, in one step, if the block ends without an error."""
        self._clear_leftovers()
        draft = self.checkpoints / f".draft-{time.time_ns()}"
        draft.mkdir(parents=True)
        try:
            yield draft
            rename(draft, self.checkpoints / f"{env_steps:010d}")
            sync_directory(self.checkpoints)
            for old in list(self.numbered_checkpoints().values())[:-keep]:
                # Half removed, it must not pass for a checkpoint. One that a reader keeps open goes next time.
                with suppress(PermissionError):
                    rename(old, old.with_name(f".draft-{time.time_ns()}-{old.name}"))
        finally:
            self._clear_leftovers()

    def set_aside(self, path: Path, reason: str) -> None:
        """Keep a checkpoint or policy file under a name that nothing reads."""
        rename(path, path.with_name(f"{path.name}.{reason}-{time.time_ns()}"))

    def _clear_leftovers(self) -> None:
        for folder in self.checkpoints.glob(".draft*"):
            with suppress(OSError):
                remove(folder)


def _safe(name: str) -> str:
    encoding = sys.getfilesystemencoding()
    storable = name.encode(encoding, "replace").decode(encoding)
    return re.sub(r"[^\w.-]+", "-", storable).strip(".-")[:100] or "run"
