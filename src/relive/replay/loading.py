"""Builds a buffer from a snapshot."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from relive.core.errors import InputError
from relive.core.files import PathLike
from relive.replay.buffers.common import StoredBuffer
from relive.replay.inputs import arguments
from relive.replay.registry import BUFFER_REGISTRY, get_buffer_class
from relive.replay.snapshots import contents as snapshots
from relive.replay.snapshots.file import Reader, SnapshotError
from relive.replay.storage.allocation import TooLargeError


def load(
    path: PathLike,
    *,
    device: Any = None,
    directory: PathLike | None = None,
    compute_reward: Any = None,
    compute_terminated: Any = None,
) -> Any:
    """Return the buffer that `save` wrote. It goes on exactly as the saved one would.

    A hindsight buffer needs its functions again. `device` and `directory` are not kept in the file.
    """
    given = {
        "device": device,
        "directory": directory,
        "compute_reward": compute_reward,
        "compute_terminated": compute_terminated,
    }
    with open(path, "rb") as file:
        return _read(file, os.fspath(path), given)


def reduce_buffer(buffer: StoredBuffer) -> tuple[Any, ...]:
    """Let `copy.deepcopy` and multiprocessing move a buffer as its snapshot."""
    file = io.BytesIO()
    with buffer._lock:
        snapshots.write(buffer, file)
    given = {key: vars(buffer).get(key) for key in ("device", "directory", *snapshots.FUNCTIONS)}
    return _from_bytes, (file.getvalue(), given, type(buffer))


def _from_bytes(data: bytes, given: dict[str, Any], cls: type[StoredBuffer]) -> StoredBuffer:
    buffer = _read(io.BytesIO(data), "in memory", given)
    buffer.__class__ = cls
    return buffer


def _read(file: BinaryIO, name: str, given: dict[str, Any]) -> StoredBuffer:
    reader = Reader(file, name)
    with _blaming(reader):
        manifest = reader.json()
        if manifest["buffer"] not in BUFFER_REGISTRY:
            raise SnapshotError(f"{name} holds a {manifest['buffer']}. Import the module that registers it.")
        cls = get_buffer_class(manifest["buffer"])
        settings = {key: snapshots.from_json(value) for key, value in manifest["arguments"].items()}
        needed = [key for key in snapshots.FUNCTIONS if key in manifest["functions"]]
    for key in needed:
        if given[key] is None:
            raise InputError(f"{key}: {name} holds a {cls.__name__}, so load needs this function again")
    wanted = ("device", "directory", *needed)
    buffer = cls(**settings, **{key: given[key] for key in wanted if given[key] is not None})
    with _blaming(reader):
        if not isinstance(buffer, StoredBuffer):
            raise ValueError(f"a {cls.__name__} writes no snapshots")
        for key in arguments.settable(cls) & manifest["settings"].keys():
            setattr(buffer, key, snapshots.from_json(manifest["settings"][key]))
        buffer._rng[0] = manifest["generator"]
        if manifest["store"] is not None:
            store = buffer._new_store(*map(snapshots.from_json, manifest["store"]["fields"]))
            with store.released_on_error():
                snapshots.restore(buffer, reader, manifest, store)
    reader.finish()
    return buffer


@contextmanager
def _blaming(reader: Reader) -> Iterator[None]:
    """Content that makes no sense, though its checksums match, is damage too."""
    try:
        yield
    except (InputError, TooLargeError):
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise reader.damaged(f"its content is invalid ({error})") from error
