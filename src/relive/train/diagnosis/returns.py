"""The course of a run's returns, and whether it shows that learning has stopped."""

import math
from statistics import fmean, pstdev
from typing import NamedTuple

from relive.train.episodes import EpisodeStats

_FEWEST_EPISODES = 10
_STANDARD_ERRORS = 3.0
_NEARLY_SOLVED = 0.75
"""As a share of the way from the start to the goal."""
_LEAST_PROGRESS = 0.03
"""As a share of what is left of that way."""
_LASTING = 0.2
"""The share of the run for which a fall has to last. Value learning often dips and recovers."""


class Level(NamedTuple):
    """The mean return at one point of a run."""

    env_steps: int
    mean: float
    margin: float
    """How far chance may have moved it."""

    @classmethod
    def of(cls, env_steps: int, mean: float, std: float, episodes: float) -> "Level":
        return cls(env_steps, mean, _STANDARD_ERRORS * std / math.sqrt(episodes))

    @property
    def at_least(self) -> float:
        return self.mean - self.margin


class ReturnCurve:
    """`goal` is the return at which the task counts as solved, if anyone has said.

    The steps of its levels count from `first_step`, where the run's present stage began.
    """

    def __init__(self, goal: float | None, first_step: int = 0) -> None:
        self._goal = goal
        self.first_step = first_step
        self.levels: list[Level] = []
        self.evaluation: Level | None = None
        """The latest. Exploration can keep the returns of training far below it."""
        self._best_evaluation = -math.inf

    def add_evaluation(self, level: Level) -> None:
        self.evaluation = level
        self._best_evaluation = max(self._best_evaluation, level.mean)

    def add(self, env_steps: int, episodes: EpisodeStats) -> None:
        # With few episodes, the usual window would reach back to the start of the run.
        count = max(episodes.count // 4, _FEWEST_EPISODES)
        returns = [episode.total_reward for episode in episodes.recent][-count:]
        if len(returns) >= _FEWEST_EPISODES:
            self.levels.append(Level.of(env_steps, fmean(returns), pstdev(returns), len(returns)))

    def is_solved(self, random_return: float | None) -> bool:
        return bool(self.levels) and self._is_near_goal(self._now(), random_return)

    def like_random(self, random_return: float | None) -> str | None:
        if random_return is None or not self.levels or self.is_solved(random_return):
            return None
        levels = [*self.levels, *filter(None, [self.evaluation])]
        if any(level.at_least > random_return for level in levels if 2 * level.env_steps >= levels[-1].env_steps):
            return None
        return f"The return, {self.levels[-1].mean:.3g}, is no better than random play's {random_return:.3g}."

    def collapse(self, random_return: float | None) -> str | None:
        if not self.levels:
            return None
        start = self._start(random_return)
        peak = max(self.levels, key=lambda level: level.at_least)
        halfway = (start + peak.at_least) / 2
        since = (1 - _LASTING) * self.levels[-1].env_steps
        latest = [level for level in self.levels if level.env_steps >= since]
        has_fallen = all(level.mean + level.margin < halfway for level in latest) and self._now() < halfway
        if peak.at_least - peak.margin <= start or len(latest) < 2 or not has_fallen:
            return None
        return f"The return has fallen from {peak.mean:.3g} to {self.levels[-1].mean:.3g}, and stays there."

    def plateau(self, random_return: float | None) -> str | None:
        """Without a goal, a level return may as well be the best that there is."""
        if self._goal is None or not self.levels or self.is_solved(random_return):
            return None
        if self._is_near_goal(self._best_evaluation, random_return):  # The run keeps that policy.
            return None
        middle = self.levels[-1].env_steps // 2
        before = [level.mean for level in self.levels if level.env_steps <= middle]
        after = [level.mean for level in self.levels if level.env_steps > middle]
        if not before or max(after) > max(before) + _LEAST_PROGRESS * (self._goal - max(before)):
            return None
        since = self.first_step + middle
        return (
            f"The return has not improved since step {since:,}. It is {after[-1]:.3g}, and the goal is {self._goal:g}."
        )

    def _is_near_goal(self, mean: float, random_return: float | None) -> bool:
        if self._goal is None:
            return False
        start = min(self._start(random_return), self._goal)
        return mean >= start + _NEARLY_SOLVED * (self._goal - start)

    def _start(self, random_return: float | None) -> float:
        return self.levels[0].mean if random_return is None else random_return

    def _now(self) -> float:
        return max(self.levels[-1].mean, -math.inf if self.evaluation is None else self.evaluation.mean)
