"""What a run may spend, in steps and in seconds, and how much of that is gone."""

import math
from typing import Any

from relive.config.schema import Config
from relive.core.jit import running_time
from relive.runs.checkpoints import Progress
from relive.train.learner import Learner

_SECONDS_BETWEEN_PACINGS = 0.02
_SECONDS_OF_A_BLOCK = 0.1
_SHARE_FOR_SAVING = 0.02
_GUESSED_SECONDS_OF_A_SAVE = 0.1


class Budget:
    """Ends training by the clock, and paces the agents' schedules. Without `train.max_seconds` it only keeps time."""

    def __init__(self, config: Config, learner: Learner, started_at: float, progress: Progress | None) -> None:
        self._learner = learner
        self._total_steps = config.total_steps
        self.is_timed = config.train.max_seconds is not None
        self.seconds = config.train.max_seconds or math.inf
        self.has_step_limit = config.train.step_limit or not self.is_timed
        self.spent_before = _spent(progress)
        """The seconds of the run's earlier sittings."""
        self._began_at = started_at - self.spent_before
        self.ends_at = self._began_at + self.seconds
        """On the clock of `running_time`, as all times here are."""
        self.evaluation_seconds = 0.0
        """Kept free for the last evaluation."""
        self.save_seconds = 0.0 if progress is None else progress.budget.get("save_seconds", 0.0)
        """What the latest checkpoint took. As much is kept free for the last one."""
        self.block_steps: float = 1 if self.is_timed else math.inf
        """The most steps to ask a source for at once, so that the clock is looked at often enough."""
        self.has_run_out = self.spent_before >= self.seconds
        self._looked_at = self._paced_at = self._saved_at = running_time()
        learner.last_step = self._total_steps if self.has_step_limit else math.inf
        if self.has_run_out:
            learner.last_step = min(learner.last_step, learner.env_steps)
        self.go_on()

    @property
    def spent(self) -> float:
        """Seconds so far, over all sittings."""
        return running_time() - self._began_at

    @property
    def share(self) -> float:
        """The part of the budget that is spent, from 0 to 1, by the limit that is nearer."""
        of_steps = self._learner.env_steps / self._total_steps if self.has_step_limit else 0.0
        return 1.0 if self.has_run_out else min(max(of_steps, self.spent / self.seconds), 1.0)

    @property
    def allows_save(self) -> bool:
        """Whether a checkpoint that is due by steps is worth its time."""
        cost = max(self.save_seconds, _GUESSED_SECONDS_OF_A_SAVE)
        return not self.is_timed or cost <= _SHARE_FOR_SAVING * (running_time() - self._saved_at)

    def go_on(self) -> None:
        """Called when training goes on after a report, whose time says nothing about that of a step."""
        if self.is_timed:
            self._looked_at = running_time()
            self._pace()

    def is_up(self) -> bool:
        """Say whether training has to stop. Called between any two blocks, gradient steps or epochs."""
        if not self.is_timed or self.has_run_out:
            return self.has_run_out
        now = running_time()
        # The next piece of work is likely as long as the last. Stop before it if that is nearer to the limit.
        halfway = now + (now - self._looked_at) / 2
        self._looked_at = now
        if now - self._paced_at >= _SECONDS_BETWEEN_PACINGS:
            self._pace()
        self.has_run_out = halfway >= self.ends_at - self.evaluation_seconds - self.save_seconds
        return self.has_run_out

    def note_block(self, steps: int, seconds: float) -> None:
        # A source that gave nothing may have been asked for less than one of its turns.
        self.block_steps = math.ceil(steps * _SECONDS_OF_A_BLOCK / seconds) if steps and seconds > 0 else math.inf

    def note_save(self, seconds: float) -> None:
        self.save_seconds = seconds
        self._saved_at = running_time()

    def state_dict(self) -> dict[str, Any]:
        # A run that the clock ended is finished, even if its last evaluation left a moment over.
        spent = max(self.spent, self.seconds) if self.has_run_out else self.spent
        return {"spent": spent, "save_seconds": self.save_seconds}

    def _pace(self) -> None:
        self._paced_at = running_time()
        agents = self._learner.agents.values()
        # The sides of a league take turns, so each would get only its part of the steps.
        paced = min(self.spent / self.seconds, 1.0) * self._total_steps / len(agents)
        for agent in agents:
            agent.paced_steps = None if self.has_step_limit and agent.env_steps > paced else paced


def _spent(progress: Progress | None) -> float:
    """An older checkpoint knows only its seconds of training."""
    return 0.0 if progress is None else progress.budget.get("spent", progress.seconds.get("total", 0.0))


def next_multiple(after: int, interval: int) -> float:
    return (after // interval + 1) * interval if interval else math.inf
