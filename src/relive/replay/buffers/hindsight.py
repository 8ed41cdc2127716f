"""Transitions whose goal is replaced by one that their episode reached (Andrychowicz et al. 2017)."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from relive.core import nested
from relive.core.nested import Array, Nested
from relive.replay.batches import TransitionBatch
from relive.replay.buffers.transitions import PrioritizedReplayBuffer
from relive.replay.inputs import arguments
from relive.replay.inputs.arguments import Setting
from relive.replay.inputs.casting import check_amounts, check_flags, with_shape
from relive.replay.kernels.random import fill_uniform
from relive.replay.kernels.read import END, NUMBER, PLACES, TIME
from relive.replay.registry import register_buffer
from relive.replay.storage.layout import Layout
from relive.replay.storage.store import Store

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
GoalFunction = Callable[[Nested, Nested, Nested], Any]
"""Maps achieved goals, desired goals and the steps' extras, each [M, ...], to one value each [M]."""


@register_buffer
class HindsightReplayBuffer(PrioritizedReplayBuffer):
    """For Gymnasium goal dicts. Goals are replaced when sampling, so the store holds the true ones.

    Without `compute_terminated`, a relabelled transition terminates exactly where the real one did.
    """

    strategy = Setting(lambda name, value: arguments.choice(name, value, ("future", "final", "episode")))
    relabel_fraction = Setting(arguments.fraction)

    def __init__(
        self,
        capacity: int,
        compute_reward: GoalFunction,
        *,
        compute_terminated: GoalFunction | None = None,
        strategy: str = "future",
        relabel_fraction: float = 0.8,
        alpha: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(capacity, alpha=alpha, **options)
        self.compute_reward = _function("compute_reward", compute_reward)
        self.compute_terminated = (
            None if compute_terminated is None else _function("compute_terminated", compute_terminated)
        )
        self.strategy, self.relabel_fraction = strategy, relabel_fraction

    def sample(self, batch_size: int, beta: float | None = None) -> TransitionBatch:
        with self._lock:
            before = self._rng.copy()
            try:
                return super().sample(batch_size, beta)
            except Exception:
                self._rng[:] = before  # The user's function failed, and a refused call changes nothing.
                raise

    def describe(self) -> list[str]:
        return [f"hindsight({self.strategy}, {self.relabel_fraction:.0%})", *super().describe()]

    def _allocate(self, obs_layout: Layout, payload_layout: Layout, directory: Path | None) -> Store:
        (obs,) = obs_layout.trees
        if not (isinstance(obs, dict) and ACHIEVED in obs and DESIRED in obs):
            given = f"keys {list(obs)}" if isinstance(obs, dict) else "no dict"
            raise ValueError(f"obs: expected a dict with {ACHIEVED!r} and {DESIRED!r}, got {given}")
        achieved, desired = (nested.map_leaves(lambda leaf: [*leaf.shape], obs[key]) for key in (ACHIEVED, DESIRED))
        if achieved != desired:
            raise ValueError(f"obs[{DESIRED!r}]: expected the shape of {ACHIEVED!r}, {achieved}, got {desired}")
        self._goals = obs_layout.part(ACHIEVED)
        return super()._allocate(obs_layout, payload_layout, directory)

    def _read(self, store: Store, ids: Array, weight: Array, rng: Array, *options: Any) -> TransitionBatch:
        places, points = np.empty((PLACES, len(ids)), np.int64), np.empty((2, len(ids)))
        batch = self._read_transitions(store, ids, weight, places)
        fill_uniform(rng, points.reshape(-1))
        rows = np.flatnonzero(points[0] < self.relabel_fraction)
        if len(rows):
            numbers, times, ends = places[NUMBER, rows], places[TIME, rows], places[END, rows]
            goals = self._choose_goals(store, numbers, times, points[1, rows])
            self._rescore(store, batch, rows, numbers, times, ends - times, goals)
            for obs in (batch.obs, batch.next_obs):
                nested.put(obs[DESIRED], rows, goals)
        return batch

    def _choose_goals(self, store: Store, numbers: Array, times: Array, points: Array) -> Nested:
        """Return goals [R, ...] that some step of each episode led to. `points` [R] lie in [0, 1)."""
        episodes = store.tables.episodes[numbers]
        last = episodes["length"]
        earliest = {"future": times + 1, "episode": episodes["first"] + 1, "final": last}[self.strategy]
        chosen = np.minimum(earliest + (points * (last - earliest + 1)).astype(np.int64), last)
        return store.observations(self._goals, numbers, chosen)

    def _rescore(
        self,
        store: Store,
        batch: TransitionBatch,
        rows: Array,
        numbers: Array,
        times: Array,
        steps: Array,
        goals: Nested,
    ) -> None:
        """Redo the returns of `rows` [R], whose windows are `steps` [R] long, for the new goals."""
        owner = np.repeat(np.arange(len(rows)), steps)
        age = np.arange(len(owner)) - (np.cumsum(steps) - steps)[owner]
        time = times[owner] + age
        entries = store.tables.index[store.tables.episodes["start"][numbers][owner] + time]
        achieved = store.observations(self._goals, numbers[owner], time + 1)
        inputs = achieved, nested.take(goals, owner), store.payloads(entries["slot"].astype(np.int64))[1]
        reward = _call("compute_reward", self.compute_reward, inputs, len(owner), check_amounts)
        scale, low, high, bonus_weight = self._reward_rule()
        reward = np.clip(scale * reward, low, high) + bonus_weight * entries["bonus"]
        if self.compute_terminated is not None:
            ends = _call("compute_terminated", self.compute_terminated, inputs, len(owner), check_flags) != 0
            steps = steps.copy()
            np.minimum.at(steps, owner[ends], age[ends] + 1)
            reward[age >= steps[owner]] = 0
            terminated = np.bincount(owner[ends], minlength=len(rows)) > 0
            batch.terminated[rows] = terminated
            batch.discount[rows] = np.where(terminated, 0, self.gamma**steps)
            nested.put(batch.next_obs, rows, store.observations(store.obs_layout, numbers, times + steps))
        batch.reward[rows] = np.bincount(owner, reward * self.gamma**age)


def _function(name: str, value: Any) -> GoalFunction:
    if not callable(value):
        raise TypeError(f"{name}: expected a function of (achieved_goal, desired_goal, info), got {value!r}")
    return value


def _call(
    name: str, function: GoalFunction, inputs: tuple[Nested, ...], count: int, check: Callable[[Array, str], None]
) -> Array:
    """Return the checked result as float64 [count]."""
    result = with_shape(function(*inputs), (count,), f"the result of {name}")
    check(result, f"the result of {name}")
    return result.astype(np.float64)
