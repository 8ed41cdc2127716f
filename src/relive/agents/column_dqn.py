"""DQN for observations that describe each action in a row of their own, such as the columns of a board.

In place of those rows it can read the image of a game in which things are dropped.
"""

from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from relive.agents.common.registry import register_agent, register_policy_cfg
from relive.agents.dqn import DQN, DQNConfig, QPolicy
from relive.core.errors import InputError, suggest
from relive.core.nested import Array, Nested
from relive.nets.mlp import ACTIVATIONS, MLP
from relive.nets.skyline import Skyline
from relive.nets.tensors import to_tensors

COLUMNS, IMAGE = "columns", "image"


@register_policy_cfg("column_dqn")
class ColumnConfig(DQNConfig):
    """The settings of `ColumnDQN`. `obs["columns"]` is [actions, features]; without it, `obs["image"]` is read."""

    network_keys = (*DQNConfig.network_keys, "context")

    context: list[str] | None = None
    """The other keys of the observation that each action's score may depend on. By default all."""


class ColumnNetwork(nn.Module):
    """One MLP scores every column. The state's value reads their mean and maximum, so order never matters."""

    def __init__(self, policy: QPolicy, config: ColumnConfig) -> None:
        super().__init__()
        parts: Any = policy.observation_space
        main = COLUMNS if COLUMNS in parts.spaces else IMAGE
        self._keys = [key for key in parts if key != main] if config.context is None else config.context
        for key in set(self._keys) - set(parts):
            raise InputError(f"agent.context: the observation has no {key!r}. {suggest(key, parts)}")
        if not config.hidden:
            raise InputError("agent.hidden: column_dqn needs at least one layer.")
        if config.subtract_background and main == IMAGE:
            raise InputError("agent.subtract_background: column_dqn reads the colours of an image as they are.")
        if config.value_quantiles > 1:
            raise InputError("agent.value_quantiles: column_dqn learns only each action's mean value.")
        context = spaces.Dict({key: parts[key] for key in self._keys if key != "action_mask"})
        first, *rest = config.hidden
        self.encoder = policy.new_encoder(context) if len(context) else None
        size = 0 if self.encoder is None else self.encoder.size
        if main == COLUMNS:
            self.row: nn.Module = nn.Linear(parts[COLUMNS].shape[1], first)
        else:
            self.row = Skyline(parts[IMAGE].shape[1], policy.codec.logit_count, size, first)
        self.context = nn.Linear(size, first) if size else None
        self.score = MLP(first, rest, 1, config.activation, layer_norm=config.layer_norm)
        value_sizes = 2 * first + size, config.hidden, 1, config.activation
        self.value = MLP(*value_sizes, layer_norm=config.layer_norm) if config.dueling else None
        self._activation = config.activation

    def forward(self, obs: Nested) -> Tensor:
        """Return each column's score [B, A], followed by the state's value if dueling."""
        parts = {key: obs[key] for key in self._keys if key != "action_mask"}
        context = [] if self.encoder is None else [self.encoder(parts)]
        if isinstance(self.row, Skyline):
            rows = self.row(obs[IMAGE], context[0] if context else None)
        else:
            rows = self.row(obs[COLUMNS].float())
        if self.context is not None:
            rows = rows + self.context(context[0])[:, None]
        rows = ACTIVATIONS[self._activation](rows)
        scores = self.score(rows)[..., 0]
        if self.value is None:
            return scores
        return torch.cat([scores, self.value(torch.cat([rows.mean(1), rows.amax(1), *context], 1))], 1)

    @torch.no_grad()
    def predict(self, obs: Nested) -> Array:
        return self(to_tensors(obs, next(self.parameters()).device)).cpu().numpy()


class ColumnPolicy(QPolicy):
    config: ColumnConfig

    def new_network(self, outputs: int) -> Any:
        return ColumnNetwork(self, self.config)


@register_agent("column_dqn")
class ColumnDQN(DQN):
    """DQN for games in which each action has its own row of the observation, as Suika's columns do.

    One network scores every row.
    """

    config_class = ColumnConfig
    policy_class = ColumnPolicy

    @classmethod
    def unsupported(cls, observation_space: Space[Any], action_space: Space[Any]) -> str | None:
        if not isinstance(action_space, spaces.Discrete):
            return super().unsupported(observation_space, action_space)
        parts = observation_space.spaces if isinstance(observation_space, spaces.Dict) else {}
        columns, image = parts.get(COLUMNS), parts.get(IMAGE)
        if columns is None and isinstance(image, spaces.Box) and image.dtype == np.uint8:
            if image.shape[2:] == (3,) and image.shape[1] >= 2 * action_space.n:
                return None
        elif isinstance(columns, spaces.Box) and len(columns.shape) == 2 and columns.shape[0] == action_space.n:
            return None
        rows = f"obs[{COLUMNS!r}] with one row for each of the {action_space.n} actions"
        return f"needs {rows}, or a colour obs[{IMAGE!r}] with two columns of pixels for each"
