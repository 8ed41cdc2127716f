"""DQN with a GRU, for partly observed tasks. It replays windows of steps as R2D2 does (Kapturowski et al. 2019).

Each step is stored with the GRU's state before it. A window starts from that state, which older weights made, and
refreshes it over a burn-in. Shapes: B windows of T = burn-in + L steps, and A actions.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field
from torch import Tensor, nn

from relive.agents.common.base import training
from relive.agents.common.config import AgentConfig, BatchSize, Width, Widths
from relive.agents.common.formulas import huber, td_error
from relive.agents.common.off_policy import Metrics, OffPolicyConfig
from relive.agents.common.policy import BasePolicy
from relive.agents.common.registry import register_agent, register_policy_cfg
from relive.agents.common.streams import Columns
from relive.agents.dqn import DQN, QLearner, dueling_values
from relive.agents.sac_belief_seq import STORED_MEMORY
from relive.core import nested
from relive.core.nested import Nested
from relive.core.schedules import Schedule, Scheduled, ScheduledChance
from relive.core.settings import Fraction, PositiveCount
from relive.nets import recurrent
from relive.nets.distributions import masked
from relive.nets.fused.modules import Sequential
from relive.nets.mlp import MLP
from relive.nets.optimizer import Target
from relive.replay import SequenceBatch, SequenceReplayBuffer


@register_policy_cfg("recurrent_dqn")
class RecurrentDQNConfig(OffPolicyConfig):
    """The settings of `RecurrentDQN`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        **AgentConfig.search_space,
        "agent.hidden": [[32], [64], [128]],
        "agent.gru_size": [32, 64, 128],
        "agent.n_step": [1, 3, 5],
        "agent.target_update_interval": {"factor": 4},
        "agent.epsilon.steps": {"factor": 4},
        "train.update_frequency": [4, 8, 16, 32],
    }

    live_keys = ("epsilon", *OffPolicyConfig.live_keys)
    network_keys = (*OffPolicyConfig.network_keys, "gru_size", "dueling", "layer_norm")

    hidden: Widths = Field(default=[64])
    """The widths of the hidden layers, which follow the GRU."""
    gru_size: Width = 64
    """The size of the GRU's state."""
    batch_size: BatchSize = 16
    """Windows in the batch of each gradient step."""
    learning_rate: Scheduled = 2e-3
    """Adam's step size."""
    epsilon: ScheduledChance = Schedule(start=1.0, end=0.05, steps=10_000)
    """The probability of a random action while training."""
    n_step: PositiveCount = 3
    """How many rewards a target sums before it bootstraps. The last steps of a window sum fewer."""
    double: bool = True
    """Double Q-learning: the online network chooses the next action, and the target network values it."""
    dueling: bool = True
    """Dueling head: learn a state's value apart from the actions' advantages."""
    layer_norm: bool = True
    """Put LayerNorm in the hidden layers, which keeps values from diverging."""
    target_update_interval: PositiveCount = 500
    """Env steps between copies to the target network, while `tau` is 1."""
    tau: Fraction = 1.0
    """Below 1, the fraction by which the target network moves towards the online one after every gradient step (Polyak
    averaging)."""


def n_step_targets(reward: Tensor, discount: Tensor, next_value: Tensor, mask: Tensor, n_step: int) -> Tensor:
    """Return the n-step return [B, L] of each step. All arrays are [B, L], and `mask` is False on padding.

    A return bootstraps early from `next_value` where the window or the episode ends. A termination has discount 0.
    """
    target = reward + discount * next_value
    for _ in range(min(n_step, reward.shape[1]) - 1):
        # Each round lengthens the returns by one step, wherever another real step follows.
        following = torch.where(mask[:, 1:], target[:, 1:], next_value[:, :-1])
        target = reward + discount * torch.cat([following, next_value[:, -1:]], 1)
    return target


class RecurrentQNetwork(nn.Module):
    """An encoder, a GRU and an MLP. Its caller runs the GRU, for one step or over a window."""

    def __init__(self, policy: BasePolicy, config: RecurrentDQNConfig) -> None:
        super().__init__()
        size = config.gru_size
        outputs = policy.codec.logit_count + config.dueling
        self.dueling = config.dueling
        self.encoder = policy.new_encoder()
        self.gru = recurrent.new_gru(size, size, "agent.gru_size")
        self.embedding = Sequential(nn.Linear(self.encoder.size, size), nn.ReLU())
        self.head = MLP(2 * size, config.hidden, outputs, config.activation, layer_norm=config.layer_norm)

    def embed(self, obs: Nested) -> Tensor:
        """Return the GRU's inputs [N, size] for observations [N, ...]."""
        return self.embedding(self.encoder(obs))

    def values(self, inputs: Tensor, states: Tensor) -> Tensor:
        """Return Q [N, A] from the GRU's inputs and the states that they led to, both [N, size]."""
        # The head sees the inputs too, so the GRU need only learn what they lack.
        output = self.head(torch.cat([inputs, states], 1))
        return dueling_values(output) if self.dueling else output


class RecurrentQPolicy(BasePolicy):
    """Epsilon-greedy on a recurrent network's action values. Its state is the GRU's."""

    config: RecurrentDQNConfig

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: RecurrentDQNConfig) -> None:
        super().__init__(observation_space, action_space, config)
        self.network = RecurrentQNetwork(self, config)

    def initial_state(self, count: int) -> Columns:
        return {"hidden": np.zeros((count, self.config.gru_size), np.float32)}

    def outputs(self, obs: Nested, state: dict[str, Tensor], legal: Tensor | None) -> tuple[Tensor, dict[str, Tensor]]:
        inputs = self.network.embed(obs)
        hidden = recurrent.step(self.network.gru, inputs, state["hidden"])
        return self.network.values(inputs, hidden), {"hidden": hidden}

    def blank_record(self, state: Columns, count: int) -> Columns:
        return {STORED_MEMORY: state["hidden"].copy()}


@register_agent("recurrent_dqn")
class RecurrentDQN(QLearner):
    """DQN with a memory, for discrete actions where one observation does not show enough."""

    config_class = RecurrentDQNConfig
    policy_class = RecurrentQPolicy
    reads = SequenceReplayBuffer
    default_replay: ClassVar[Mapping[str, Any]] = {
        "buffer_name": "SequenceReplayBuffer",
        "capacity": 100_000,
        "length": 16,
        "burn_in": 4,
        "alpha": 0.6,
    }
    default_train: ClassVar[Mapping[str, Any]] = {"update_frequency": 16}

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any = None, **options: Any):
        super().__init__(observation_space, action_space, config, **options)
        self.optimizer = self.new_optimizer(self.policy.network)
        self.target = Target(self.policy.network, self.optimizer)

    @classmethod
    def unsupported(cls, observation_space: Space[Any], action_space: Space[Any]) -> str | None:
        return DQN.unsupported(observation_space, action_space)

    @property
    def burn_in(self) -> int:
        """The steps at the start of a window that only refresh the GRU's state."""
        return getattr(self.buffer, "burn_in", 0)

    def learn(self, batch: SequenceBatch) -> tuple[Any, Metrics]:
        rate = self.now(self.config.learning_rate)
        with training(self.policy):
            loss, errors, mean_q = self.loss(batch)
        self.optimizer.minimize(loss, rate)
        self.end_step()
        epsilon = self.now(self.config.epsilon)
        return errors, {"loss": loss.detach(), "mean_q": mean_q, "epsilon": epsilon, "learning_rate": rate}

    def held_out_loss(self, batch: SequenceBatch) -> Tensor:
        return self.loss(batch)[0]

    def loss(self, batch: SequenceBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the loss, the TD errors [B, L], which are 0 on padding, and the mean value of the actions taken."""
        mask = batch.mask[:, self.burn_in :]
        # The zeros of padding need not be in the action space.
        action = np.zeros((*mask.shape, 1), np.int64)
        action[mask] = self.policy.codec.choices(batch.action[:, self.burn_in :][mask])
        action, is_real, weight = self.tensor((action, mask, batch.weight))

        all_q = self.unroll(self.policy.network, batch)
        q = all_q[:, :-1].gather(2, action)[..., 0]
        error = td_error(q, self.td_target(batch, all_q[:, 1:])) * is_real
        loss = (weight[:, None] * huber(error)).sum() / is_real.sum()
        return loss, error.detach(), (q.detach() * is_real).sum() / is_real.sum()

    @torch.no_grad()
    def td_target(self, batch: SequenceBatch, online_next_q: Tensor) -> Tensor:
        """Return the value [B, L] that each step's Q should have, given the online Q [B, L, A] after each step."""
        next_q = self.unroll(self.target.module, batch)[:, 1:]
        chooser = online_next_q if self.config.double else next_q
        next_obs = nested.map_leaves(lambda leaf: leaf[:, self.burn_in + 1 :].reshape(-1, *leaf.shape[2:]), batch.obs)
        best = masked(chooser.flatten(0, 1), self.legal(next_obs)).view_as(next_q).argmax(2, keepdim=True)
        next_value = next_q.gather(2, best)[..., 0]
        steps = nested.take((batch.reward, batch.discount, batch.mask), np.s_[:, self.burn_in :])
        reward, discount, mask = self.tensor(steps)
        return n_step_targets(reward, discount, next_value, mask, self.config.n_step)

    def unroll(self, network: Any, batch: SequenceBatch) -> Tensor:
        """Return the online or the target network's Q [B, L + 1, A] for the observations after the burn-in."""
        rows, steps = batch.mask.shape
        # An observation is real if a real step starts or ends at it. The encoder never sees the others.
        is_real = np.zeros((rows, steps + 1), bool)
        is_real[:, :-1] = batch.mask
        is_real[:, 1:] |= batch.mask
        embedded = network.embed(self.policy.tensors(nested.take(batch.obs, is_real)))
        inputs = embedded.new_zeros(rows * (steps + 1), embedded.shape[1])
        inputs = inputs.index_copy(0, self.tensor(np.flatnonzero(is_real)), embedded).view(rows, steps + 1, -1)

        # Data from elsewhere has no stored state, and relies on the burn-in alone.
        stored = batch.initial_extras.get(STORED_MEMORY, self.policy.initial_state(rows)["hidden"])
        state, first = self.tensor((stored, batch.mask.argmax(1)))
        states = recurrent.unroll(network.gru, inputs, state, self.burn_in, first)
        values = network.values(inputs[:, self.burn_in :].flatten(0, 1), states.flatten(0, 1))
        return values.unflatten(0, (rows, -1))
