"""What a snapshot holds, and in which order. See docs/formats.md."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from relive.core.nested import Array, Nested
from relive.replay.inputs import arguments
from relive.replay.kernels.tables import OPEN
from relive.replay.registry import BUFFER_REGISTRY, buffer_arguments
from relive.replay.selectors.pools import Pools
from relive.replay.snapshots.file import Reader, Writer
from relive.replay.snapshots.steps import chunk_steps, read_chunk, write_chunk
from relive.replay.storage.layout import Leaf
from relive.replay.storage.store import MAX_CAPACITY, Store

if TYPE_CHECKING:
    from relive.replay.buffers.common import StoredBuffer

FUNCTIONS = ("compute_reward", "compute_terminated")
"""Arguments that no file can hold, and that `load` has to be given again."""
_NOT_SAVED = ("seed", "device", "directory", "buffer_name", *FUNCTIONS)


def write(buffer: StoredBuffer, file: BinaryIO) -> None:
    """The caller holds the buffer's lock."""
    store, writer = buffer._store, Writer(file)
    writer.json(_manifest(buffer))
    if store is None:
        return
    step, held = chunk_steps(store), store.held
    if isinstance(buffer._selector, Pools):
        slots = _slots_by_episode(store, buffer._selector.finished())
        writer.array(np.concatenate([store.ledger.spare_slots[: len(store.tables.slots) - held], slots[::-1]]))
        for begin in range(0, held, step):
            write_chunk(writer, store, slots[begin : begin + step].astype(np.int64))
    else:
        for begin in range(store.added - held, store.added, step):
            write_chunk(writer, store, np.arange(begin, min(begin + step, store.added), dtype=np.int64))
    for array in buffer._saved_arrays():
        writer.array(array)


def restore(buffer: StoredBuffer, reader: Reader, manifest: dict[str, Any], store: Store) -> None:
    """Read the steps and all that follows them into a new buffer's empty store."""
    saved = manifest["store"]
    added = arguments.count("added", saved["added"])
    held = arguments.count("held", saved["held"], 0, added)
    counters = store.tables.counters
    if store.is_ring:
        if held != min(added, len(store.tables.slots)):
            raise ValueError("the count of steps does not fit the capacity")
        counters["added"] = added - held
    else:
        # Each step gets its old slot back, because the slots' order decides what a given seed draws.
        stack = reader.array(np.int32, arguments.count("slots", saved["slots"], held, MAX_CAPACITY))
        if not np.array_equal(np.sort(stack), np.arange(len(stack))):
            raise ValueError("the slots are not all different")
        store.grow_slots(len(stack))
        store.ledger.spare_slots[:] = stack
    step = arguments.count("chunk_steps", saved["chunk_steps"])
    for begin in range(0, held, step):
        read_chunk(reader, store, min(step, held - begin))
    counters["added"] = added
    buffer._attach(store)
    for array in buffer._saved_arrays():
        reader.into(array)
    buffer._selector.restore(saved["selector"])


def to_json(value: Nested) -> Any:
    """Encode a setting or a tree of `Leaf`, keeping tuples and integer keys apart from their likes."""
    if isinstance(value, Leaf):
        return {"array": [value.dtype.name, *value.shape]}
    if isinstance(value, dict):
        return {"dict": [[key, to_json(child)] for key, child in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": [to_json(child) for child in value]}
    return value


def from_json(value: Any) -> Nested:
    if not isinstance(value, dict):
        return value
    ((kind, parts),) = value.items()
    if kind == "array":
        dtype = np.dtype(str(parts[0]))
        if dtype.kind not in "biuf":
            raise ValueError(f"an array has the dtype {dtype}")
        return Leaf(tuple(arguments.count("shape", length, 0) for length in parts[1:]), dtype)
    if kind == "dict":
        return {key: from_json(child) for key, child in parts}
    return tuple(from_json(child) for child in parts)


def _manifest(buffer: StoredBuffer) -> dict[str, Any]:
    cls, store, values = type(buffer), buffer._store, vars(buffer)
    name = BUFFER_REGISTRY.name_of(cls)
    names = buffer_arguments(BUFFER_REGISTRY[name or ""])
    if cls in BUFFER_REGISTRY.registered() and not cls.__module__.startswith("relive."):
        values = values | _own_arguments(buffer)
    manifest = {
        "buffer": name,
        "arguments": {key: to_json(values[key]) for key in names if key in values and key not in _NOT_SAVED},
        "settings": {key: to_json(values[key]) for key in arguments.settable(cls) if key not in names},
        "functions": [key for key in FUNCTIONS if values.get(key) is not None],
        "generator": int(buffer._rng[0]),
        "store": None,
    }
    if store is not None:
        manifest["store"] = {
            "fields": [to_json(tree) for tree in (*store.obs_layout.trees, *store.payload_layout.trees)],
            "added": store.added,
            "held": store.held,
            "slots": len(store.tables.slots),
            "chunk_steps": chunk_steps(store),
            "selector": buffer._selector.state(),
        }
    return manifest


def _own_arguments(buffer: StoredBuffer) -> dict[str, Any]:
    """Return the plain arguments that a subclass was built with. A setting is saved as it is now instead."""
    cls, (args, kwargs) = type(buffer), buffer._given
    given = inspect.signature(cls.__init__).bind_partial(buffer, *args, **kwargs).arguments | kwargs
    return {
        key: value
        for key, value in given.items()
        if isinstance(value, str | int | float | list | None) and key not in arguments.settable(cls)
    }


def _slots_by_episode(store: Store, finished: list[int]) -> Array:
    running = np.flatnonzero(store.tables.episodes["state"] == OPEN).tolist()
    return np.concatenate([store.entries(number)["slot"] for number in (*finished, *running)])
