"""Chooses a run's best policy from its training episodes, where there is no second env to evaluate in."""

import math

from relive.train.episodes import WINDOW
from relive.train.evaluation.best import BestPolicy
from relive.train.learner import Learner

_SHARE_BETWEEN_OFFERS = 0.04
_GROWTH_BETWEEN_OFFERS = 1.25


class TrainingScore:
    """Scores the current policy by the mean return of the latest training episodes, as reports give it."""

    def __init__(self, best: BestPolicy, learner: Learner) -> None:
        self._best = best
        self._learner = learner
        self._share_due = 0.0
        self._step_due = 0.0

    @property
    def score(self) -> float:
        """NaN until enough episodes have ended. The first to end are the short ones, and a few may be lucky."""
        episodes = self._learner.episodes
        return episodes.means()["mean_return"] if episodes.count >= max(WINDOW, 2 * episodes.streams) else math.nan

    def offer_if_due(self, share_of_budget: float) -> None:
        steps = self._learner.env_steps
        if not math.isnan(self.score) and (share_of_budget >= self._share_due or steps >= self._step_due):
            self._share_due = share_of_budget + _SHARE_BETWEEN_OFFERS
            self._step_due = _GROWTH_BETWEEN_OFFERS * steps
            self.offer()

    def offer(self) -> None:
        """Keep the policy if it is the best so far. While there is no score, the newest counts as the best."""
        learner = self._learner
        score = self.score if learner.agent.maximizes_return else learner.env_steps
        self._best.offer_unevaluated(learner.agent, learner.env_steps, None if math.isnan(score) else score)
