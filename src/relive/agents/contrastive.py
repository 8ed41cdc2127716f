"""Goal-conditioned contrastive RL (Eysenbach et al. 2022). It needs no reward.

The critic learns to tell a state's own future from other futures, and the actor makes the goal look likely.
"""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from gymnasium import Space, spaces
from pydantic import Field
from torch import Tensor, nn

from relive.agents.common.base import training
from relive.agents.common.config import Width
from relive.agents.common.off_policy import Metrics
from relive.agents.common.policy import BasePolicy
from relive.agents.common.registry import register_agent, register_policy_cfg
from relive.agents.sac import SoftActor, SoftActorConfig
from relive.core import nested
from relive.core.nested import Nested
from relive.core.settings import Fraction, PositiveCount
from relive.nets.encoders import Encoder
from relive.nets.mlp import MLP
from relive.replay import EpisodicReplayBuffer, PairBatch
from relive.replay.buffers.hindsight import ACHIEVED, DESIRED


@register_policy_cfg("contrastive")
class ContrastiveConfig(SoftActorConfig):
    """The settings of `Contrastive`."""

    network_keys = (*SoftActorConfig.network_keys, "representation_size")

    batch_size: Annotated[PositiveCount, Field(ge=2, le=2**15)] = 256
    """Pairs of a state and its future in each batch. Each future is a negative example for the other states."""
    representation_size: Width = 16
    """The length of the state-action and goal embeddings that the critic compares."""
    random_goal_fraction: Fraction = 0.5
    """The fraction of the actor's training goals that come from other pairs of the batch."""


def log_probability_of_own_goal(state_action: Tensor, goal: Tensor) -> Tensor:
    """Return how surely each vector [B, size] picks its own goal among all B: minus InfoNCE, row by row.

    The logits are minus the squared distances, less a term that is the same along a row and so cancels.
    The actor needs this normalised form too, or it would favour actions that lie close to every goal.
    """
    return (2 * state_action @ goal.T - goal.square().sum(1)).log_softmax(1).diagonal()


class ContrastiveCritic(nn.Module):
    """A state and action lie close to a goal that is likely to follow them."""

    def __init__(self, policy: BasePolicy, config: ContrastiveConfig) -> None:
        super().__init__()
        space: Any = policy.observation_space
        self.encoder, self.goal_encoder = policy.new_encoder(), Encoder(space[DESIRED], channels=config.channels)
        shape = (config.hidden, config.representation_size, config.activation)
        self.state_action = MLP(self.encoder.size + policy.codec.control_count, *shape)
        self.goal = MLP(self.goal_encoder.size, *shape)

    def forward(self, obs: Nested, controls: Tensor) -> tuple[Tensor, Tensor]:
        """Return vectors [B, size] for the state and action, which do not see the goal, and for the goal."""
        features = self.encoder({**obs, DESIRED: nested.map_leaves(torch.zeros_like, obs[DESIRED])})
        return self.state_action(torch.cat([features, controls], 1)), self.goal(self.goal_encoder(obs[DESIRED]))


@register_agent("contrastive")
class Contrastive(SoftActor):
    """Goal-conditioned contrastive RL, for goal dicts and a float `Box` action space."""

    config_class = ContrastiveConfig
    reads = EpisodicReplayBuffer
    default_replay: ClassVar[Mapping[str, Any]] = {"buffer_name": "EpisodicReplayBuffer", "capacity": 1_000_000}
    default_train: ClassVar[Mapping[str, Any]] = {"update_frequency": 16}

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any = None, **options: Any):
        super().__init__(observation_space, action_space, config, **options)
        with self.seeded():
            self.critic = ContrastiveCritic(self.policy, self.config).to(self.device).eval()
        self.critic_optimizer = self.new_optimizer(self.critic)

    @classmethod
    def unsupported(cls, observation_space: Space[Any], action_space: Space[Any]) -> str | None:
        if not (isinstance(observation_space, spaces.Dict) and {ACHIEVED, DESIRED} <= set(observation_space)):
            return f"needs observations with {ACHIEVED!r} and {DESIRED!r}, but these are {observation_space}"
        return super().unsupported(observation_space, action_space)

    def sample(self, buffer: Any) -> Any:
        return buffer.sample(self.config.batch_size, self.config.gamma)

    def learn(self, batch: PairBatch) -> tuple[Any, Metrics]:
        rate, stored = (self.now(self.config.learning_rate), self.tensor(self.policy.codec.controls(batch.action)))
        with training(self.critic):
            loss = self.held_out_loss(batch)
        self.critic_optimizer.minimize(loss, rate)

        rows = np.arange(len(stored))
        is_random = self.rng.random(len(rows)) < self.config.random_goal_fraction
        obs = self._with_goals(batch, np.where(is_random, np.roll(rows, 1), rows))

        def value_of(controls: Tensor) -> Tensor:
            return log_probability_of_own_goal(*self.critic(obs, controls))

        metrics = self.improve_actor(obs, stored, value_of, self.tensor(self.noise(*stored.shape)), rate)
        return None, metrics | {"loss": loss.detach(), "learning_rate": rate}

    def held_out_loss(self, batch: PairBatch) -> Tensor:
        stored = self.tensor(self.policy.codec.controls(batch.action))
        return -log_probability_of_own_goal(*self.critic(self._with_goals(batch, slice(None)), stored)).mean()

    def _with_goals(self, batch: PairBatch, rows: Any) -> Nested:
        return self.policy.tensors({**batch.obs, DESIRED: nested.take(batch.next_obs[ACHIEVED], rows)})
