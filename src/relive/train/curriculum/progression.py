"""Which stage a run is in, and when the next one is due."""

import math
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from relive.config.schema import Config
from relive.config.stages import Stage, StageConfig
from relive.config.values import exact, is_same, unsaved_keys
from relive.core.errors import InputError
from relive.core.jit import running_time
from relive.train.budget import Budget
from relive.train.learner import Learner
from relive.train.scoring import whole_score

_FEWEST_EPISODES = 20
_MOST_IN_RUNNING_EPISODES = 0.3
"""As a share of a stage's steps. With more, the long episodes are still running and the short ones speak for all."""


def listed_stage(config: Config, number: int) -> Stage | None:
    """Return a stage of the config's curriculum, or the last if it has fewer. Return None if there is no curriculum."""
    if not config.curriculum:
        return None
    count = len(config.curriculum) + 1
    kwargs = config.curriculum[number - 1].kwargs if number < count else {}
    return Stage(number=min(number, count), count=count, kwargs=kwargs)


class Progression:
    """A run's way through its stages. `stage` is None until a config or a call gives the run any."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.stage = listed_stage(config, 1)
        self.began_at = 0
        self._has_reached_return = False
        if config.train.eval_episodes == 0 and not self._training_counts and self._needs_returns:
            raise InputError(
                "curriculum: in a league, until_return goes by evaluations against league.eval_opponent, "
                "which need train.eval_episodes."
            )

    @property
    def config(self) -> Config:
        """The run's config with the stage's kwargs in `env.kwargs`."""
        return self._config.in_stage(self.stage)

    def begin(self, stage: Stage | None, env_steps: int) -> None:
        self.stage = stage
        self.began_at = env_steps
        self._has_reached_return = False

    def next_stop(self, budget: Budget) -> tuple[float, float]:
        """Return the step and the time at which the stage ends, if its return has not ended it by then."""
        return (math.inf, math.inf) if self._limits is None else self._end_of(self._limits, budget)

    def note(self, metrics: Mapping[str, float], learner: Learner) -> None:
        """See whether a report shows the return that ends the stage."""
        if self._limits is None or (goal := self._limits.until_return) is None:
            return
        episodes = learner.episodes
        is_fair = episodes.running_steps <= _MOST_IN_RUNNING_EPISODES * (learner.env_steps - self.began_at)
        if self._training_counts and is_fair and len(episodes.recent) >= _FEWEST_EPISODES:
            self._has_reached_return |= metrics["mean_return"] >= goal
        if self._evaluation_counts:
            self._has_reached_return |= whole_score(metrics) >= goal

    def due(self, env_steps: int, budget: Budget) -> Stage | None:
        """Return the stage that is to begin now, if any. One whose step or share has passed already is left out."""
        if self.stage is None or self._limits is None:
            return None
        number = self.stage.number + self._has_reached_return
        for limits in self._config.curriculum[number - 1 :]:
            step, time = self._end_of(limits, budget)
            if env_steps < step and running_time() < time:
                break
            number += 1
        return None if number == self.stage.number else listed_stage(self._config, number)

    def with_kwargs(self, kwargs: Mapping[str, Any], env_steps: int) -> Stage | None:
        """Return the stage that `Trainer.set_env_kwargs` asks for, or None if the envs have these kwargs already."""
        if self._config.curriculum:
            raise InputError("set_env_kwargs: this run follows the `curriculum` of its config. Use one or the other.")
        if key := next(unsaved_keys(exact(kwargs), "env.kwargs"), None):
            raise InputError(
                f"set_env_kwargs: {key} is an object that a checkpoint cannot hold, so a resumed run would lose it. "
                "Pass numbers, strings, arrays, or lists and dicts of them."
            )
        now = self.config.env.kwargs
        if is_same(now, now | dict(kwargs)):
            return None
        number, earlier = (1, {}) if self.stage is None else (self.stage.number, self.stage.kwargs)
        # A stage that has had no step is replaced. The copy keeps the caller's later changes out.
        return Stage(number=number + (env_steps > self.began_at), count=None, kwargs=earlier | deepcopy(dict(kwargs)))

    def describe(self) -> str:
        """Return the stage and what ends it, in words."""
        return str(self.stage) + ("" if self._limits is None else f", until {self._limits.describe_end()}")

    def state_dict(self) -> dict[str, Any]:
        if self.stage is None:
            return {}
        reached = self._limits.until_return if self._limits is not None and self._has_reached_return else None
        return {"stage": exact(self.stage.model_dump()), "began_at": self.began_at, "reached_return": reached}

    def load_state_dict(self, state: Mapping[str, Any]) -> bool:
        """Go to a checkpoint's stage. Return False if the config has changed since, so that the stage is a new one."""
        stored = Stage(**state["stage"]) if state else None
        is_listed = stored is not None and stored.count is not None
        if stored is not None and is_listed:
            self.stage = listed_stage(self._config, stored.number)
        elif not self._config.curriculum:
            self.stage = stored
        if not is_same(stored.kwargs if stored else {}, self.stage.kwargs if self.stage else {}):
            return False
        self.began_at = state.get("began_at", 0)
        reached = state.get("reached_return")
        self._has_reached_return = reached is not None and reached == getattr(self._limits, "until_return", None)
        return True

    @property
    def _limits(self) -> StageConfig | None:
        return self._config.curriculum[self.stage.number - 1] if self.stage and self.stage.is_early else None

    @property
    def _needs_returns(self) -> bool:
        return any(stage.until_return is not None for stage in self._config.curriculum)

    @property
    def _training_counts(self) -> bool:
        """Against opponents that learn too, the return of training says little."""
        return self._config.league is None or self._config.league.is_one_team

    @property
    def _evaluation_counts(self) -> bool:
        """`train.eval_kwargs` may keep evaluations out of the stage. They then count only if nothing else does."""
        plays_stage = self.stage is not None and self.stage.kwargs.keys().isdisjoint(self._config.train.eval_kwargs)
        return plays_stage or not self._training_counts

    def _end_of(self, limits: StageConfig, budget: Budget) -> tuple[float, float]:
        step = limits.until_steps or math.inf
        time = math.inf
        if limits.until_share is not None and budget.has_step_limit:
            step = min(step, round(limits.until_share * self._config.total_steps))
        if limits.until_share is not None and budget.is_timed:
            time = budget.ends_at - (1 - limits.until_share) * budget.seconds
        return step, time
