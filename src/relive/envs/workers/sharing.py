"""Experiments on two spare copies of an env, which show whether copies can live in one process.

One copy plays the same seed and actions several times, with and without the other playing in between.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from copy import deepcopy
from functools import partial
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np

from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Array
from relive.envs.making.global_generators import PrivateGenerators
from relive.envs.workers.cost import random_action

MakeEnv = Callable[[], gym.Env[Any, Any]]

_MIN_STEPS, _MAX_STEPS = 3, 250
_SECONDS_FOR_A_TRAJECTORY = 0.1
_STEPS_BETWEEN_RESETS = 7
# Each observation is summed into this many numbers.
_WIDTH = 64
_COMPARED_STEPS = 12
_MIN_ROUNDS, _MAX_ROUNDS = 3, 20
_SECONDS_FOR_ROUNDS = 2.0
# With this many rounds, chance alone rarely makes runs that can differ look repeatable.
_CONCLUSIVE_ROUNDS = 10
_SECONDS_FOR_CONCLUSIVE_ROUNDS = 6.0
_PERMUTATIONS = 4000


class Sharing(NamedTuple):
    """Why copies of an env need a process each."""

    kind: Literal["exclusive", "state"]
    """A second copy cannot start while one is open, or copies change each other's episodes."""
    evidence: str
    """What was seen, as a sentence without its full stop."""


def experiments(make_first: MakeEnv, make_second: MakeEnv) -> Iterator[Sharing | None]:
    """Yield, before each stage, the verdict that holds if the stage crashes or hangs. The last one is final."""
    with ExitStack() as stack:
        try:
            first = _Copy(make_first, 0, stack)
            alone = first.play(_MIN_STEPS)
        except Exception:
            return  # A fault of the env's own, which the real run will show.
        yield Sharing("exclusive", "a second copy crashes or hangs while one is open")
        try:
            second = _Copy(make_second, 1, stack)
            second.reset()
            in_company = first.play(_MIN_STEPS)
        except InputError:
            yield None
            return
        except (Exception, SystemExit) as error:
            yield Sharing("exclusive", f"a second copy fails while one is open ({error!r:.200})")
            return
        yield None
        if _playing_interferes(first, second):
            yield Sharing("state", "playing one copy changes the episode of another")
            return
    if not np.array_equal(alone, in_company) and _opening_interferes(make_first, make_second):
        yield Sharing("state", "opening one copy changes the episodes of another")


class _Copy:
    """A spare env that takes random actions, the same ones after each `reset`."""

    def __init__(self, make: MakeEnv, seed: int, stack: ExitStack) -> None:
        self._seed = seed
        self._generators = PrivateGenerators()
        self._generators.seed(0, seed)
        with self._generators.in_use():
            self._env = self._generators.run(0, make)
        stack.callback(self._close)
        self._actions = deepcopy(self._env.action_space)

    def reset(self) -> None:
        self._generators.seed(0, self._seed)
        self._actions.seed(self._seed)
        self._obs, self._info = self._generators.run(0, self._env.reset, seed=self._seed)
        self._ended = False

    def step(self) -> Array:
        """Take a step, or begin the next episode. Return the reward, the end flag and the observation [2 + WIDTH]."""
        if self._ended:
            self._obs, self._info = self._generators.run(0, self._env.reset)
            self._ended = False
            return _summary(0.0, False, self._obs)
        action = random_action(self._actions, self._obs, self._info)
        self._obs, reward, terminated, truncated, self._info = self._generators.run(0, self._env.step, action)
        self._generators.count_step()
        self._ended = bool(terminated or truncated)
        return _summary(reward, self._ended, self._obs)

    def play(self, steps: int, between: Callable[[int], None] | None = None, seconds: float = np.inf) -> Array:
        """Return a trajectory [1 + steps, 2 + WIDTH], or a shorter one after `seconds`. It is zero after an error."""
        rows = np.zeros((1 + steps, 2 + _WIDTH))
        deadline = time.perf_counter() + seconds
        self.reset()
        rows[0] = _summary(0.0, False, self._obs)
        # Random actions may be illegal here.
        with suppress(Exception):
            for step in range(steps):
                if step >= _MIN_STEPS and time.perf_counter() > deadline:
                    return rows[: 1 + step]
                if between is not None:
                    between(step)
                rows[1 + step] = self.step()
        return rows

    def interrupt(self, step: int) -> None:
        """Play on, between two steps of the other copy."""
        with suppress(Exception):
            if step % _STEPS_BETWEEN_RESETS == 1:
                # Another seed each time: what a reset draws may happen to equal what the other copy drew.
                self._seed += 1
                self.reset()
            self.step()

    def _close(self) -> None:
        with suppress(Exception):
            self._env.close()


def _playing_interferes(first: _Copy, second: _Copy) -> bool:
    alone = first.play(_MAX_STEPS, seconds=_SECONDS_FOR_A_TRAJECTORY)
    pauses = np.zeros(len(alone) - 1)

    def timed_interruption(step: int) -> None:
        start = time.perf_counter()
        second.interrupt(step)
        pauses[step] = time.perf_counter() - start

    interrupted = first.play(len(pauses), timed_interruption)
    differing = np.flatnonzero((alone != interrupted).any(axis=1))
    if not len(differing):
        return False
    # The env may merely not repeat itself, so compare many runs of both kinds.
    steps = min(len(alone) - 1, int(differing[0]) + _COMPARED_STEPS - 2)
    if np.array_equal(first.play(steps), alone[: 1 + steps]):
        pauses[:] = 0  # It does not go by the clock.
    runs, were_interrupted = _runs_in_random_order(first, second, pauses[:steps])
    if len(runs) < 2 * _CONCLUSIVE_ROUNDS:
        return _only_interrupted_runs_differ(runs, were_interrupted)
    return _groups_differ(runs[:, -_COMPARED_STEPS:], were_interrupted)


def _runs_in_random_order(first: _Copy, second: _Copy, pauses: Array) -> tuple[Array, Array]:
    """Return trajectories [R, 1 + steps, 2 + WIDTH], and which were interrupted [R].

    The order is random, so that an env which changes from episode to episode favours neither kind. Both kinds
    wait equally long between steps, somewhat longer than `pauses` [steps], so that one in real time does not either.
    """
    rng = np.random.default_rng(0)

    def between(is_interrupted: bool, step: int) -> None:
        until = time.perf_counter() + rng.uniform(1, 3) * pauses[step]
        if is_interrupted:
            second.interrupt(step)
        while time.perf_counter() < until:
            pass

    runs: list[Array] = []
    kinds: list[bool] = []
    start = time.perf_counter()
    for rounds in range(1, _MAX_ROUNDS + 1):
        for is_interrupted in rng.permutation([True, False]):
            runs.append(first.play(len(pauses), partial(between, is_interrupted)))
            kinds.append(is_interrupted)
        is_suspect = rounds < _CONCLUSIVE_ROUNDS and _only_interrupted_runs_differ(np.array(runs), np.array(kinds))
        seconds = _SECONDS_FOR_CONCLUSIVE_ROUNDS if is_suspect else _SECONDS_FOR_ROUNDS
        if rounds >= _MIN_ROUNDS and time.perf_counter() - start > seconds:
            break
    return np.array(runs), np.array(kinds)


def _only_interrupted_runs_differ(runs: Array, were_interrupted: Array) -> bool:
    """All that a few runs of a slow env can show."""
    differs = (runs != runs[~were_interrupted][0]).any(axis=(1, 2))
    return bool(np.array_equal(differs, were_interrupted))


def _groups_differ(runs: Array, were_interrupted: Array) -> bool:
    """A permutation test on the largest rank-sum statistic of any feature of `runs` [R, T, 2 + WIDTH]."""
    # Changes from step to step do not depend on a random start, and distances from the median show added variance.
    features = np.concatenate([runs, np.diff(runs, axis=1)], axis=1).reshape(len(runs), -1)
    features = np.concatenate([features, np.abs(features - np.median(features, axis=0))], axis=1)
    features = features[:, np.ptp(features, axis=0) > 0]
    if not features.size:
        return False
    ranks = np.array([np.sign(row - features).sum(axis=0) for row in features], np.float32)
    ranks /= np.linalg.norm(ranks, axis=0)
    signs = np.where(were_interrupted, 1, -1).astype(np.float32)
    shuffled = np.random.default_rng(0).permuted(np.tile(signs, (_PERMUTATIONS, 1)), axis=1)
    shuffled = shuffled[np.abs(shuffled @ signs) < len(signs)]
    return bool(np.abs(signs @ ranks).max() > 1.001 * np.abs(shuffled @ ranks).max())


def _opening_interferes(make_first: MakeEnv, make_second: MakeEnv) -> bool:
    """Whether a copy repeats one trajectory until another is opened, and a different one from then on."""
    with ExitStack() as stack:
        first = _Copy(make_first, 0, stack)
        before = first.play(_MIN_STEPS)
        if not _repeats(first, before):
            return False
        _Copy(make_second, 1, stack)
        after = first.play(_MIN_STEPS)
        return not np.array_equal(before, after) and _repeats(first, after)


def _repeats(copy: _Copy, trajectory: Array) -> bool:
    return all(np.array_equal(copy.play(_MIN_STEPS), trajectory) for _ in range(_CONCLUSIVE_ROUNDS))


def _summary(reward: Any, ended: bool, obs: Any) -> Array:
    leaves = (np.ravel(leaf) for _, leaf in nested.named_leaves(obs, "obs"))
    values = np.concatenate([np.zeros(0), *(leaf for leaf in leaves if leaf.dtype.kind in "biuf")])
    sums = np.bincount(np.arange(len(values)) % _WIDTH, values, _WIDTH)
    return np.nan_to_num(np.concatenate([[np.sum(reward), ended], sums]), posinf=0, neginf=0)
