"""Writing files so that a crash leaves the old version or the new one, never a mixture."""

import csv
import errno
import io
import os
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import psutil

PathLike: TypeAlias = str | os.PathLike[str]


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
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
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


def sync_directory(folder: Path) -> None:
    """Make a rename survive a power cut, where the system offers that."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_abandoned(folder: Path, pattern: str) -> None:
    """Remove the working files of killed processes. The group in `pattern` matches the owner's process id."""
    for name in os.listdir(folder):
        match = re.fullmatch(pattern, name)
        if match and not psutil.pid_exists(int(match[1]) % 2**31):
            (folder / name).unlink(missing_ok=True)
