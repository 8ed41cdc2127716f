"""Turns the seed of a run into the seeds of its envs."""

from numbers import Integral

import numpy as np

from relive.core.errors import InputError

# Leaves room to add a rank and still fit the int32 that emulators take.
_RANGE = 2**31 - 2**20
# The range over the golden ratio: its multiples lie as far apart as can be.
_STRIDE = 1_326_569_829


def first_env_seed(run_seed: int) -> int:
    """Return the seed of rank 0; rank r adds r.

    Gymnasium's `seed + rank` gives runs 0 and 1 all but one env in common. Here, runs whose seeds
    differ by up to 100,000 share no seed among their first 1,000 ranks.
    """
    if isinstance(run_seed, bool) or not isinstance(run_seed, Integral) or run_seed < 0:
        raise InputError(f"seed: expected an integer of at least 0, got {run_seed!r}.")
    return int(run_seed) * _STRIDE % _RANGE


def derive_seed(env_seed: int, purpose: int) -> int:
    """Return a seed whose random stream is unrelated to that of `env_seed`."""
    return int(np.random.SeedSequence(env_seed, spawn_key=(purpose,)).generate_state(1)[0]) % _RANGE
