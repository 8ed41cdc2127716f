"""Laplacian representations by the augmented Lagrangian objective (Gomez, Bowling and Machado 2024).

The agent acts at random, and learns the smoothest eigenvectors of that walk's Laplacian, in order.
"""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field
from torch import Tensor, nn

from relive.agents.common.base import training
from relive.agents.common.config import AgentConfig, BatchSize
from relive.agents.common.off_policy import Metrics, OffPolicyAgent, OffPolicyConfig
from relive.agents.common.policy import BasePolicy, Exploration
from relive.agents.common.registry import register_agent, register_policy_cfg
from relive.agents.common.streams import Columns
from relive.core import nested
from relive.core.nested import Array, Nested
from relive.core.schedules import Scheduled
from relive.core.settings import NonNegative, Number, Positive, PositiveCount
from relive.replay import EpisodicReplayBuffer, PairBatch


@register_policy_cfg("allo")
class ALLOConfig(OffPolicyConfig):
    """The settings of `ALLO`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        "agent.learning_rate": AgentConfig.search_space["agent.learning_rate"],
        "agent.barrier": {"factor": 4},
        "agent.barrier_rate": {"factor": 10},
        "agent.dual_rate": {"factor": 10},
    }

    network_keys = (*OffPolicyConfig.network_keys, "eigenvectors")

    gamma: Annotated[Number, Field(ge=0, lt=1)] = 0.9
    """Pairs are k steps apart with a probability proportional to gamma**k, which separates the small eigenvalues."""
    learning_rate: Scheduled = 1e-3
    """Adam's step size."""
    batch_size: Annotated[BatchSize, Field(ge=2)] = 512
    """Pairs of observations in the batch of each gradient step."""
    eigenvectors: Annotated[PositiveCount, Field(le=4_096)] = 10
    """How many eigenvectors to learn, counting the constant one."""
    barrier: Positive = 2.0
    """The initial weight of the squared orthonormality errors in the loss."""
    barrier_rate: NonNegative = 0.01
    """How fast the `barrier` weight grows while orthonormality errors remain."""
    dual_rate: Scheduled = 0.01
    """The step size of the dual variables, whose diagonal gives the eigenvalues."""


def graph_energy(start: Tensor, future: Tensor) -> Tensor:
    """Estimate <u, Lu> [d] of each learned function from its values [B, d] at the two ends of pairs."""
    return 0.5 * (start - future).square().mean(0)


def orthonormality_error(values: Tensor) -> Tensor:
    """Return <u_j, u_k> - δ_jk for k <= j, [d, d]. Only u_j gets a gradient, which is what orders them."""
    products = values.T @ values.detach() / len(values)
    return (products - torch.eye(len(products), device=values.device)).tril()


def one_step_eigenvalues(eigenvalues: Array, gamma: float) -> Array:
    """Convert eigenvalues of the Laplacian of geometrically spaced pairs to those of I - P."""
    persistence = 1 - eigenvalues
    return 1 - persistence / (1 - gamma + gamma * persistence)


class Representation(BasePolicy):
    duals: Tensor

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: ALLOConfig) -> None:
        super().__init__(observation_space, action_space, config)
        self.network = self.new_network(config.eigenvectors)
        self.register_buffer("duals", torch.zeros(config.eigenvectors, config.eigenvectors))

    def step(
        self, obs: Nested, state: Columns, rng: np.random.Generator, exploration: Exploration
    ) -> tuple[Nested, Columns, Columns]:
        return self.codec.random(rng, obs), state, {}

    def represent(self, obs: Nested) -> Array:
        """Return the eigenvectors' values [N, d] at observations [N, ...]."""
        return self.network.predict(self.normalized(obs))

    def eigenvalues(self) -> Array:
        """Return the estimates [d] for the one-step Laplacian, I - P."""
        return one_step_eigenvalues(np.clip(-self.duals.diagonal().cpu().numpy() / 2, 0, 1), self.config.gamma)


class Barrier(nn.Module):
    weight: Tensor

    def __init__(self, weight: float) -> None:
        super().__init__()
        self.register_buffer("weight", torch.tensor(weight))


@register_agent("allo")
class ALLO(OffPolicyAgent):
    """Learns a representation of the states (Laplacian eigenvectors) from random play. It learns no policy."""

    config_class = ALLOConfig
    policy_class = Representation
    reads = EpisodicReplayBuffer
    maximizes_return = False
    default_replay: ClassVar[Mapping[str, Any]] = {"buffer_name": "EpisodicReplayBuffer", "capacity": 1_000_000}
    default_train: ClassVar[Mapping[str, Any]] = {"update_frequency": 16}

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any = None, **options: Any):
        super().__init__(observation_space, action_space, config, **options)
        self.optimizer = self.new_optimizer(self.policy)
        self.barrier = Barrier(self.config.barrier).to(self.device)

    def sample(self, buffer: Any) -> Any:
        return buffer.sample(self.config.batch_size, self.config.gamma)

    def learn(self, batch: PairBatch) -> tuple[Any, Metrics]:
        config, policy = self.config, self.policy
        with training(policy):
            energy, first, second = self._terms(batch)
            # Two independent estimates, since the square of one would be biased.
            error, squared = (first + second) / 2, first * second
            loss = energy + (policy.duals * error).sum() + self.barrier.weight * squared.sum()
            self.optimizer.minimize(loss, self.now(config.learning_rate))
        with torch.no_grad():
            policy.duals += self.now(config.dual_rate) * error
            self.barrier.weight += config.barrier_rate * squared.mean().clamp(min=0)
        return None, {"loss": loss.detach(), "graph_energy": energy.detach(), "barrier": self.barrier.weight}

    def held_out_loss(self, batch: PairBatch) -> Tensor:
        energy, first, second = self._terms(batch)
        return energy + self.config.barrier * (first * second).sum()

    def _terms(self, batch: PairBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the graph energy, and the orthonormality errors of each half of the batch."""
        both = nested.concatenate([batch.obs, batch.next_obs])
        start, future = self.policy.network(self.policy.tensors(both)).chunk(2)
        halves = (torch.cat(ends) for ends in zip(start.chunk(2), future.chunk(2), strict=True))
        first, second = map(orthonormality_error, halves)
        return graph_energy(start, future).sum(), first, second
