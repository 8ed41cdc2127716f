"""When a run evaluates, and for how long."""

import math
from contextlib import suppress
from itertools import pairwise
from statistics import median_low

from relive.config.budget import is_chosen
from relive.config.loading import layers_of
from relive.config.schema import Config
from relive.core.jit import running_time
from relive.envs.making.global_generators import global_generators_restored
from relive.runs.checkpoints import Progress
from relive.train.budget import Budget, next_multiple
from relive.train.evaluation.during_training import Evaluator
from relive.train.learner import Learner

_EVALUATIONS = 10
_SHARE_OF_BUDGET = 0.1
_REHEARSAL_TURNS = 12
_REHEARSAL_SHARE = 0.003


class EvaluationSchedule:
    """Evaluates every `train.eval_interval` steps and at the end, for as long as that takes."""

    def __init__(self, config: Config, evaluator: Evaluator) -> None:
        self._is_on = evaluator.is_on
        self._interval = config.train.eval_interval if evaluator.is_on else 0
        self.follows_steps = False
        """Whether a budget in time keeps to `train.eval_interval`, because the user set it."""

    def start(self) -> None:
        """Called once before the first step."""

    def next_stop(self, evaluated_at: int) -> tuple[float, float]:
        """Return the step and the time at which the next evaluation is due, whichever comes first."""
        self._step_due = next_multiple(evaluated_at, self._interval)
        return self._step_due, math.inf

    def deadline(self, env_steps: int, *, is_last: bool) -> float | None:
        """Return the time by which an evaluation that starts now has to end, or None if none is due."""
        return math.inf if self._is_on and (is_last or env_steps >= self._step_due) else None

    def note(self, seconds: float, *, was_cut: bool) -> None:
        """Take what an evaluation has cost."""


class TimedSchedule(EvaluationSchedule):
    """Evaluates at each tenth of a budget in time, and spends at most a tenth of it on that.

    Half of that time or more is saved for the last evaluation. An earlier one plays all its episodes or is left out,
    since a lucky score from a few would displace a better policy.
    """

    def __init__(
        self, config: Config, evaluator: Evaluator, budget: Budget, learner: Learner, progress: Progress | None
    ) -> None:
        super().__init__(config, evaluator)
        self._config = config
        self._evaluator = evaluator
        self._budget = budget
        self._learner = learner
        own_layers = [layer for layer in layers_of(config) if not layer.is_preset]
        followed_steps = progress is not None and progress.budget.get("follows_steps", False)
        self.follows_steps = followed_steps or is_chosen("eval_interval", own_layers)
        self._allowance = _SHARE_OF_BUDGET * budget.seconds
        # Earlier sittings with a budget in steps may have taken more than their share.
        used = 0.0 if progress is None else progress.seconds.get("eval", 0.0)
        self._used = min(used, _SHARE_OF_BUDGET * budget.spent_before)
        self._tolerance = max(1.0, 0.02 * budget.seconds)
        """How far from its budget the run may end."""
        self._is_made_up = budget.has_run_out
        self._setup_seconds = self._turn_seconds = self._latest_seconds = 0.0
        self._look_ahead()

    def start(self) -> None:
        """Play a few turns, to learn what an evaluation will cost."""
        if not self._is_on:
            return
        start = running_time()
        with global_generators_restored():
            times = _time_turns(self._evaluator, self._learner, start + _REHEARSAL_SHARE * self._budget.seconds)
            if len(times) == 2:  # The episodes ended at once, and their only timed turn has loaded kernels.
                start = running_time()
                times = _time_turns(self._evaluator, self._learner, start)
        if len(times) > 1:
            self._setup_seconds = times[0] - start
            self._turn_seconds = median_low(later - earlier for earlier, later in pairwise(times))
        self._used += self._setup_seconds + self._turn_seconds * (len(times) - 1)

    def next_stop(self, evaluated_at: int) -> tuple[float, float]:
        if self._is_on:
            cost = self._expected_seconds()
            self._budget.evaluation_seconds = min(cost + min(cost, self._tolerance) / 2, self._left_for_last())
        return self._step_due, self._time_due

    def deadline(self, env_steps: int, *, is_last: bool) -> float | None:
        now = running_time()
        if is_last:
            return self._last_deadline(now) if self._is_on else None
        if env_steps < self._step_due and now < self._time_due:
            return None
        self._look_ahead()
        cost = self._expected_seconds()
        for_earlier_ones = self._allowance - max(self._allowance / 2, 1.5 * cost)
        # Their time is earned as the run goes on, so that a few dear evaluations are evenly spaced too.
        earned = for_earlier_ones * min(self._budget.share + 1 / _EVALUATIONS, 1.0)
        if self._used + cost > earned:
            return None
        return min(now + for_earlier_ones - self._used, self._budget.ends_at - self._budget.evaluation_seconds)

    def note(self, seconds: float, *, was_cut: bool) -> None:
        self._used += seconds
        self._latest_seconds = 2 * seconds if was_cut else seconds
        if not was_cut and (turns := self._evaluator.expected_turns(self._learner)):
            # A rehearsal is short, and its turns may have been slowed by things that happen only once.
            self._turn_seconds = min(self._turn_seconds, seconds / turns)

    def _look_ahead(self) -> None:
        budget, steps = self._budget, self._learner.env_steps
        self._step_due = self._time_due = math.inf
        tenths = math.floor(budget.share * _EVALUATIONS + 1e-9) + 1
        if self.follows_steps:
            self._step_due = next_multiple(steps, self._interval)
        elif self._interval and tenths < _EVALUATIONS:
            self._time_due = budget.ends_at - budget.seconds * (1 - tenths / _EVALUATIONS)
            if budget.has_step_limit:
                self._step_due = math.ceil(self._config.total_steps * tenths / _EVALUATIONS)

    def _expected_seconds(self) -> float:
        """Episodes often grow as a policy learns, which the training episodes show before an evaluation does."""
        turns = self._evaluator.expected_turns(self._learner)
        return max(self._latest_seconds, self._setup_seconds + turns * self._turn_seconds)

    def _left_for_last(self) -> float:
        return max(self._allowance - self._used, self._allowance / 2)

    def _last_deadline(self, now: float) -> float:
        deadline = now + self._left_for_last()
        if self._is_made_up:  # The budget is gone, but a signal kept the run from its last evaluation.
            return deadline
        # Ending a little late is better than a score that says nothing.
        latest = self._budget.ends_at - self._budget.save_seconds + 0.75 * self._tolerance
        return min(deadline, max(latest, now + self._tolerance / 4))


class _SeenEnough(Exception):
    pass


def _time_turns(evaluator: Evaluator, learner: Learner, deadline: float) -> list[float]:
    """Return the times at which the first turns of an evaluation start."""
    times: list[float] = []

    def on_step(done: int) -> None:
        times.append(running_time())
        # Two turns at least, since the first also loads kernels and so says little.
        if len(times) > _REHEARSAL_TURNS or (len(times) > 2 and times[-1] >= deadline):
            raise _SeenEnough

    with suppress(_SeenEnough):
        evaluator.rehearse(learner.agent, on_step)
    return times


def schedule_for(
    config: Config, evaluator: Evaluator, budget: Budget, learner: Learner, progress: Progress | None
) -> EvaluationSchedule:
    if budget.is_timed:
        return TimedSchedule(config, evaluator, budget, learner, progress)
    return EvaluationSchedule(config, evaluator)
