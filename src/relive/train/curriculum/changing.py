"""Takes a running trainer from one stage to another."""

from dataclasses import dataclass

from relive.config.schema import Config
from relive.config.stages import Stage
from relive.core.errors import InputError
from relive.runs.clock import Clock
from relive.train.curriculum.progression import Progression
from relive.train.curriculum.trial import refusing, require_same_task
from relive.train.evaluation.during_training import Evaluator
from relive.train.feed import Feed
from relive.train.learner import Learner
from relive.train.reporting import Reporter
from relive.train.scoring import Scorer
from relive.train.sources.protocol import SourceInfo


def reopen(config: Config, task: SourceInfo, learner: Learner, feed: Feed, evaluator: Evaluator) -> None:
    """Replace the envs of training and of evaluation. The old ones close first, since they may hold ports or files."""
    evaluator.close()
    feed.reopen(config)
    require_same_task(task, feed.blocks.info)
    feed.blocks.prepare(learner.agents)
    evaluator.reopen(config, feed.blocks.info, learner.agent)


@dataclass
class StageChanger:
    """Makes every env anew, as a resumed run does, so an env needs to take its arguments only in its constructor."""

    task: SourceInfo
    """What the agents were built for."""
    progression: Progression
    learner: Learner
    feed: Feed
    evaluator: Evaluator
    scorer: Scorer
    reporter: Reporter
    clock: Clock

    def change(self, config: Config, name: str) -> None:
        """Go to the stage of `config`. If the env refuses it, go on in the old one, and raise in the name of `name`."""
        resumed = self.feed.cut()
        try:
            with refusing(name, config.stage):
                reopen(config, self.task, self.learner, self.feed, self.evaluator)
        except InputError:
            reopen(self.progression.config, self.task, self.learner, self.feed, self.evaluator)
            self.feed.start(self.learner, resumed)
            raise
        self.feed.start(self.learner, resumed)
        self.begin(config.stage)

    def begin(self, stage: Stage | None) -> None:
        """Forget what was measured in the stage before. The envs are those of `stage` already."""
        self.progression.begin(stage, self.learner.env_steps)
        self.learner.episodes.recent.clear()
        self.scorer.begin_stage(self.progression.config)
        self.reporter.begin_stage(self.progression.config)
        self.clock.find_workers()
