"""Notices a loop that stores the reset rows of a vector env with next-step autoreset.

Such a row follows every ending. It starts at the final observation, pays 0, and jumps to a fresh start.
The store is inspected at ever longer intervals until its first episodes are in, so an add pays nothing for this.
"""

import math
import warnings

import numpy as np

from relive.core import nested
from relive.core.nested import Array, Nested
from relive.replay.kernels.tables import FREE
from relive.replay.selectors.uniform import Uniform
from relive.replay.storage.store import Store

_FEWEST_ENDINGS = 3
_ENOUGH_ENDINGS = 32
_MOST_STEPS = 2**22
_WARNING = (
    "The step after each ending leads from the final observation to a new start, with a reward of 0. That is the "
    "reset of a vector env with next-step autoreset, not a transition, and learning from it is wrong. Wrap the env "
    "in relive.envs.RecordReplay(envs, buffer) in place of calling add, or leave those rows out with env_ids."
)


class AutoresetCheck:
    """`first_obs` [N, ...] are the observations of the first add, which come from a true reset."""

    def __init__(self, first_obs: Nested, rows: int) -> None:
        self._start = _as_vectors(first_obs, rows)[0].copy()

    def run(self, store: Store, selector: Uniform) -> float:
        """Warn if the store holds reset rows. Return the count of ids at which to run again."""
        ended, following = _successions(store, selector)
        if len(ended) >= _FEWEST_ENDINGS and self._are_resets(store, ended, following):
            warnings.warn(_WARNING, stacklevel=5)
            return math.inf
        if len(ended) >= _ENOUGH_ENDINGS or store.added >= _MOST_STEPS:
            return math.inf
        return selector.issued * 1.125 + 8

    def _are_resets(self, store: Store, ended: Array, following: Array) -> bool:
        """Judge the first steps of the episodes `following` [M], which came after the episodes `ended` [M]."""
        table = store.tables.episodes
        pays_nothing = store.tables.index["reward"][table["start"][following]] == 0
        if not _nearly_all(pays_nothing):
            return False

        def observed(numbers: Array, times: Array) -> Array:
            return _as_vectors(store.observations(store.obs_layout, numbers, times), len(numbers))

        final = observed(ended, table["length"][ended])
        obs = observed(following, np.zeros_like(following))
        next_obs = observed(following, np.ones_like(following))
        if not _nearly_all(pays_nothing & (obs == final).all(axis=1)):
            return False
        # A right loop can look like this too, if its world goes on after an ending or ends where it starts.
        distance_before = self._distance_from_start(obs)
        distance_after = self._distance_from_start(next_obs)
        returns_to_start = distance_after < distance_before / 4
        other_rewards = np.concatenate([store.entries(number)["reward"][1:] for number in ended])
        only_these_pay_nothing = _nearly_all(other_rewards != 0) and distance_before > 0 and (obs != next_obs).any()
        return bool(returns_to_start or only_these_pay_nothing)

    def _distance_from_start(self, observations: Array) -> float:
        """Sum over `observations` [M, values], one at a time since they may be large. NaN counts as no distance."""
        with np.errstate(all="ignore"):
            return sum(float(np.nansum(np.abs(row.astype(np.float64) - self._start))) for row in observations)


def _successions(store: Store, selector: Uniform) -> tuple[Array, Array]:
    """Return the numbers of some ended episodes [M], and of those that followed them in their streams [M]."""
    table = store.tables.episodes
    numbers = np.flatnonzero((table["state"] != FREE) & (table["stream"] >= 0))
    episodes = table[numbers]
    slots = store.tables.index["slot"][episodes["start"] + episodes["first"]].astype(np.int64)
    order = np.lexsort((selector.ages(slots, episodes["state"]), episodes["stream"]))
    numbers, episodes = numbers[order], episodes[order]
    is_pair = (episodes["stream"][1:] == episodes["stream"][:-1]) & (episodes["first"][1:] == 0)
    pairs = np.flatnonzero(is_pair)[:_ENOUGH_ENDINGS]
    return numbers[pairs], numbers[pairs + 1]


def _as_vectors(tree: Nested, rows: int) -> Array:
    """Return the leaves [rows, ...] side by side, as one array [rows, values]."""
    leaves = [leaf.reshape(rows, -1) for _, leaf in nested.named_leaves(tree, "") if leaf is not None]
    return np.concatenate(leaves, axis=1)


def _nearly_all(flags: Array) -> bool:
    """A call of `reset` by hand, for one, makes an exception."""
    return bool(np.count_nonzero(flags) > 0.8 * len(flags))
