"""Nested state in one checksummed safetensors file: tensors as such, everything else as JSON."""

import json
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from relive.core.errors import InputError
from relive.core.files import atomic_write

VERSION = 1


class DamagedError(InputError):
    """A stored file cannot be read whole."""


def write_state(path: Path, state: Any) -> None:
    tensors: dict[str, torch.Tensor] = {}
    skeleton = json.dumps(_encode(state, "", tensors))
    metadata = {"relive_format": str(VERSION), "state": skeleton, "crc32": _checksum(skeleton, tensors)}
    with atomic_write(path) as file:
        file.write(save(tensors, metadata))


def read_state(path: Path) -> Any:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if int(metadata["relive_format"]) > VERSION:
            raise InputError(f"{path} has a newer format than this release reads. Upgrade relive.")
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
        return {"dict": [[key, _encode(item, f"{name}/{key}", tensors)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = [_encode(item, f"{name}/{key}", tensors) for key, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, np.generic):
        return value.item()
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
        return {key: _decode(item, tensors) for key, item in content}
    if kind == "tuple":
        return tuple(_decode(content, tensors))
    return tensors[content] if kind == "tensor" else tensors[content].numpy()
