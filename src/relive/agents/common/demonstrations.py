"""Recorded play that stays in a share of every batch while an agent learns from its own steps."""

import math
from functools import partial
from typing import Any

import numpy as np

from relive.agents.common.base import BaseAgent
from relive.agents.common.cloning import add_cloning_gradient
from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Array
from relive.core.schedules import Schedule
from relive.nets.optimizer import Adam
from relive.replay import ReplayBuffer, TransitionBatch
from relive.replay.storage.episode_table import EpisodeTable

_USUAL_BATCH_SIZE = 256
"""For an agent that learns from whole episodes at once."""
_RETURN_SETTINGS = ("n_step", "gamma", "reward_scale", "reward_clip")
_COLUMNS = ("obs", "action", "reward", "next_obs", "discount", "terminated")


class Demonstrations:
    """Adds a cloning loss to each gradient step of an agent's policy, and lends transitions to its batches.

    Rows are drawn with the agent's generator, so a checkpoint needs nothing of this.
    """

    def __init__(
        self, agent: BaseAgent, episodes: EpisodeTable, share: float, weight: float | Schedule, best_share: float
    ) -> None:
        """The settings are those of the config's `demonstrations`."""
        optimizers = _policy_optimizers(agent)
        if not optimizers:
            raise InputError(
                f"demonstrations: {agent.config.name or type(agent).__name__} cannot imitate them, since only a policy "
                "without a memory can. Choose ppo without agent.gru_size, dqn, sac or tqc."
            )
        self._agent = agent
        self._weight = weight
        self._count = max(1, round(share * getattr(agent.config, "batch_size", _USUAL_BATCH_SIZE)))
        self._buffer = ReplayBuffer(len(episodes.rewards))
        _best_first(episodes).add_to(self._buffer)
        self._imitated_steps = math.ceil(best_share * len(episodes.rewards))
        self.has_rewards = bool(episodes.rewards.any())
        """Without any, they were probably not recorded, and the transitions would teach wrong values."""
        for optimizer in optimizers:
            optimizer.before_step = partial(self._imitate, optimizer)

    def mix_into(self, batch: TransitionBatch) -> Array:
        """Overwrite some rows of a batch from the agent's buffer. Return the rows that remain its own."""
        own_buffer = self._agent.buffer
        for key in _RETURN_SETTINGS:  # They may change while the run trains.
            if (value := getattr(own_buffer, key, None)) is not None and value != getattr(self._buffer, key):
                setattr(self._buffer, key, value)
        rows = self._agent.rng.permutation(len(batch.reward))
        count = min(self._count, len(rows) - 1)
        if count:
            shown = self._draw(count, len(self._buffer))
            for name in _COLUMNS:
                nested.put(getattr(batch, name), rows[:count], getattr(shown, name))
            batch.weight[rows[:count]] = batch.weight.mean()
        return rows[count:]

    def _imitate(self, optimizer: Adam) -> None:
        policy = self._agent.policy
        if weight := self._agent.now(self._weight) * policy.score_temperature:
            batch = self._draw(self._count, self._imitated_steps)
            add_cloning_gradient(policy, optimizer, batch, np.full(self._count, weight / self._count))

    def _draw(self, count: int, among_first: int) -> TransitionBatch:
        return self._buffer.get(self._agent.rng.integers(among_first, size=count))


def _best_first(episodes: EpisodeTable) -> EpisodeTable:
    return episodes.take(np.argsort(-np.repeat(episodes.returns, episodes.lengths), kind="stable"))


def _policy_optimizers(agent: Any) -> list[Adam]:
    """Return the optimisers that train the policy, or none if it has a memory or acts in its own way."""
    policy = agent.policy
    if agent.acting is None or policy.chooses_itself or policy.initial_state(1) or not agent.maximizes_return:
        return []
    weights = set(map(id, policy.parameters()))
    return [part for part in vars(agent).values() if isinstance(part, Adam) and id(part.parameters[0]) in weights]
