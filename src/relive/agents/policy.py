"""What acts: weights, the observation transform and `act`, with no learner."""

from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import nn

from relive.agents.config import AgentConfig
from relive.core import nested
from relive.core.nested import Array, Nested
from relive.envs.layout import layout_of
from relive.nets.actions import ActionCodec
from relive.nets.encoders import Encoder, UserEncoder
from relive.nets.mlp import MLP
from relive.nets.network import Network
from relive.nets.normalizer import AutoNormalizer, Normalizer
from relive.nets.tensors import to_tensors
from relive.spaces.leaves import count_rows


class BasePolicy(nn.Module):
    """Built from the spaces and the config alone, so that a checkpoint can rebuild it. Define `choose`."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: AgentConfig) -> None:
        super().__init__()
        self.observation_space, self.action_space, self.config = observation_space, action_space, config
        self.codec = ActionCodec(action_space, config.action_range)
        self.normalizer = new_normalizer(observation_space, config)
        self.rng = np.random.default_rng()
        self.memory: dict[int, Array] = {}
        """What a recurrent policy keeps of each stream's running episode."""
        self._observations = layout_of(observation_space, "obs")

    def act(self, obs: Nested, *, deterministic: bool = True, env_ids: Any = None, reward: Any = None) -> Nested:
        """Return actions [N, ...] for observations [N, ...]; `reward` [N] is what the last ones earned."""
        obs = nested.map_leaves(np.asarray, obs)
        first = next(nested.named_leaves(obs, "obs"))[1]
        try:
            obs = self._observations.checked(obs, len(first) if first.ndim else 1)
        except ValueError as error:
            raise ValueError(f"{error} `act` takes a batch, so one observation needs a leading axis too.") from None
        return self.choose(obs, deterministic, streams_of(obs, env_ids), reward)

    def choose(self, obs: Nested, deterministic: bool, env_ids: Array, reward: Array | None) -> Nested:
        """`act` for checked inputs."""
        raise NotImplementedError

    def reset(self, env_ids: Any = None) -> None:
        """Forget the running episodes of these streams, or of all."""
        if self.memory:
            for stream in list(self.memory) if env_ids is None else np.ravel(env_ids).tolist():
                self.memory.pop(stream, None)

    def recall(self, env_ids: Array, size: int) -> Array:
        """Return each stream's memory, float32 [N, size]; zeros at the start of an episode."""
        blank = np.zeros(size, np.float32)
        return np.stack([self.memory.get(stream, blank) for stream in env_ids.tolist()])

    def remember(self, env_ids: Array, rows: Array) -> None:
        self.memory.update(zip(env_ids.tolist(), rows, strict=True))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def normalized(self, obs: Nested) -> Nested:
        """Return observations [N, ...] as the networks see them, still in NumPy."""
        return obs if self.normalizer is None else self.normalizer.numpy(obs)

    def tensors(self, obs: Nested) -> Nested:
        """Return observations [N, ...] as the networks see them, on their device."""
        return to_tensors(self.normalized(obs), self.device)

    def new_encoder(self, space: Space[Any] | None = None) -> Encoder | UserEncoder:
        space = self.observation_space if space is None else space
        if self.config.encoder is None:
            return Encoder(space, convolutions=self.config.convolutions, channels=self.config.channels)
        return UserEncoder(space, self.config.encoder, self.config.encoder_kwargs)

    def new_network(self, outputs: int) -> Network:
        encoder, config = self.new_encoder(), self.config
        return Network(encoder, MLP(encoder.size, config.hidden, outputs, config.activation), fused=config.fused)


def new_normalizer(space: Space[Any], config: AgentConfig) -> Normalizer | None:
    if config.normalize_observations == "auto":
        # The user's own encoder is promised the values as they are.
        return AutoNormalizer(space) if config.encoder is None else None
    return Normalizer(space) if config.normalize_observations else None


def streams_of(batch: Nested, env_ids: Any) -> Array:
    """Return the given `env_ids` as an array [N], or 0 to N - 1."""
    return np.arange(count_rows(batch)) if env_ids is None else np.asarray(env_ids)
