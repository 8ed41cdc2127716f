"""When a run writes checkpoints, what they keep of its progress, and how it goes on from one."""

from dataclasses import dataclass, field

import numpy as np

from relive.config.schema import Config
from relive.core.jit import running_time
from relive.runs.checkpoints import Progress, save_checkpoint, save_progress
from relive.runs.clock import Clock
from relive.train.budget import Budget, next_multiple
from relive.train.curriculum.progression import Progression
from relive.train.feed import Feed, seed_after
from relive.train.learner import Learner
from relive.train.reporting import Reporter
from relive.train.scoring import Scorer
from relive.train.sources.protocol import Resumed


@dataclass
class Saver:
    """Writes the checkpoints of the parts that it is given."""

    config: Config
    progression: Progression
    learner: Learner
    feed: Feed
    budget: Budget
    clock: Clock
    scorer: Scorer
    reporter: Reporter
    has_unsaved_time: bool = field(default=False, init=False)
    """Whether a budget in time has been spent from since the last checkpoint, even if no steps came."""
    has_failed: bool = field(default=False, init=False)
    """Whether the latest checkpoint could not be written. If the disk is full, closing need not try again."""

    def __post_init__(self) -> None:
        self._saved_at = self.learner.env_steps
        self.time_due = running_time() + self.config.train.checkpoint_seconds

    @property
    def step_due(self) -> float:
        return next_multiple(self._saved_at, self.config.train.checkpoint_interval)

    @property
    def is_due(self) -> bool:
        return (self.learner.env_steps >= self.step_due and self.budget.allows_save) or running_time() >= self.time_due

    def save(self, *, is_finished: bool, is_new_stage: bool = False) -> None:
        """Write a checkpoint, if anything has changed since the last."""
        run = self.learner.run
        env_steps = self.learner.env_steps
        start = running_time()
        if (self.has_unsaved_time or is_new_stage) and env_steps in run.numbered_checkpoints():
            save_progress(run, self._progress())
        elif env_steps > self._saved_at or is_new_stage or (self.has_unsaved_time and is_finished):
            self.reporter.log.sync()
            self.has_failed = True
            save_checkpoint(run, self.progression.config, self.learner.agents, self._progress())
            self.has_failed = False
            self._saved_at = env_steps
            self.budget.note_save(running_time() - start)
        self.has_unsaved_time = False
        self.clock.seconds["save"] += running_time() - start
        self.time_due = running_time() + self.config.train.checkpoint_seconds

    def _progress(self) -> Progress:
        learner, scorer, reporter = self.learner, self.scorer, self.reporter
        ending = {"reported_end": reporter.reported_end, "follows_steps": scorer.schedule.follows_steps}
        return Progress(
            env_steps=learner.env_steps,
            unspent_steps=learner.pacer.unspent_steps,
            evaluated_at=scorer.evaluated_at,
            solved_at=self.config.train.stop_return if scorer.is_solved else None,
            scored_by=scorer.settings(),
            streams=learner.episodes.streams,
            source=self.feed.state_dict(),
            episodes=learner.episodes.state_dict(),
            seconds=self.clock.seconds,
            budget=self.budget.state_dict() | ending,
            random_return=None if reporter.random_return is None else float(reporter.random_return),
            diagnosis=reporter.diagnosis.state_dict(),
            curriculum=self.progression.state_dict(),
        )


def continue_from(progress: Progress, learner: Learner, config: Config) -> Resumed:
    """Give the learner a checkpoint's counts, cut the episodes that were running, and return the source's part."""
    learner.env_steps = progress.env_steps
    learner.pacer.unspent_steps = progress.unspent_steps % config.train.update_frequency
    learner.episodes.load_state_dict(progress.episodes)
    for agent in learner.agents.values():
        agent.end_episode(np.arange(progress.streams))
    return Resumed(progress.source, seed_after(config, progress.env_steps))
