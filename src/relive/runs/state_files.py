"""Nested state in one checksummed safetensors file: tensors as such, everything else as JSON."""

import json
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from relive.config.values import Unsaved
from relive.core.errors import InputError
from relive.core.files import atomic_write

VERSION = 1
_CONTAINERS = {"tuple": tuple, "set": set, "frozenset": frozenset}


class DamagedError(InputError):
    """A stored file cannot be read whole."""


def write_state(path: Path, state: Any) -> None:
    """Write `state`, unless it would not load again. The file at `path` is then left as it was."""
    tensors: dict[str, torch.Tensor] = {}
    skeleton = json.dumps(_encode(state, "", tensors))
    _decode(json.loads(skeleton), tensors)
    metadata = {"relive_format": str(VERSION), "state": skeleton, "crc32": _checksum(skeleton, tensors)}
    with atomic_write(path) as file:
        file.write(save(tensors, metadata))


def read_state(path: Path) -> Any:
    try:
        with safe_open(path, "pt") as file:
            # The header is judged first, since someone else's file may hold gigabytes.
            metadata = file.metadata() or {}
            if not {"relive_format", "state", "crc32"} <= metadata.keys():
                raise ValueError("its header lacks relive's entries")
            if int(metadata["relive_format"]) > VERSION:
                raise InputError(f"{path} has a newer format than this release reads. Upgrade relive.")
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if metadata["crc32"] != _checksum(metadata["state"], tensors):
            raise ValueError("its checksum does not match")
        return _decode(json.loads(metadata["state"]), tensors)
    except InputError:
        raise
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedError(f"{path} is damaged, or was not written by relive: {error}.") from None


def _checksum(skeleton: str, tensors: dict[str, torch.Tensor]) -> str:
    checksum = crc32(skeleton.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = crc32(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode(), checksum)
        if tensor.numel():
            checksum = crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, checksum)
    return str(checksum)


def _encode(value: Any, name: str, tensors: dict[str, torch.Tensor]) -> Any:
    if isinstance(value, torch.Tensor | np.ndarray):
        while name in tensors:
            name += "'"
        tensor = value if isinstance(value, torch.Tensor) else torch.tensor(value.copy())
        tensors[name] = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        return {"tensor" if tensor is value else "array": name}
    if isinstance(value, dict):
        pairs = ([_encode(part, f"{name}/{key}", tensors) for part in (key, item)] for key, item in value.items())
        return {"dict": list(pairs)}
    if isinstance(value, list):
        return [_encode(item, f"{name}/{index}", tensors) for index, item in enumerate(value)]
    for kind, container in _CONTAINERS.items():
        if isinstance(value, container):
            return {kind: _encode(list(value), name, tensors)}
    if isinstance(value, np.generic):
        return _encode(value.item(), name, tensors)
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, Unsaved):
        return {"unsaved": value}
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"Cannot save {name}, a {type(value).__name__}. State holds tensors, arrays and plain data.")


def _decode(value: Any, tensors: dict[str, torch.Tensor]) -> Any:
    if isinstance(value, list):
        return [_decode(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "dict":
        return {_as_key(_decode(key, tensors)): _decode(item, tensors) for key, item in content}
    if kind in _CONTAINERS:
        return _CONTAINERS[kind](_decode(content, tensors))
    if kind == "bytes":
        return bytes.fromhex(content)
    if kind == "unsaved":
        return Unsaved(content)
    return tensors[content] if kind == "tensor" else tensors[content].numpy()


def _as_key(key: Any) -> Any:
    """The first release wrote a tuple that was a key as a list."""
    return tuple(map(_as_key, key)) if isinstance(key, list) else key
