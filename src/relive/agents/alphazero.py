"""Gumbel AlphaZero (Danihelka et al. 2022). This is the network and its loss; league/search plays the games."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from gymnasium import Space, spaces
from pydantic import Field
from torch import Tensor

from relive.agents.common.base import training
from relive.agents.common.config import AgentConfig, BatchSize, Widths
from relive.agents.common.off_policy import Metrics, OffPolicyAgent, OffPolicyConfig
from relive.agents.common.policy import BasePolicy, Exploration
from relive.agents.common.registry import register_agent, register_policy_cfg
from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.core.schedules import Scheduled
from relive.core.settings import Fraction, NonNegative, Positive, PositiveCount
from relive.nets.distributions import masked
from relive.nets.ops import Ops
from relive.nets.patterns import PatternsConfig, add_patterns
from relive.replay import TransitionBatch
from relive.spaces.masks import ACTION_MASK

POLICY_TARGET, VALUE_TARGET = "search_policy", "search_value"
"""The extras of a step: the search's probabilities [actions], and each player's return [players], the mover's first."""
MAX_SIMULATIONS = 100_000


@register_policy_cfg("alphazero")
class AlphaZeroConfig(OffPolicyConfig):
    """The settings of `AlphaZero`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        "agent.learning_rate": AgentConfig.search_space["agent.learning_rate"],
        "agent.hidden": AgentConfig.search_space["agent.hidden"],
        "agent.batch_size": [64, 128, 256, 512],
        "agent.simulations": [8, 16, 32, 64],
        "agent.value_lambda": [0.5, 0.8, 0.95, 1.0],
        "train.update_frequency": {"factor": 4},
    }

    live_keys = ()
    network_keys = (*OffPolicyConfig.network_keys, "patterns", "players")
    resumable_keys = (*OffPolicyConfig.resumable_keys, "simulations", "considered_moves", "random_moves", "max_moves")

    hidden: Widths = Field(default=[256, 128])
    learning_rate: Scheduled = 1e-3
    batch_size: BatchSize = 256
    patterns: PatternsConfig | None = None
    """Give the first hidden layer weights for each pattern of pieces along each line of a board's cells."""
    players: Annotated[PositiveCount, Field(le=64)] = 2
    """How many players the game has. The network estimates the return of each."""
    simulations: Annotated[PositiveCount, Field(ge=2, le=MAX_SIMULATIONS)] = 16
    """The number of simulations, each adding a position to the search tree, for each move of a training game."""
    considered_moves: Annotated[PositiveCount, Field(ge=2, le=1_024)] = 16
    """The most moves that a search compares at its root. They are sampled from the policy."""
    value_trust: Positive = 0.2
    """How strongly the search's values override the policy's logits; the paper's c_scale."""
    value_lambda: Fraction = 0.95
    """The value target is the position's own search result at 0, and the game's actual outcome at 1."""
    value_weight: NonNegative = 4.0
    """The weight of the values' squared error in the loss, beside the policy's cross-entropy."""
    random_moves: Fraction = 0.08
    """The probability of a random move in a training game, which reaches positions that good play avoids."""
    max_moves: PositiveCount = 1_000
    """The number of moves at which a training game is truncated."""


class SearchPolicy(BasePolicy):
    """The network alone. It puts out a logit for each move, then each player's value, starting with the mover's."""

    return_scale: Tensor

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: AlphaZeroConfig) -> None:
        super().__init__(observation_space, action_space, config)
        self.network = self.new_network(self.codec.logit_count + config.players)
        if config.patterns is not None:
            add_patterns(self.network, observation_space, config.patterns, config.channels)
        self.network.mlp.orthogonal(output_gain=0.1)
        # The values are returns times this, so that a win and a loss are about 2 apart in any game.
        self.register_buffer("return_scale", torch.ones(()))

    def decide(self, output: Any, exploration: Exploration, ops: Ops) -> tuple[Any, Any]:
        logits = output[:, : self.codec.logit_count]
        return logits if exploration.greedy else logits + ops.gumbel(logits), None


@register_agent("alphazero")
class AlphaZero(OffPolicyAgent):
    """Self-play with tree search, for turn-based games with no hidden information.

    It learns the moves and values that the search finds.
    """

    config_class = AlphaZeroConfig
    policy_class = SearchPolicy
    default_replay = {"buffer_name": "ReplayBuffer", "capacity": 300_000}  # noqa: RUF012
    default_train = {"update_frequency": 64}  # noqa: RUF012
    needs_a_game = True

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any = None, **options: Any):
        super().__init__(observation_space, action_space, config, **options)
        for key in ("diversity", "random_runs", "expert", "reward_clip"):
            if getattr(self.config, key):
                raise InputError(f"agent.{key}: alphazero learns from its own search, and has no use for this.")
        self.reward_scaler = None  # The policy's `return_scale` does that.
        self.optimizer = self.new_optimizer(self.policy.network)
        self.has_return_scale = False
        self.symmetries: list[tuple[Array, Array]] = []
        """For each mirror image of a position, the order of the observation's cells and that of the moves."""

    @classmethod
    def unsupported(cls, observation_space: Space[Any], action_space: Space[Any]) -> str | None:
        return None if isinstance(action_space, spaces.Discrete) else "needs a Discrete action space"

    def learn(self, batch: TransitionBatch) -> tuple[Any, Metrics]:
        obs, probabilities = self._mirrored(batch.obs, batch.extras[POLICY_TARGET])
        target_policy, target_value = self.tensor((probabilities, batch.extras[VALUE_TARGET]))
        with training(self.policy.network):
            output = self.policy.network(self.policy.tensors(obs))
        logits, value = output.split([target_policy.shape[1], target_value.shape[1]], 1)
        logits = masked(logits, self.policy.legal(obs))
        policy_loss = -(target_policy * logits.log_softmax(1)).sum(1)
        value_loss = (value - target_value).square().mean(1)
        losses = policy_loss + self.config.value_weight * value_loss
        loss = (self.tensor(batch.weight) * losses).mean()
        self.optimizer.minimize(loss, self.now(self.config.learning_rate))
        metrics = {"loss": loss, "policy_loss": policy_loss.mean(), "value_loss": value_loss.mean()}
        return losses.detach().cpu().numpy(), {name: metric.detach() for name, metric in metrics.items()}

    def _mirrored(self, obs: Nested, probabilities: Array) -> tuple[Nested, Array]:
        """Return a batch in which each mirror image has an equal share of the rows."""
        if not self.symmetries:
            return obs, probabilities
        probabilities = probabilities.copy()
        parts = {key: part.copy() for key, part in obs.items()} if isinstance(obs, dict) else {"": obs.copy()}
        count = len(self.symmetries)
        for first, number in enumerate(self.rng.permutation(count)):
            cells, moves = self.symmetries[number]
            probabilities[first::count] = probabilities[first::count, moves]
            for key, part in parts.items():
                rows = part.reshape(len(part), -1)[first::count]
                rows[:] = np.take(rows, moves if key == ACTION_MASK else cells, axis=1)
        return parts.get("", parts), probabilities
