"""Keeps on-policy agents working that were written against an earlier release's methods."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any

from relive.agents.common.kernels.ppo import Targets
from relive.agents.common.rollout import Trajectories
from relive.core.errors import InputError
from relive.core.nested import Array


class TorchPPO:
    """Stands where PPO's loss kernel would, and calls the agent in the form that its methods were written for."""

    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self.evaluate_steps = agent.appraise
        self._takes_targets = "targets" in signature(agent.learn).parameters or not _takes(agent.learn, 6)

    def learn(self, steps: Any, targets: Targets, chunks: Array, is_step: Array, rate: float) -> Any:
        if self._takes_targets:
            return self._agent.learn(steps, targets, chunks, is_step, rate)
        steps["value_unit"] = targets.value_unit
        return self._agent.learn(steps, chunks, is_step, rate, targets.clip_range, targets.entropy_weight)


def also_without_targets(learn: Callable[..., Any]) -> Callable[..., Any]:
    """Let `PPO.learn` be called as it once was, with the targets as columns of the steps."""

    def old_form(
        agent: Any, steps: Any, chunks: Array, is_step: Array, rate: float, clip_range: float, entropy_weight: float
    ) -> Any:
        columns = steps["log_prob"], steps["advantage"], steps["return"]
        targets = Targets(*columns, steps.get("value_unit", 1.0), clip_range, entropy_weight)
        return learn(agent, Trajectories.of(steps), targets, chunks, is_step, rate)

    @wraps(learn)
    def either_form(agent: Any, *arguments: Any, **named: Any) -> Any:
        return (old_form if len(arguments) + len(named) == 6 else learn)(agent, *arguments, **named)

    return either_form


def refuse_old_pick(agent: Any) -> None:
    if not _takes(agent.pick, 1):
        raise InputError(f"{type(agent).__name__}.pick(steps, name, rows) is now `pick(column, rows)`. Override that.")


def _takes(method: Callable[..., Any], count: int) -> bool:
    try:
        signature(method).bind(*range(count))
    except TypeError:
        return False
    return True
