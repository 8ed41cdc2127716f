"""Moves the states of compiled games between their envs and a table."""

import numpy as np

from relive.core.addresses import copy_bytes
from relive.core.jit import kernel
from relive.core.nested import Array


@kernel
def copy_states(addresses: Array, sizes: Array, states: Array, slots: Array, to_envs: bool) -> None:
    """Env i has its parts at `addresses[i]`, with `sizes` bytes. Its state is row `slots[i]` of `states`."""
    for env in range(len(slots)):
        stored = np.int64(states.ctypes.data) + slots[env] * states.shape[1]
        for part in range(len(sizes)):
            if to_envs:
                copy_bytes(addresses[env, part], stored, sizes[part])
            else:
                copy_bytes(stored, addresses[env, part], sizes[part])
            stored += sizes[part]
