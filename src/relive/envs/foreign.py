"""Works around the quirks of vector envs that `create_env` did not build."""

from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from relive.envs.infos import Info, snapshot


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


def _add_info_losslessly(envs: Any, batched: Info, info: Info, row: int) -> Any:
    for key, value in info.items():
        column = batched.get(key)
        if isinstance(column, np.ndarray) and isinstance(value, float | int | np.number | np.ndarray):
            batched[key] = column.astype(np.result_type(column, np.asarray(value)), copy=False)
    if "final_obs" in info:
        info = snapshot(info)
    return type(envs)._add_info(envs, batched, info, row)
