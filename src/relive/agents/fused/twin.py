"""Decides whether an agent may use its fused twin."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from torch import nn

from relive.nets.fused import Guard

T = TypeVar("T")


class Twin(Generic[T]):
    """Hands out the twin only while the agent is exactly `cls`, unpatched, over plain networks."""

    def __init__(self, agent: Any, cls: type, networks: Sequence[nn.Module], build: Callable[[], T]) -> None:
        self._agent, self._policy = agent, agent.policy
        self._parts = dict(agent.policy._modules)
        self._guard = Guard(*networks)
        methods = [inspect.getmembers(type(owner), inspect.isfunction) for owner in (agent, agent.policy)]
        self._agent_methods, self._policy_methods = ({name for name, _ in found} for found in methods)
        is_stock = (
            type(self._agent) is cls
            and type(self._policy).__module__.startswith("relive.")
            and all(method.__module__.startswith(("relive.", "torch.")) for found in methods for _, method in found)
        )
        self._twin = build() if is_stock and self._agent.config.fused and self._guard.holds() else None

    def get(self) -> T | None:
        agent, policy = self._agent, self._policy
        applies = (
            self._twin is not None
            and agent.config.fused
            and not getattr(agent.config, "imitation_weight", 0)
            and agent.policy is policy
            and policy._modules == self._parts
            and self._agent_methods.isdisjoint(vars(agent))
            and self._policy_methods.isdisjoint(vars(policy))
            and self._guard.holds()
        )
        return self._twin if applies else None
