"""A copy of an agent that only acts, for a learner in another thread or on another machine."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from relive.agents.base import BaseAgent
from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.core.steps import Steps

VERSION = "policy_version"
_EXPLORATION = ("epsilon", "expert_ratio")


def frozen_weights(agent: BaseAgent) -> dict[str, Any]:
    """Return a copy on the CPU, which shares no memory with the policy."""
    return {
        name: value.detach().cpu().clone() if isinstance(value, torch.Tensor) else deepcopy(value)
        for name, value in agent.policy.state_dict().items()
    }


@dataclass(frozen=True)
class Orders:
    """How to act from now on."""

    weights: dict[str, Any]
    version: int
    """The learner's count of `update` calls that changed these weights."""
    env_steps: int
    greedy: bool
    exploration: dict[str, Any]

    @classmethod
    def of(cls, agent: BaseAgent, version: int, greedy: bool) -> "Orders":
        exploration = {key: getattr(agent.config, key) for key in _EXPLORATION if hasattr(agent.config, key)}
        return cls(frozen_weights(agent), version, agent.env_steps, greedy, exploration)


@dataclass(frozen=True)
class Recipe:
    """What an actor is built from. It can be sent to another process."""

    cls: type[BaseAgent]
    spaces: tuple[Any, Any]
    config: Any

    @classmethod
    def of(cls, agent: BaseAgent) -> "Recipe":
        if agent.policy_class is None:
            raise InputError(f"{type(agent).__name__} has no `policy_class`, so no copy of it can act elsewhere.")
        # Storing is the learner's job, and a normaliser's statistics come with the weights.
        changes: dict[str, Any] = {"diversity": None}
        if agent.config.observation_statistics_file:
            changes["normalize_observations"] = True
        changes = {key: value for key, value in changes.items() if hasattr(agent.config, key)}
        config = agent.config.model_copy(update=changes | ({"replay": {}} if agent.default_replay else {}))
        return cls(type(agent), (agent.observation_space, agent.action_space), config)


class Actor:
    def __init__(self, recipe: Recipe, seed: int) -> None:
        self.agent = recipe.cls(*recipe.spaces, recipe.config, seed=seed, device="cpu")
        self.agent.expect_late_steps()
        self.orders: Any = None
        self.accepts_advice = hasattr(self.agent.config, "expert_ratio")
        self._versions: dict[int, int] = {}

    def follow(self, orders: Orders) -> None:
        if orders is not self.orders:
            self.agent.policy.load_state_dict(orders.weights)
            vars(self.agent.config).update(orders.exploration)
            self.orders, self.agent.env_steps = orders, orders.env_steps

    def act(self, obs: Nested, env_ids: Array) -> Nested:
        self._versions.update(dict.fromkeys(env_ids.tolist(), self.orders.version))
        return self.agent.select_action(obs, self.orders.greedy, env_ids=env_ids)

    def takes_advice(self, count: int) -> Array:
        """Say which of this many offered expert actions replace the agent's: bool [count]."""
        return self.agent.rng.random(count) < self.agent.now(self.agent.config.expert_ratio) * (not self.orders.greedy)

    def finish(self, steps: Steps) -> None:
        """Add what acting kept to the steps' extras, and the version of the policy to their info."""
        ends = steps.terminated | steps.truncated
        steps.extras |= self.agent.acting_record(steps.action, steps.reward, ends, steps.env_ids)
        steps.info[VERSION] = np.array([self._versions[stream] for stream in steps.env_ids.tolist()], np.float64)

    def forget(self, env_ids: Array) -> None:
        self.agent.end_episode(env_ids)
