"""Writing files so that a crash leaves the old version or the new one, never a mixture."""

import csv
import errno
import io
import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import psutil

PathLike: TypeAlias = str | os.PathLike[str]

READER_PATIENCE_SECONDS = 10.0
# Windows: access denied, sharing violation, and a folder whose removed files are still open.
_HELD_BY_READER = (5, 32, 145)


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` once the block has ended without an error."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {os.fspath(path)}: it is a directory.")
    if any(folder.is_file() for folder in target.parents):
        raise NotADirectoryError(errno.ENOTDIR, f"Cannot write {os.fspath(path)}: it would lie in a file")
    target.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(target.parent, rf"\.{re.escape(target.name)}\.(\d+)\.[0-9a-f]{{8}}\.tmp")
    draft = target.with_name(f".{target.name}.{os.getpid()}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            sync_file(file.fileno())
        rename(draft, target)
    finally:
        remove(draft)
    sync_directory(target.parent)


def write_text(path: PathLike, text: str) -> None:
    """Replace a file with UTF-8 text, atomically."""
    with atomic_write(path) as file:
        file.write(text.encode())


def write_csv(path: PathLike, rows: Sequence[Mapping[str, Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def as_text(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value

    text, names = io.StringIO(), list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, *([row.get(name, "") for name in names] for row in rows)]
    csv.writer(text).writerows(map(as_text, line) for line in lines)
    write_text(path, text.getvalue())


def rename(source: PathLike, target: PathLike) -> None:
    """Rename a file or folder, replacing a file at `target`. Waits while a reader on Windows holds either."""
    _retry_while_held(lambda: os.replace(source, target))


def remove(path: PathLike) -> None:
    """Remove a file, or a folder with all that it holds, if it exists. Waits while a reader on Windows holds it."""
    is_folder = os.path.isdir(path) and not os.path.islink(path)
    with suppress(FileNotFoundError):
        _retry_while_held(lambda: shutil.rmtree(path) if is_folder else os.unlink(path))


def _retry_while_held(action: Callable[[], None]) -> None:
    """Windows cannot rename or remove what another program has open, such as `relive eval` or a virus scanner."""
    deadline = time.monotonic() + READER_PATIENCE_SECONDS
    while True:
        try:
            return action()
        except OSError as error:
            if getattr(error, "winerror", None) not in _HELD_BY_READER or time.monotonic() >= deadline:
                raise
        time.sleep(0.02)


def sync_file(descriptor: int) -> None:
    """Make what was written to an open file survive a power cut. Flush Python's buffer first."""
    if sys.platform == "darwin":
        import fcntl

        # There, fsync leaves the data in the drive's cache. Network file systems offer only fsync.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_directory(folder: Path) -> None:
    """Make a rename survive a power cut, where the system offers that."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync_file(descriptor)
        finally:
            os.close(descriptor)


def remove_abandoned(folder: Path, pattern: str) -> None:
    """Remove the working files of killed processes. The group in `pattern` matches the owner's process id."""
    for name in os.listdir(folder):
        match = re.fullmatch(pattern, name)
        if match and not psutil.pid_exists(int(match[1]) % 2**31):
            with suppress(FileNotFoundError, PermissionError):  # Another user's, or still open on Windows.
                (folder / name).unlink()
