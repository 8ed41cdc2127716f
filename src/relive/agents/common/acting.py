"""Runs a policy over the streams of a source while it trains."""

from typing import Any

import numpy as np

from relive.agents.common.policy import LAST_CONTROLS, LAST_REWARD, BasePolicy, Exploration
from relive.agents.common.streams import Columns, StreamTable
from relive.core.nested import Array, Nested


class Actor:
    """Keeps each stream's state, and its record from `act` until `finish`. It needs no learner."""

    def __init__(self, policy: BasePolicy, rng: np.random.Generator) -> None:
        self.policy = policy
        self.rng = rng
        cls = type(policy)
        self._resets = policy.chooses_itself or cls.reset is not BasePolicy.reset
        # A policy that defines `choose` keeps the states itself, and may mean anything by its own `initial_state`.
        knows_state = not policy.chooses_itself or cls.initial_state.__module__.startswith("relive.")
        self._has_state = knows_state and bool(policy.initial_state(1))
        self._states = policy._state_table if policy.chooses_itself else StreamTable()
        self._records = StreamTable()

    @property
    def is_idle(self) -> bool:
        """Whether `finish` has nothing to do."""
        return not (self._has_state or len(self._records) or self._resets)

    def act(self, obs: Nested, env_ids: Array, exploration: Exploration) -> Nested:
        """Return actions [N, ...] for the streams `env_ids` [N]."""
        if self.policy.chooses_itself:
            action, record = self.policy.choose_in_training(obs, env_ids, self._state_of(env_ids), exploration)
        else:
            action, state, record = self.policy.step(obs, self._state_of(env_ids), self.rng, exploration)
            if state:
                self._states.put(env_ids, state)
        if record:
            self._records.put(env_ids, record)
        return action

    def finish(self, action: Nested, reward: Array, ends: Array, env_ids: Array) -> Columns:
        """Take the outcome of the streams' steps, and return the steps' records. Any action may have been taken."""
        policy = self.policy
        if self._resets and ends.any():
            policy.reset(env_ids[ends])
        if not (self._has_state or len(self._records)):
            return {}
        state = self._state_of(env_ids)
        record = self._records.get(env_ids, policy.blank_record(state, len(env_ids)))
        self._records.drop(env_ids)
        if LAST_CONTROLS in state:
            state[LAST_CONTROLS] = policy.codec.controls(action)
        if LAST_REWARD in state:
            state[LAST_REWARD] = np.asarray(reward, np.float32)
        if LAST_CONTROLS in state or LAST_REWARD in state:
            self._states.put(env_ids, state)
        if self._has_state and ends.any():
            self._states.drop(env_ids[ends])
        return policy.complete_record(record, action, reward)

    def forget(self, env_ids: Array) -> None:
        """Cut these streams' episodes."""
        self._states.drop(env_ids)
        self._records.drop(env_ids)
        if self._resets:
            self.policy.reset(env_ids)

    def _state_of(self, env_ids: Array) -> Columns:
        return self._states.get(env_ids, self.policy.initial_state(len(env_ids))) if self._has_state else {}


class PolicyOfActor:
    """An agent's `policy` attribute, whose actor follows when it is replaced. Reading it runs no code."""

    def __set__(self, agent: Any, policy: BasePolicy) -> None:
        vars(agent)["policy"] = policy
        if agent.acting is not None:
            agent.acting = Actor(policy, agent.rng)
