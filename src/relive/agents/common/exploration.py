"""Aids to exploration: a bonus for what is new, random actions that are held, and an expert."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field

from relive.agents.common.policy import BasePolicy
from relive.core import nested
from relive.core.errors import InputError
from relive.core.imports import import_object
from relive.core.nested import Array, Nested
from relive.core.schedules import Schedule, ScheduledChance
from relive.core.settings import NonNegative, Number, Positive, PositiveCount, Section
from relive.spaces.codec import ActionCodec
from relive.spaces.leaves import count_rows

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class DiversityConfig(Section):
    """A bonus of weight / sqrt(k) for the k-th time that an action is taken in a coarsened state."""

    weight: NonNegative = 0.1
    """The bonus for the first visit. It becomes the buffer's `bonus_weight`, which also scales stored bonuses."""
    cell_size: Positive | list[Positive] = 0.25
    """Observations are rounded down to multiples of this before visits are counted. A list has an entry for each of
    the observation's numbers."""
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
        leaves = [np.reshape(leaf, (len(choices), -1)) for _, leaf in nested.named_leaves(obs, "")]
        cells = self._in_cells(leaves)
        keys = np.floor(np.concatenate([*cells, choices, bins], axis=1)).clip(-(2**62), 2**62).astype(np.int64)
        mixed = (keys.view(np.uint64) + np.arange(keys.shape[1], dtype=np.uint64) * _GOLDEN_RATIO) * _GOLDEN_RATIO
        mixed = (mixed ^ (mixed >> np.uint64(32))) * _GOLDEN_RATIO
        slots = ((mixed ^ (mixed >> np.uint64(29))).sum(1) % np.uint64(config.table_size)).astype(np.int64)
        np.add.at(self._counts, slots, 1)
        return self._counts[slots] ** -0.5

    def _in_cells(self, leaves: list[Array]) -> list[Array]:
        sizes = self._config.cell_size
        if not isinstance(sizes, list):
            return [leaf / sizes for leaf in leaves]
        numbers = np.concatenate(leaves, axis=1)
        if numbers.shape[1] != len(sizes):
            raise InputError(f"agent.diversity.cell_size has {len(sizes)} entries, for {numbers.shape[1]} numbers.")
        return [numbers / sizes]

    def state_dict(self) -> dict[str, torch.Tensor]:
        return {"counts": torch.from_numpy(self._counts)}

    def load_state_dict(self, state: dict[str, torch.Tensor]) -> None:
        self._counts[:] = state["counts"].numpy()


class RandomRunsConfig(Section):
    """Random actions that are held for many steps, and so lead far from where single ones do."""

    length: Annotated[Number, Field(ge=1)] = 16.0
    """The mean number of steps for which an action is held."""
    share: ScheduledChance = Schedule(start=0.5, end=0.0, steps=50_000)
    """The share of steps that lie in such runs. While the buffer warms up, all do."""


class RandomRuns:
    """Temporally extended exploration (Dabney et al. 2021). Where its action is illegal, a run takes its next best."""

    def __init__(self, length: float, codec: ActionCodec) -> None:
        self._length, self._codec = length, codec
        self._steps_left = np.zeros(0, np.int64)
        self._scores = np.zeros((0, codec.logit_count))
        self._controls = np.zeros((0, codec.control_count))

    def apply(self, obs: Nested, action: Nested, env_ids: Array, share: float, rng: np.random.Generator) -> Nested:
        """Overwrite the actions [N, ...] of the streams that are in a run, and return them all."""
        self._make_room(int(env_ids.max(initial=0)) + 1)
        chance = share / (share + self._length * (1 - share))
        starting = env_ids[(self._steps_left[env_ids] == 0) & (rng.random(len(env_ids)) < chance)]
        if len(starting):
            self._steps_left[starting] = rng.geometric(1 / self._length, len(starting))
            self._scores[starting] = rng.random(self._scores[starting].shape)
            self._controls[starting] = rng.uniform(-1, 1, self._controls[starting].shape)
        if len(rows := np.flatnonzero(self._steps_left[env_ids])):
            codec, streams = self._codec, env_ids[rows]
            self._steps_left[streams] -= 1
            choices = codec.best(self._scores[streams], codec.mask_of(nested.take(obs, rows)))
            nested.put(action, rows, codec.decode(choices, self._controls[streams] if codec.control_count else None))
        return action

    def _make_room(self, streams: int) -> None:
        if (missing := streams - len(self._steps_left)) > 0:
            self._steps_left = np.pad(self._steps_left, (0, missing))
            self._scores = np.pad(self._scores, ((0, missing), (0, 0)))
            self._controls = np.pad(self._controls, ((0, missing), (0, 0)))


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
