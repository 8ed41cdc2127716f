"""The checks that a training run makes on its own first steps."""

import warnings
from collections.abc import Mapping

from gymnasium import Space

from relive.checks.statistics import Scaling, StepStatistics
from relive.core import nested
from relive.core.nested import Array, Nested
from relive.core.steps import Steps

_STEPS_PER_STREAM = 6_000
"""Enough for five episodes at a time limit of 1,000 steps."""
_MOST_STEPS = 50_000
_MOST_BYTES = 2**28
_LARGEST_BATCH = 128
_LARGEST_BATCH_BYTES = 2**22


class EnvWatch:
    """Warns, once each, of the faults that show in a run's first steps, and then turns `is_on` off.

    It only reads the steps, so a seeded run is the same with and without it.
    """

    def __init__(
        self, observation_space: Space[Nested], streams: int, scaling: Scaling, advice: Mapping[str, str] | None = None
    ) -> None:
        """`advice` replaces the usual advice for some kinds of finding."""
        self._advice = advice or {}
        self.is_on = True
        self._statistics = StepStatistics(observation_space, scaling)
        self._most_steps = min(_STEPS_PER_STREAM * streams, _MOST_STEPS)
        self._pending: list[Steps] = []
        self._batch = 1
        self._bytes = 0
        self._warned: set[str] = set()

    def see(self, steps: Steps, cut_env_ids: Array) -> None:
        """Take steps whose arrays are never written to again. The episodes of `cut_env_ids` were cut before them."""
        if len(cut_env_ids):
            self.judge()
            self._statistics.abandon(cut_env_ids)
        if len(steps.env_ids):
            self._pending.append(steps)
        if len(self._pending) >= self._batch:
            self.judge()

    def judge(self) -> None:
        """Look at the steps that have come since the last time. Looking at many at once is far cheaper."""
        if not self._pending:
            return
        steps = Steps.joined(self._pending)
        size = sum(leaf.nbytes for _, leaf in nested.named_leaves(steps.obs, ""))
        self._pending = []
        self._bytes += size
        if size < _LARGEST_BATCH_BYTES:
            self._batch = min(2 * self._batch, _LARGEST_BATCH)
        self._statistics.add(steps)
        self.is_on = self._statistics.steps < self._most_steps and self._bytes < _MOST_BYTES
        for finding in self._statistics.findings():
            if finding.check not in self._warned:
                self._warned.add(finding.check)
                advice = self._advice.get(finding.check, finding.advice)
                warnings.warn(f"{finding.problem} {advice} `relive check` tests the env in full.", stacklevel=2)
