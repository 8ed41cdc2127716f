"""Gathers a run's metrics into reports, logs them, and watches them for signs that it is not learning."""

import math

from relive.config.schema import Config
from relive.core.nested import Array
from relive.core.steps import Steps
from relive.runs.checkpoints import Progress
from relive.runs.clock import Clock
from relive.runs.metrics import MetricsLog, Report
from relive.train.budget import Budget
from relive.train.diagnosis.random_play import RandomPlay
from relive.train.diagnosis.watch import LearningWatch
from relive.train.evaluation.during_training import Evaluator
from relive.train.feed import Feed
from relive.train.learner import Learner
from relive.train.replay_health import replay_health


class Reporter:
    """Makes a run's reports. Random play is measured in the envs of the `evaluator`."""

    def __init__(
        self,
        config: Config,
        learner: Learner,
        feed: Feed,
        budget: Budget,
        clock: Clock,
        evaluator: Evaluator,
        progress: Progress | None,
        *,
        is_untrained: bool,
    ) -> None:
        self._learner = learner
        self._feed = feed
        self._clock = clock
        self._evaluator = evaluator
        self._stage = config.stage
        self._is_untrained = is_untrained
        self._random_play = RandomPlay(config, learner.agent, is_untrained=is_untrained)
        self.diagnosis = LearningWatch(config, learner, budget, feed.source, is_untrained=is_untrained)
        self.latest: dict[str, float] = {}
        """The metrics of the latest report."""
        self.reported_at = learner.env_steps
        self.reported_end = False
        """Whether the latest report was made when the run was finished."""
        self.random_return: float | None = None
        self.last_stages_random_return: float | None = None
        """Known in advance if the probe has measured it, since that plays the last stage of a curriculum."""
        if progress is not None:
            self._continue_from(progress)
        self.log = MetricsLog(learner.run, learner.env_steps, tensorboard=config.train.tensorboard)

    def see(self, steps: Steps, cuts: Array) -> None:
        self._random_play.see(steps, cuts)
        self.diagnosis.see(steps)

    def begin_stage(self, config: Config) -> None:
        """Measure random play again, and judge learning by the new stage alone."""
        is_untrained = self._is_untrained and not self._learner.env_steps
        self._stage = config.stage
        is_last = config.stage is not None and not config.stage.is_early
        self.random_return = self.last_stages_random_return if is_last else None
        self._random_play = RandomPlay(config, self._learner.agent, is_untrained=is_untrained)
        self.diagnosis.begin_stage(config, self._feed.source)

    def measure_random_play(self) -> None:
        """Find `random_return`, unless it is known or it is too early."""
        if self.random_return is None and self._random_play.is_on:
            self.random_return = self._random_play.measure(self._evaluator.envs)

    def report(self, evaluation: dict[str, float]) -> Report:
        """Log the run's metrics with those of an evaluation, and return them."""
        learner = self._learner
        metrics: dict[str, float] = {
            "env_steps": learner.env_steps,
            "episodes": learner.episodes.count,
            "updates": learner.agent.updates,
        }
        if self._stage is not None:
            metrics["curriculum/stage"] = self._stage.number
        metrics |= learner.episodes.means()
        if self.random_return is not None:
            metrics["random_return"] = float(self.random_return)
        metrics |= {key: float(value) for key, value in learner.metrics.items() if key not in metrics}
        metrics |= evaluation | replay_health(learner.agent) | self._feed.blocks.measure()
        replay_seconds = sum(agent.replay_seconds for agent in learner.agents.values())
        metrics |= self._clock.report(learner.env_steps - self.reported_at, replay_seconds)
        learner.metrics.clear()
        self.reported_at = learner.env_steps
        self.latest = metrics
        self.log.write(metrics)
        self.diagnosis.check(metrics, self.random_return)
        return Report(learner.env_steps, metrics.get("mean_return", math.nan), metrics)

    def close(self) -> None:
        self.log.close()

    def _continue_from(self, progress: Progress) -> None:
        self.reported_end = progress.budget.get("reported_end", progress.evaluated_at == progress.env_steps)
        self.random_return = progress.random_return
        if progress.diagnosis:
            self.diagnosis.load_state_dict(progress.diagnosis)
