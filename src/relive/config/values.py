"""The two stored forms of a config's values: exact in a checkpoint, and plain in config.yaml."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any

import numpy as np
from pydantic import SecretStr

from relive.config.sections import HIDDEN

_READABLE_CONFIG_CHARACTERS = 30_000
_READABLE_VALUE_CHARACTERS = 500
_UNSAVED_AT_FIRST = ("<set>", "<frozenset>", "<bytes>")
"""What the first release stored in place of these types."""


class Unsaved(str):
    """The name of an object that was given from Python and cannot be stored, such as a function."""


def exact(value: Any) -> Any:
    """Return `value` as a state file can hold it, with tuples, sets, bytes and arrays of numbers as they are."""
    if isinstance(value, Enum):
        return exact(value.value) if isinstance(value, int | str) else Unsaved(f"<{value}>")
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.dtype.itemsize <= 8:
        return np.asarray(value, value.dtype.newbyteorder("="))
    if isinstance(value, np.ndarray | np.generic):
        return exact(value.astype(float).tolist() if value.dtype.kind == "f" else value.tolist())
    if isinstance(value, Mapping):
        return {exact(key): exact(item) for key, item in value.items()}
    for container in (list, tuple, set, frozenset):
        if isinstance(value, container):
            return container(map(exact, value))
    if isinstance(value, SecretStr):
        return HIDDEN
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    return Unsaved(f"<{getattr(value, '__qualname__', type(value).__qualname__)}>")


def plain(value: Any) -> Any:
    """Return `value` as JSON and YAML can hold it."""
    return _plain(exact(value))


def readable(config: dict[str, Any]) -> dict[str, Any]:
    """Return a plain config that is within the limits of a config file, by abridging long arguments."""
    if len(json.dumps(config)) <= _READABLE_CONFIG_CHARACTERS:
        return config
    abridged: dict[str, Any] = _abridged(config, is_argument=False)
    return abridged


def restored(written: Any, stored: Any) -> Any:
    """Return what config.yaml says, but with a checkpoint's exact values wherever it has only their plain form."""
    if is_same(written, stored) or written == _abridged(plain(stored), is_argument=True):
        return stored
    if isinstance(written, dict) and isinstance(stored, dict):
        return {key: restored(item, stored[key]) if key in stored else item for key, item in written.items()}
    if isinstance(written, list) and isinstance(stored, list) and len(written) == len(stored):
        return list(map(restored, written, stored))
    return written


def is_same(stored: Any, value: Any) -> bool:
    """Say whether `stored` is either stored form of `value`. NaN is the same as NaN."""
    if isinstance(stored, str) and stored == f"<{type(value).__qualname__}>":
        return True  # The first release kept no more than this of sets, bytes and enums.
    if isinstance(stored, Mapping) and isinstance(value, Mapping):
        ours, theirs = ({_plain_key(exact(key)): item for key, item in each.items()} for each in (stored, value))
        return ours.keys() == theirs.keys() and all(is_same(item, theirs[key]) for key, item in ours.items())
    if isinstance(stored, list | tuple) and isinstance(value, list | tuple):
        return len(stored) == len(value) and all(map(is_same, stored, value))
    stored, value = plain(stored), plain(value)
    return bool(stored == value) or json.dumps(stored) == json.dumps(value)


def unsaved_keys(value: Any, name: str) -> Iterator[str]:
    """Yield the dotted keys under `name` that hold only an object's name."""
    if isinstance(value, Unsaved) or (isinstance(value, str) and value in _UNSAVED_AT_FIRST):
        yield name
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from unsaved_keys(item, f"{name}.{key}")


def by_dotted_key(
    section: Mapping[Any, Any], is_section: Callable[[Mapping[Any, Any]], bool] = lambda _: True
) -> dict[str, Any]:
    """Return nested sections as one, with keys such as `agent.gamma`. A mapping that is no section stays a value."""
    values: dict[str, Any] = {}
    for key, value in section.items():
        if isinstance(value, Mapping) and is_section(value):
            values |= {f"{key}.{inner}": item for inner, item in by_dotted_key(value, is_section).items()}
        else:
            values[str(key)] = value
    return values


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, dict):
        return {_plain_key(key): _plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=repr)
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, bytes):
        return repr(value)
    return str(value) if isinstance(value, str) else value


def _plain_key(key: Any) -> str | int:
    return key if type(key) is int else str(_plain(key))


def _abridged(value: Any, *, is_argument: bool) -> Any:
    if is_argument and (length := len(json.dumps(value))) > _READABLE_VALUE_CHARACTERS:
        return f"<{length} characters, kept in the checkpoints>"
    if isinstance(value, dict):
        return {
            key: {name: _abridged(each, is_argument=True) for name, each in item.items()}
            if str(key).endswith("kwargs") and isinstance(item, dict)
            else _abridged(item, is_argument=False)
            for key, item in value.items()
        }
    return [_abridged(item, is_argument=False) for item in value] if isinstance(value, list) else value
