"""Works around the quirks of vector envs that `create_env` did not build."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from relive.envs.making.wrapped import with_mask_in_info
from relive.envs.vector.infos import Info, snapshot


def autoreset_mode(envs: VectorEnv[Any, Any, Any]) -> AutoresetMode:
    """Return how `envs` resets; Gymnasium's default, next-step, if it does not say."""
    declared = envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    if "relive_mode" in envs.metadata or envs.metadata is not envs.unwrapped.metadata:
        return AutoresetMode(declared)
    # ale-py writes its mode into a dict that all instances share, so the attribute is the safer witness.
    return AutoresetMode(getattr(envs.unwrapped, "autoreset_mode", declared))


def repair_infos(envs: VectorEnv[Any, Any, Any]) -> None:
    """Make Gymnasium's batching, on this instance only, keep what the envs reported.

    It casts every value to the type of the first env's, and keeps `final_obs` without a copy,
    so that the reset of an env that reuses its array overwrites it.
    """
    base: Any = envs.unwrapped
    base._add_info = partial(_add_info_losslessly, base)


def report_masks(envs: VectorEnv[Any, Any, Any]) -> None:
    """Make the envs in Gymnasium's vector envs put their masks into `info`, or warn where that cannot be done."""
    base, notes = envs.unwrapped, list[str]()
    if isinstance(base, SyncVectorEnv):
        base.envs = [with_mask_in_info(env, notes) for env in base.envs]
    elif isinstance(base, AsyncVectorEnv) and any(base.call("has_wrapper_attr", "action_masks")):
        notes.append("action_masks() is not called inside an AsyncVectorEnv. Use create_env, or put the mask in info.")
    for note in dict.fromkeys(notes):
        warnings.warn(note, stacklevel=3)


def _add_info_losslessly(envs: Any, batched: Info, info: Info, row: int) -> Any:
    for key, value in info.items():
        column = batched.get(key)
        if isinstance(column, np.ndarray) and isinstance(value, float | int | np.number | np.ndarray):
            batched[key] = column.astype(np.result_type(column, np.asarray(value)), copy=False)
    if "final_obs" in info:
        info = snapshot(info)
    return type(envs)._add_info(envs, batched, info, row)
