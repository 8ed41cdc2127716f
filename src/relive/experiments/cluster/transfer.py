"""Copies a run folder between two machines, in pieces, while the run may be writing to it."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from relive.core.files import remove, rename, sync_file

PIECE_BYTES = 16 * 2**20
Stamps: TypeAlias = dict[str, tuple[int, int]]
"""The size and the time of the last change of each file, by its path within the folder."""
Piece: TypeAlias = list[tuple[str, bytes]]
"""Bytes to append to files, by their paths within the folder."""

_CHECKPOINTS = "checkpoints/"
_DRAFT = ".arriving"


def stamps_of(folder: Path) -> Stamps:
    """List a run's files, checkpoints first. Locks, drafts and the like have names that start with a dot."""
    stamps = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (Path(parent, name) for name in files if not name.startswith(".")):
            with suppress(FileNotFoundError):
                status = path.stat()
                stamps[path.relative_to(folder).as_posix()] = status.st_size, status.st_mtime_ns
    # Metrics that are read after a checkpoint reach at least as far as it does.
    return dict(sorted(stamps.items(), key=lambda item: not item[0].startswith(_CHECKPOINTS)))


def read_pieces(folder: Path, names: Iterable[str]) -> Iterator[Piece]:
    """Yield these files' contents. Each stays open until its end, so one that is replaced meanwhile stays whole."""
    piece: Piece = []
    room = PIECE_BYTES
    for name in names:
        with (folder / name).open("rb") as file:
            while True:
                content = file.read(room)
                piece.append((name, content))
                room -= len(content)
                if room:
                    break
                yield piece
                piece, room = [], PIECE_BYTES
    if piece:
        yield piece


def append_piece(folder: Path, piece: Piece) -> None:
    for name, content in piece:
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(content)
            file.flush()
            sync_file(file.fileno())


def update_copy(folder: Path, pieces: Iterable[Piece], now: Stamps, before: Mapping[str, object]) -> None:
    """Bring a copy from the files `before` to those of `now`. If that is cut short, the copy can still be resumed."""
    draft = folder / _DRAFT
    remove(draft)
    try:
        for piece in pieces:
            append_piece(draft, piece)
        # Checkpoints go last, and a new one arrives whole, as its folder.
        for name in reversed(stamps_of(draft)):
            if (draft / name).exists():
                part = _outermost_new(folder, Path(name))
                rename(draft / part, folder / part)
    finally:
        remove(draft)
    checkpoints = {_checkpoint_of(name) for name in now}
    for name in before.keys() - now.keys():
        old = _checkpoint_of(name)
        if old is not None and old not in checkpoints and (folder / old).exists():
            rename(folder / old, draft)  # Half removed, it must not pass for a checkpoint.
            remove(draft)
        remove(folder / name)


def _outermost_new(folder: Path, name: Path) -> Path:
    return next((parent for parent in reversed(name.parents) if not (folder / parent).exists()), name)


def _checkpoint_of(name: str) -> str | None:
    parent = name.rpartition("/")[0]
    return parent if parent.startswith(_CHECKPOINTS) else None
