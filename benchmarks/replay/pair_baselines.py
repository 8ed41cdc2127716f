"""The usual ways to draw future pairs, which search for each trajectory's end when sampling.

They differ only in that search. The draws and the copying are vectorised NumPy in all of them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import njit

# (terminals [row, time], rows [B], times [B]) -> steps from each start to its trajectory's end [B]
Search = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Pairs(NamedTuple):
    obs: np.ndarray
    action: np.ndarray
    next_obs: np.ndarray
    offset: np.ndarray


class SearchingSampler:
    """Draws what `EpisodicReplayBuffer` draws, from arrays [row, time, ...] whose rows end on a terminal."""

    def __init__(self, search: Search, obs: np.ndarray, actions: np.ndarray, terminals: np.ndarray) -> None:
        self._search = search
        self._obs = obs.reshape(terminals.size, -1)
        self._actions = actions.ravel()
        self._terminals = terminals
        self._starts = np.flatnonzero(~terminals)
        self._rng = np.random.default_rng(0)

    def sample(self, batch_size: int, discount: float) -> Pairs:
        starts = self._starts[self._rng.integers(len(self._starts), size=batch_size)]
        remaining = self._search(self._terminals, *np.divmod(starts, self._terminals.shape[1]))
        # The inverse of the geometric distribution function, truncated to 1..remaining.
        mass = self._rng.random(batch_size) * (1 - discount**remaining)
        offset = np.minimum(1 + (np.log1p(-mass) / np.log(discount)).astype(np.int64), remaining)
        obs, next_obs = self._obs.take(starts, axis=0), self._obs.take(starts + offset, axis=0)
        return Pairs(obs, self._actions.take(starts), next_obs, offset)


def per_sample_loop(terminals: np.ndarray, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
    remaining = np.empty(len(rows), np.int64)
    for i, (row, time) in enumerate(zip(rows, times, strict=True)):
        remaining[i] = np.flatnonzero(terminals[row, time:])[0]
    return remaining


def padded_search(terminals: np.ndarray, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
    length = terminals.shape[1]
    # Each row's tail, padded to one length by repeating its last flag.
    ahead = np.minimum(times[:, None] + np.arange(length), length - 1)
    return terminals[rows[:, None], ahead].argmax(axis=1)


@njit
def compiled_scan(terminals: np.ndarray, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
    remaining = np.empty(len(rows), np.int64)
    for i in range(len(rows)):
        end = times[i]
        while not terminals[rows[i], end]:
            end += 1
        remaining[i] = end - times[i]
    return remaining
