"""Warns, with the keys to try, when a run is not learning."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from relive.config.schema import Config
from relive.core.jit import kernel
from relive.core.nested import Array
from relive.core.steps import Steps
from relive.envs import VectorSource
from relive.spaces.codec import ActionCodec
from relive.train.budget import Budget
from relive.train.diagnosis.actions import ActionSample
from relive.train.diagnosis.returns import Level, ReturnCurve
from relive.train.learner import Learner
from relive.train.sources.offline import OfflineSource

_FEWEST_STEPS = 5_000
"""A shorter run has had no time to learn, so it gets no warning."""
_SHARE_BETWEEN_CHECKS = 0.02
_GROWTH_BETWEEN_CHECKS = 1.2
_EARLY = 0.25
_LATE = 0.5
"""The shares of the budget from which exploration, and then the returns, are judged."""
_TIMES_TOO_LARGE = 5.0

_EXPLORE = {
    "random_runs": "agent.random_runs, which holds random actions for several steps",
    "diversity": "agent.diversity, a bonus for what is new",
    "entropy_weight": "a higher agent.entropy_weight",
}
_SLOW_DOWN = {"learning_rate": "a lower agent.learning_rate"}
_STEADY = _SLOW_DOWN | {"layer_norm": "agent.layer_norm"}
_REMEMBER = {"gru_size": "agent.gru_size if an observation does not show all that matters"}
_ADVICE = {
    "no reward": _EXPLORE,
    "one action": {"entropy_weight": _EXPLORE["entropy_weight"]} | _STEADY | {"diversity": _EXPLORE["diversity"]},
    "diverging": _STEADY | {"gamma": "a lower agent.gamma"},
    "collapse": _STEADY,
    "stalled": {"learning_rate": "another agent.learning_rate", "diversity": _EXPLORE["diversity"]} | _REMEMBER,
}
"""For each finding, what to say of each key, if the agent has it."""


@kernel
def _widen(ends: Array, reward: Array) -> None:
    """Move `ends`, the lowest and the highest reward so far, in place to take in `reward` [N]."""
    for value in reward:
        if value < ends[0]:
            ends[0] = value
        if value > ends[1]:
            ends[1] = value


class LearningWatch:
    """Gives each warning once. It only reads, so a seeded run is the same with and without it."""

    def __init__(self, config: Config, learner: Learner, budget: Budget, source: Any, *, is_untrained: bool) -> None:
        self._config = config
        self._learner = learner
        self._budget = budget
        self._rewards = np.array(source.reward_range if isinstance(source, OfflineSource) else (np.inf, -np.inf))
        # A trained policy may end every episode alike because it has solved the task.
        self._has_had_signal = not is_untrained or config.offline is not None
        self._curve = ReturnCurve(_goal(config, source))
        codec = getattr(learner.agent.policy, "codec", None)
        # In a league, returns and actions are also the opponents' doing.
        self._judges_play = config.league is None and learner.agent.maximizes_return
        self._actions: ActionSample | None = None
        if self._judges_play and isinstance(codec, ActionCodec):
            self._actions = ActionSample(learner.agent, codec, config.env_count)
        self._share_due = 0.0
        self._step_due = 0.0
        self._given: set[str] = set()
        self._first_share = 0.0
        """The share of the budget that earlier stages have spent."""

    def begin_stage(self, config: Config, source: Any) -> None:
        """Judge a new stage as a run of its own, with what is left of the budget."""
        self._config = config
        self._curve = ReturnCurve(_goal(config, source), self._learner.env_steps)
        self._first_share = self._budget.share if self._learner.env_steps else 0.0
        self._share_due = 0.0
        self._given &= {"diverging"}  # The values are the same ones in every stage.

    def see(self, steps: Steps) -> None:
        if len(steps.env_ids):
            _widen(self._rewards, steps.reward)
            if self._actions is not None:
                self._actions.see(steps)

    def check(self, metrics: Mapping[str, float], random_return: float | None) -> None:
        """Look at a report. Most are passed over, since a fast run makes hundreds a second."""
        learner = self._learner
        steps = learner.env_steps - self._curve.first_step
        if "eval/mean_return" in metrics and "eval/out_of_time" not in metrics:
            scores = (metrics[f"eval/{key}"] for key in ("mean_return", "std_return", "episodes"))
            self._curve.add_evaluation(Level.of(steps, *scores))
        share = (self._budget.share - self._first_share) / (1 - self._first_share or 1)
        if share < self._share_due and learner.env_steps < self._step_due:
            return
        self._share_due = share + _SHARE_BETWEEN_CHECKS
        self._step_due = _GROWTH_BETWEEN_CHECKS * learner.env_steps
        self._curve.add(steps, learner.episodes)
        returns = {episode.total_reward for episode in learner.episodes.recent}
        self._has_had_signal |= bool(self._rewards[0] < self._rewards[1]) or len(returns) > 1
        only_action = None if self._actions is None else self._actions.judge()
        if steps < _FEWEST_STEPS or not learner.agent.maximizes_return:
            return
        self._warn("diverging", self._diverging(metrics))
        if share < _EARLY or self._curve.is_solved(random_return):
            return
        if not self._has_had_signal:  # It explains all the other symptoms.
            self._warn("no reward", self._no_reward())
            return
        self._warn("one action", only_action and f"The policy {only_action}, whatever it sees.")
        if share >= _LATE and self._judges_play:
            self._warn("collapse", self._curve.collapse(random_return))
            if "collapse" not in self._given:
                self._warn("stalled", self._curve.like_random(random_return) or self._curve.plateau(random_return))

    def state_dict(self) -> dict[str, Any]:
        levels = [list(level) for level in self._curve.levels]
        seen = {"rewards": self._rewards.copy(), "has_had_signal": self._has_had_signal, "levels": levels}
        return seen | {"first_step": self._curve.first_step, "first_share": self._first_share}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._rewards = np.array(state["rewards"])
        self._has_had_signal = state["has_had_signal"]
        self._curve.levels = [Level(*level) for level in state["levels"]]
        self._curve.first_step = state.get("first_step", 0)
        self._first_share = min(state.get("first_share", 0.0), self._budget.share)  # The budget may have grown.

    def _no_reward(self) -> str:
        steps = self._learner.env_steps
        if not self._rewards[0]:
            return f"No reward has been seen in {steps:,} steps, so there is nothing to learn from."
        return f"All {steps:,} steps have paid {self._rewards[0]:g}, and no episode has done better than another."

    def _diverging(self, metrics: Mapping[str, float]) -> str | None:
        agent = self._learner.agent
        gamma = agent.config.gamma
        if "mean_q" not in metrics or gamma == 1:
            return None
        reward = np.abs(self._rewards).max() * abs(getattr(agent.buffer, "reward_scale", 1.0))
        reward = min(reward, getattr(agent.buffer, "reward_clip", None) or math.inf)
        # Relabelled goals and entropy pay about 1 a step, whatever the env does.
        bonus = getattr(agent.buffer, "bonus_weight", 0.0) + metrics.get("temperature", 0.0)
        most = (max(reward, 1.0) + bonus) / (1 - gamma)
        if abs(metrics["mean_q"]) <= _TIMES_TOO_LARGE * most:
            return None
        return f"The values diverge: mean_q is {metrics['mean_q']:.3g}, but the rewards explain at most ±{most:.3g}."

    def _warn(self, kind: str, finding: str | None) -> None:
        if finding is None or kind in self._given:
            return
        self._given.add(kind)
        settings = self._config.agent
        options = [text for key, text in _ADVICE[kind].items() if _is_worth_trying(settings, key)]
        if kind in ("no reward", "stalled"):
            options.append("a longer run with --minutes")
        if self._config.stage is not None:
            finding = f"In {self._config.stage}: {finding}"
        warnings.warn(f"{finding} Try {'; or '.join(options)}.", stacklevel=2)


def _is_worth_trying(settings: Any, key: str) -> bool:
    """The agent has the key, and if it switches something on, that is still off."""
    is_switch = key in ("random_runs", "diversity", "layer_norm", "gru_size")
    return hasattr(settings, key) and not (is_switch and getattr(settings, key))


def _goal(config: Config, source: Any) -> float | None:
    """Return the user's `train.stop_return`, or else the threshold of an env that is played as it was registered.

    A stage before the last has its `until_return` instead.
    """
    if config.stage is not None and config.stage.is_early:
        return config.curriculum[config.stage.number - 1].until_return
    if config.train.stop_return is not None:
        return config.train.stop_return
    if not isinstance(source, VectorSource) or config.env.kwargs or config.env.wrappers:
        return None
    return getattr(source.envs.spec, "reward_threshold", None)
