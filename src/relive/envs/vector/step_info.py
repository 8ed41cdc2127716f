"""Reads what the envs reported about a step: extras and logged numbers."""

import numpy as np

from relive.core import nested
from relive.core.errors import InputError, suggest
from relive.core.nested import Array, Nested
from relive.envs.vector.infos import Info, entries, reported_keys


def read_extra(info: Info, key: str, ended: Array | None, real: Array | None, count: int) -> Nested:
    """Return the values [N, ...] of a key that every transition must have."""
    values, reported = _of_step(info, key, ended, count)
    missing = ~reported if real is None else real & ~reported
    if np.count_nonzero(missing):
        others = {*reported_keys(info), *reported_keys(info.get("final_info", {}))} - {key}
        advice = suggest(key, others) if values is None and others else "It must be there at every step."
        raise InputError(f"env.info_keys: the info of env {missing.argmax()} has no {key!r}. {advice}")
    return np.zeros(count) if values is None else nested.map_leaves(_stable_type, values)


def read_logged(info: Info, key: str, ended: Array | None, count: int) -> Array:
    """Return a key as float64 [N], NaN where it was not reported."""
    values, reported = _of_step(info, key, ended, count)
    if values is None:
        return np.full(count, np.nan)
    if isinstance(values, dict) or values.size != count:
        given = "a dict" if isinstance(values, dict) else f"shape {values.shape[1:]}"
        raise InputError(f"train.log_info: info[{key!r}] must be one number, got {given}.")
    return np.where(reported, values.reshape(count).astype(np.float64), np.nan)


def _of_step(info: Info, key: str, ended: Array | None, count: int) -> tuple[Nested, Array]:
    """Where a same-step reset happened, `info` describes the new episode and `final_info` the step."""
    values, reported = entries(info, key, count)
    if ended is None or "final_info" not in info:
        return values, reported
    final_values, final_reported = entries(info["final_info"], key, count)
    reported = np.where(ended, final_reported, reported)
    if values is None or final_values is None:
        return final_values if values is None else values, reported

    def merge(running: Array, final: Array) -> Array:
        if running.shape != final.shape:
            raise InputError(f"info[{key!r}] has both the shapes {running.shape[1:]} and {final.shape[1:]}.")
        return np.where(ended.reshape(-1, *[1] * (final.ndim - 1)), final, running)

    return nested.map_leaves(merge, values, final_values), reported


def _stable_type(values: Array) -> Array:
    """A buffer fixes each column's type at the first step, and a plain 0 there may be 0.7 at the next."""
    if values.dtype == np.int64 and values.ndim == 1 and np.abs(values).max() < 2**53:
        return values.astype(np.float64)
    return values
