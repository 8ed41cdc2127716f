"""What the trainer asks of a source beyond its steps. Each hook does nothing unless a source needs it to."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from relive.core.nested import Array
from relive.core.steps import ChooseActions, Steps

if TYPE_CHECKING:
    from relive.agents import AgentConfig, BaseAgent
    from relive.runs.folder import RunFolder
    from relive.train.control import Controls
    from relive.train.evaluation.episodes import Evaluation


class RunSource:
    observation_space: Any
    action_space: Any
    num_envs = 0
    """Every stream's id lies below this."""
    cut_env_ids: Array = np.zeros(0, np.int64)
    """The streams whose episodes were cut before the steps that `collect` last returned."""
    side = ""
    """Whose steps `collect` returns next. Only a league whose sides differ has more than one."""
    is_live = False
    """Whether steps arrive by themselves, or not at all. Reports then also follow the clock."""
    is_between_rounds = True
    """False while steps that were collected together are still being handed over."""
    play_evaluation: Callable[[int, int, Callable[[int], None]], Evaluation] | None = None
    """Stands in for evaluating in an env. It takes the episodes, a seed, and what to call at every step."""

    def sides(self) -> dict[str, tuple[Any, Any]]:
        """Return the observation and action space of each agent."""
        return {"": (self.observation_space, self.action_space)}

    def adapt(self, settings: AgentConfig) -> AgentConfig:
        return settings

    def prepare(self, agents: Mapping[str, BaseAgent]) -> None:
        """Meet the agents, before any checkpoint is restored."""

    def begin(self, run: RunFolder, controls: Controls) -> None:
        """The agents are as they will start."""

    def restart(self, seed: int) -> None:
        """Abandon the running episodes, because a run is resumed."""

    def collect(self, choose_actions: ChooseActions) -> Steps | None:
        """Return the next steps. None stands for a turn that only learns."""
        raise NotImplementedError

    def fit_to_learn(self, steps: Steps) -> Steps:
        """Leave out steps that count toward returns, but are too old for the agent."""
        return steps

    def pace(self, due: int) -> tuple[int, int]:
        """Return how many of the updates that are due run now, and how many stay owed."""
        return due, 0

    def end_turn(self, updated: bool) -> None:
        """The steps are stored, and the updates done."""

    def publish(self) -> None:
        """Return once every later action will follow the agent and the controls as they are now."""

    def wind_down(self) -> bool:
        """Take no more steps, and say whether `collect` still has finished ones to hand over."""
        return False

    def measure(self) -> dict[str, float]:
        return {}

    def status(self) -> dict[str, Any]:
        """Say how things stand right now. Any thread may call this."""
        return {}

    def summary(self) -> str:
        """Say where the steps come from, for the start-up line."""
        return ""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take what `state_dict` returned."""

    def close(self) -> None:
        """Release envs, workers or sockets."""
