"""Evaluates a run when that is due, and says whether it has reached `train.stop_return`."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from relive.config.schema import Config
from relive.core.jit import running_time
from relive.envs.making.global_generators import global_generators_restored
from relive.runs.checkpoints import Progress
from relive.runs.clock import Clock
from relive.train.budget import Budget
from relive.train.evaluation.by_training import TrainingScore
from relive.train.evaluation.during_training import Evaluator
from relive.train.evaluation.episodes import EvaluationProgress
from relive.train.evaluation.schedule import schedule_for
from relive.train.interrupts import Interrupts
from relive.train.learner import Learner


class _EvaluationInterrupted(Exception):
    pass


class Scorer:
    """A run's evaluations. With `by_training` there is no env to spare for them, and training episodes stand in."""

    def __init__(
        self,
        config: Config,
        evaluator: Evaluator,
        learner: Learner,
        budget: Budget,
        clock: Clock,
        interrupts: Interrupts,
        progress: Progress | None,
        *,
        by_training: bool,
    ) -> None:
        self._config = config
        self._evaluator = evaluator
        self._learner = learner
        self._budget = budget
        self._clock = clock
        self._interrupts = interrupts
        self.schedule = schedule_for(config, evaluator, budget, learner, progress)
        evaluator.keep_best_in(learner.run)
        self._training_score = TrainingScore(evaluator.best, learner) if by_training else None
        self.evaluated_at = 0 if progress is None else progress.evaluated_at
        self.is_solved = progress is not None and self._was_solved(progress)

    def next_stop(self) -> tuple[float, float]:
        """Return the step and the time at which the next evaluation is due, whichever comes first."""
        return self.schedule.next_stop(self.evaluated_at)

    def evaluate_if_due(self, show_progress: Callable[[str], object], *, is_last: bool) -> dict[str, float] | None:
        """Return the `eval/` metrics, if any. Return None if a signal cut the run's last evaluation short."""
        deadline = self.schedule.deadline(self._learner.env_steps, is_last=is_last)
        metrics = {} if deadline is None else self._evaluate(deadline, show_progress)
        if deadline is not None and not metrics and is_last:
            return None
        if self._training_score is not None:
            self._training_score.offer_if_due(self._budget.share)
            self.is_solved = self._solves(self._training_score.score)
        return metrics

    def begin_stage(self, config: Config) -> None:
        self._config = config
        self.is_solved = False
        self._evaluator.keep_best_in(self._learner.run)

    def offer_last_policy(self) -> None:
        """Give the policy of a run without evaluations a last chance to be the best."""
        if self._training_score is not None and self._learner.env_steps:
            self._training_score.offer()

    def settings(self) -> list[Any]:
        """Return the settings that may change on resume, and decide what an evaluation's score means."""
        plain = self._config.plain()
        opponent = self._config.league and self._config.league.eval_opponent
        return [opponent, *(plain["train"][key] for key in ("eval_kwargs", "eval_actions", "eval_max_steps"))]

    def _was_solved(self, progress: Progress) -> bool:
        if progress.solved_at is None or self._evaluator.best.is_outdated:
            return False
        is_same_goal = progress.solved_at == self._config.train.stop_return and self._solves(progress.solved_at)
        return is_same_goal and progress.scored_by in (None, self.settings())

    def _solves(self, score: float) -> bool:
        goal, stage = self._config.train.stop_return, self._config.stage
        return goal is not None and score >= goal and not (stage and stage.is_early)

    def _evaluate(self, deadline: float, show_progress: Callable[[str], object]) -> dict[str, float]:
        """Return the evaluation's metrics, or none if a signal cut it short."""
        progress = EvaluationProgress(self._config.train.eval_episodes, show_progress)

        def on_step(done: int) -> None:
            if self._interrupts.requested:
                raise _EvaluationInterrupted
            progress(done)

        start = running_time()
        metrics = {}
        with suppress(_EvaluationInterrupted), global_generators_restored():
            metrics = self._evaluator.evaluate(self._learner, on_step, deadline)
            self.evaluated_at = self._learner.env_steps
            self.is_solved = self._solves(whole_score(metrics))
            self.schedule.note(running_time() - start, was_cut="eval/out_of_time" in metrics)
        self._clock.seconds["eval"] += running_time() - start
        return metrics


def whole_score(metrics: Mapping[str, float]) -> float:
    """Return the mean return of a report's evaluation, or NaN if it has none or the clock cut it."""
    return math.nan if "eval/out_of_time" in metrics else metrics.get("eval/mean_return", math.nan)
