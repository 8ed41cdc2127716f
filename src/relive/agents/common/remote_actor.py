"""A copy of a policy that acts for a learner in another thread or on another machine."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import Space

from relive.agents.common.acting import Actor
from relive.agents.common.base import BaseAgent
from relive.agents.common.config import AgentConfig
from relive.agents.common.exploration import Expert
from relive.agents.common.policy import GREEDY, Exploration
from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.core.steps import Steps
from relive.nets.fused.modules import allow_fusing

VERSION = "policy_version"


def frozen_weights(agent: BaseAgent, *, finished: bool = False) -> dict[str, Any]:
    """Return a copy of the weights of `policy` or `finished_policy` on the CPU, which shares no memory with it."""
    return {
        name: value.detach().cpu().clone() if isinstance(value, torch.Tensor) else deepcopy(value)
        for name, value in (agent.finished_policy if finished else agent.policy).state_dict().items()
    }


@dataclass(frozen=True)
class PolicyUpdate:
    """How a remote actor is to act from now on."""

    weights: dict[str, Any]
    version: int
    """The learner's count of `update` calls that changed these weights."""
    env_steps: int
    exploration: Exploration
    paced_steps: float | None = None

    @classmethod
    def of(cls, agent: BaseAgent, version: int, greedy: bool) -> "PolicyUpdate":
        exploration = GREEDY if greedy else agent.current_exploration()
        return cls(frozen_weights(agent), version, agent.env_steps, exploration, agent.paced_steps)


@dataclass(frozen=True)
class ActorSpec:
    """What a remote actor is built from. It can be sent to another process."""

    agent_class: type[BaseAgent]
    spaces: tuple[Space[Any], Space[Any]]
    config: AgentConfig
    needs_agent: bool

    @classmethod
    def of(cls, agent: BaseAgent) -> "ActorSpec":
        if agent.policy_class is None:
            raise InputError(f"{type(agent).__name__} has no `policy_class`, so no copy of it can act elsewhere.")
        # Storing is the learner's job, and a normaliser's statistics come with the weights.
        changes: dict[str, Any] = {"diversity": None} if hasattr(agent.config, "diversity") else {}
        if agent.default_replay:
            changes["replay"] = {}
        if agent.config.observation_statistics_file:
            changes["normalize_observations"] = True
        spaces = agent.observation_space, agent.action_space
        return cls(type(agent), spaces, agent.config.model_copy(update=changes), not agent.acts_by_policy)


class RemoteActor:
    """Holds only a policy, unless the agent's class chooses actions in its own way."""

    def __init__(self, spec: ActorSpec, seed: int) -> None:
        self.update: Any = None
        """The latest `PolicyUpdate`."""
        self.accepts_advice = hasattr(spec.config, "expert_ratio")
        self._agent = spec.agent_class(*spec.spaces, spec.config, seed=seed, device="cpu") if spec.needs_agent else None
        self._versions = np.zeros(0)
        if self._agent is not None:
            self._agent.expect_late_steps()
            self.policy, self._rng = self._agent.policy, self._agent.rng
            return
        assert spec.agent_class.policy_class is not None
        self.policy = spec.agent_class.policy_class(*spec.spaces, spec.config).eval()
        allow_fusing(self.policy, spec.config.fused)
        self._rng = np.random.default_rng(seed)
        self._actor = Actor(self.policy, self._rng)
        self._expert = Expert.of(self.policy)

    def follow(self, update: PolicyUpdate) -> None:
        if update is self.update:
            return
        self.policy.load_state_dict(update.weights)
        self.update = update
        if self._agent is not None:
            self._agent.env_steps, self._agent.paced_steps = update.env_steps, update.paced_steps
            live = set(self._agent.config.live_keys) & set(Exploration._fields)
            vars(self._agent.config).update({key: getattr(update.exploration, key) for key in live})

    def act(self, obs: Nested, env_ids: Array) -> Nested:
        if env_ids.max() >= len(self._versions):
            self._versions = np.append(self._versions, np.zeros(env_ids.max() + 1))
        self._versions[env_ids] = self.update.version
        exploration = self.update.exploration
        if self._agent is not None:
            return self._agent.select_action(obs, exploration.greedy, env_ids=env_ids)
        action = self._actor.act(obs, env_ids, exploration)
        return action if self._expert is None else self._expert.advise(obs, action, exploration.expert_ratio, self._rng)

    def takes_advice(self, count: int) -> Array:
        """Say which of this many offered expert actions replace the policy's: bool [count]."""
        return self._rng.random(count) < self.update.exploration.expert_ratio

    def finish(self, steps: Steps) -> None:
        """Add the policy's records to the steps' extras, and its version to their info."""
        finish = self._actor.finish if self._agent is None else self._agent.acting_record
        steps.extras |= finish(steps.action, steps.reward, steps.terminated | steps.truncated, steps.env_ids)
        steps.info[VERSION] = self._versions[steps.env_ids]

    def forget(self, env_ids: Array) -> None:
        (self._actor.forget if self._agent is None else self._agent.end_episode)(env_ids)
