"""Aids to exploration for the off-policy agents."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field

from relive.agents.common.policy import BasePolicy
from relive.core import nested
from relive.core.errors import InputError
from relive.core.imports import import_object
from relive.core.nested import Array, Nested
from relive.core.settings import NonNegative, Positive, PositiveCount, Section
from relive.spaces.codec import ActionCodec
from relive.spaces.leaves import count_rows

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class DiversityConfig(Section):
    """A bonus of weight / sqrt(k) for the k-th time that an action is taken in a coarsened state."""

    weight: NonNegative = 0.1
    """The bonus for the first visit. It becomes the buffer's `bonus_weight`, which also scales stored bonuses."""
    cell_size: Positive = 0.25
    """Observations are rounded down to multiples of this before visits are counted."""
    action_bins: PositiveCount = 4
    """How many bins each continuous action is divided into before visits are counted."""
    table_size: PositiveCount = Field(default=2**20, le=2**28)
    """The size of the hash table of visit counts. State-action pairs that collide are counted together."""


class VisitCounts:
    def __init__(self, config: DiversityConfig, codec: ActionCodec) -> None:
        self._config, self._codec = config, codec
        self._counts = np.zeros(config.table_size, np.int64)

    def bonus(self, obs: Nested, action: Nested) -> Array:
        """Count the pairs [N, ...], and return 1 / sqrt(k) [N]."""
        config, choices = self._config, self._codec.choices(action)
        bins = np.minimum((self._codec.controls(action) + 1) / 2 * config.action_bins, config.action_bins - 1)
        cells = [np.reshape(leaf, (len(choices), -1)) / config.cell_size for _, leaf in nested.named_leaves(obs, "")]
        keys = np.floor(np.concatenate([*cells, choices, bins], axis=1)).clip(-(2**62), 2**62).astype(np.int64)
        mixed = (keys.view(np.uint64) + np.arange(keys.shape[1], dtype=np.uint64) * _GOLDEN_RATIO) * _GOLDEN_RATIO
        mixed = (mixed ^ (mixed >> np.uint64(32))) * _GOLDEN_RATIO
        slots = ((mixed ^ (mixed >> np.uint64(29))).sum(1) % np.uint64(config.table_size)).astype(np.int64)
        np.add.at(self._counts, slots, 1)
        return self._counts[slots] ** -0.5

    def state_dict(self) -> dict[str, torch.Tensor]:
        return {"counts": torch.from_numpy(self._counts)}

    def load_state_dict(self, state: dict[str, torch.Tensor]) -> None:
        self._counts[:] = state["counts"].numpy()


def load_expert(reference: str, observation_space: Space[Any], action_space: Space[Any]) -> Callable[..., Nested]:
    """Return a function from observations [N, ...] to actions [N, ...]. A class is built with the spaces."""
    expert = import_object(reference)
    if isinstance(expert, type):
        expert = expert(observation_space, action_space)
    act: Callable[..., Nested] = getattr(expert, "act", expert)
    if not callable(act):
        raise InputError(f"agent.expert: expected a function or a class with `act`, got {expert!r}.")
    return act


class Expert:
    """The config's `expert`, which takes over a share of a policy's actions."""

    def __init__(self, reference: str, policy: BasePolicy) -> None:
        self._act = load_expert(reference, policy.observation_space, policy.action_space)
        self._codec = policy.codec

    @classmethod
    def of(cls, policy: BasePolicy) -> "Expert | None":
        reference = getattr(policy.config, "expert", None)
        return cls(reference, policy) if reference else None

    def advise(self, obs: Nested, action: Nested, ratio: float, rng: np.random.Generator) -> Nested:
        """Overwrite each of the actions [N, ...] with probability `ratio`, and return them."""
        if len(rows := np.flatnonzero(rng.random(count_rows(obs)) < ratio)):
            advice = self._act(nested.take(obs, rows))
            nested.put(action, rows, self._codec.checked(advice, len(rows), "agent.expert"))
        return action
