"""Prepares what travels between a worker and its parent. A lock or an open file in an `info` cannot."""

import pickle
from typing import Any

import cloudpickle
import numpy as np

from relive.core.nested import Nested
from relive.envs.vector.infos import Info

_PLAIN = frozenset({bool, int, float, str, bytes, type(None), np.bool_, np.int32, np.int64, np.float32, np.float64})


def keep_sendable(info: Info) -> Info:
    """Return `info` without the entries, at any depth of dicts, that do not survive pickling."""
    kept = {}
    for key, value in info.items():
        if type(value) is dict:
            kept[key] = keep_sendable(value)
        elif type(value) in _PLAIN or _is_sendable(value):
            kept[key] = value
    return kept


def _is_sendable(value: Any) -> bool:
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return True
    try:
        pickle.loads(encode(value))
    except Exception:
        return False
    return True


def pack_array(value: Nested) -> Any:
    """Turn a numeric array into a list of plain values, which pickles several times as fast. Trees stay as they are."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return [value.shape, value.dtype.str, bytearray(value.tobytes())]
    return value


def unpack_array(value: Any) -> Nested:
    return np.ndarray(*value) if type(value) is list else value


def encode(message: Any) -> bytes:
    try:
        return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError):
        # Slower, but it takes lambdas and the classes of the user's script.
        return bytes(cloudpickle.dumps(message))
