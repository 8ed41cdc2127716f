"""Recurrent SAC for partly observed tasks. A GRU keeps a Gaussian belief, which actor and critics read.

The belief learns only by prediction, so the actor and the critics are those of plain SAC.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from gymnasium import Space, spaces
from pydantic import Field
from torch import Tensor, nn

from relive.agents.common.base import training
from relive.agents.common.config import AgentConfig, BatchSize, Width, Widths
from relive.agents.common.off_policy import Metrics
from relive.agents.common.policy import LAST_CONTROLS, LAST_REWARD, BasePolicy, Exploration
from relive.agents.common.registry import register_agent, register_policy_cfg
from relive.agents.common.streams import Columns
from relive.agents.sac import SAC, SACConfig, SquashedPolicy
from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.core.schedules import Scheduled
from relive.core.settings import NonNegative, Positive
from relive.nets import recurrent
from relive.nets.distributions import kl_from_standard_normal
from relive.nets.fused.modules import Sequential
from relive.nets.mlp import MLP, require_room_for
from relive.nets.ops import Ops
from relive.replay import SequenceBatch, SequenceReplayBuffer, TransitionBatch

STORED_MEMORY, _ENV_REWARD = "belief_memory", "env_reward"


@register_policy_cfg("sac_belief_seq")
class BeliefConfig(SACConfig):
    """The settings of `BeliefSAC`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        **AgentConfig.search_space,
        "agent.state_size": [32, 64, 128],
        "agent.kl_weight": {"factor": 10},
        "agent.tau": [0.005, 0.01, 0.02, 0.05],
        "train.update_frequency": [2, 4, 8, 16],
    }

    network_keys = (*SACConfig.network_keys, "state_size", "belief_size", "label_size")

    hidden: Widths = Field(default=[128, 128])
    """The widths of the layers of actor, critics and predictor."""
    batch_size: BatchSize = 32
    """Sequences in the batch of each gradient step."""
    state_size: Width = 64
    """The size of the GRU's hidden state."""
    belief_size: Width = 8
    """The dimensions of the Gaussian belief."""
    kl_weight: Scheduled = 0.01
    """The weight of the belief's KL divergence from a standard normal."""
    label: str | None = None
    """A key of `info` for the belief to predict. Without one it predicts the next observation and reward."""
    label_size: Width = 1
    """How many numbers the `info` entry named by `agent.label` has."""
    change_scale: Positive = 10.0
    """Multiplies the change in the observation before it is predicted, as one step changes little."""
    reward_weight: NonNegative = 1.0
    """The weight of the predicted reward beside the predicted observation."""


class Belief(nn.Module):
    def __init__(self, policy: BasePolicy, config: BeliefConfig) -> None:
        super().__init__()
        self.encoder, controls = policy.new_encoder(), policy.codec.control_count
        features = self.encoder.size
        require_room_for(7 * config.state_size**2, "agent.state_size")
        self.embedding = Sequential(nn.Linear(features + controls + 1, config.state_size), nn.ReLU())
        self.gru = nn.GRU(config.state_size, config.state_size, batch_first=True)
        self.head = nn.Linear(config.state_size, 2 * config.belief_size)
        known, predicted = (0, config.label_size) if config.label else (features + controls, features + 1)
        self.predictor = MLP(config.belief_size + known, config.hidden, predicted, config.activation)

    def gaussian(self, states: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = self.head(states).chunk(2, -1)
        return mean, log_std.clamp(-8, 2)

    def summary(self, features: Tensor, states: Tensor) -> Tensor:
        """Return what actor and critics read: the features, and the belief's mean and standard deviation."""
        mean, log_std = self.gaussian(states)
        return torch.cat([features, mean, log_std.exp()], -1)


class BeliefPolicy(BasePolicy):
    """A squashed Gaussian over the belief. Its state is the GRU's, the last action and the last reward."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: BeliefConfig) -> None:
        super().__init__(observation_space, action_space, config)
        self.belief = Belief(self, config)
        summaries = spaces.Box(-np.inf, np.inf, (self.belief.encoder.size + 2 * config.belief_size,), np.float32)
        of_observations: dict[str, Any] = {"encoder": None, "planes": [], "centre": None, "subtract_background": False}
        plain = config.model_copy(update=of_observations | {"normalize_observations": False})
        self.actor = SquashedPolicy(summaries, action_space, plain)
        self.state_size = config.state_size

    def initial_state(self, count: int) -> Columns:
        shapes = {"hidden": (self.state_size,), LAST_CONTROLS: (self.codec.control_count,), LAST_REWARD: ()}
        return {name: np.zeros((count, *shape), np.float32) for name, shape in shapes.items()}

    def outputs(self, obs: Nested, state: dict[str, Tensor], legal: Tensor | None) -> tuple[Tensor, dict[str, Tensor]]:
        belief = self.belief
        features = belief.encoder(obs)
        last = squash_reward(torch.cat([state[LAST_CONTROLS], state[LAST_REWARD][:, None]], 1))
        hidden = recurrent.step(belief.gru, belief.embedding(torch.cat([features, last], 1)), state["hidden"])
        return self.actor.network(belief.summary(features, hidden)), state | {"hidden": hidden}

    def decide(self, output: Any, exploration: Exploration, ops: Ops) -> tuple[Any, Any]:
        return self.actor.decide(output, exploration, ops)

    def blank_record(self, state: Columns, count: int) -> Columns:
        return {STORED_MEMORY: np.column_stack(list(state.values()))}

    def complete_record(self, record: Columns, action: Nested, reward: Array) -> Columns:
        return record | {_ENV_REWARD: np.asarray(reward, np.float32)}


def squash_reward(last: Tensor) -> Tensor:
    """Take the signed logarithm of the last column, a raw reward of any size."""
    reward = last[..., -1:]
    return torch.cat([last[..., :-1], reward.sign() * reward.abs().log1p()], -1)


class Unrolled(NamedTuple):
    """The L steps of B windows after their burn-in."""

    features: Tensor
    """[B, L + 1, features]."""
    states: Tensor
    """[B, L + 1, state]."""
    outcomes: Tensor
    """Each step's action and squashed reward, [B, L, controls + 1]."""


@register_agent("sac_belief_seq")
class BeliefSAC(SAC):
    """SAC with a memory, for continuous actions where one observation does not show enough.

    The memory is a recurrent Gaussian belief.
    """

    config_class = BeliefConfig
    policy_class = BeliefPolicy
    reads = SequenceReplayBuffer
    default_replay: ClassVar[Mapping[str, Any]] = {
        "buffer_name": "RNNPriReplayBuffer2",
        "capacity": 100_000,
        "recent_capacity": 100,
        "length": 16,
        "burn_in": 8,
    }
    default_train: ClassVar[Mapping[str, Any]] = {"update_frequency": 4}

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any = None, **options: Any):
        super().__init__(observation_space, action_space, config, **options)
        self.belief_optimizer = self.new_optimizer(self.policy.belief)

    @property
    def actor(self) -> SquashedPolicy:
        return self.policy.actor

    def learn(self, batch: SequenceBatch) -> tuple[Any, Metrics]:  # type: ignore[override]
        with training(self.policy.belief):
            unrolled = self.unroll(batch)
            loss, kl = self.belief_loss(batch, unrolled)
        transitions = self.transitions(batch, unrolled)
        self.belief_optimizer.minimize(loss, self.now(self.config.learning_rate))
        step_errors, metrics = super().learn(transitions)
        mask = self._after_burn_in(batch.mask)
        errors = np.zeros(mask.shape)
        errors[mask] = torch.as_tensor(step_errors).cpu().numpy()
        return errors, metrics | {"belief_loss": loss.detach(), "belief_kl": kl.detach()}

    def held_out_loss(self, batch: SequenceBatch) -> Tensor:  # type: ignore[override]
        unrolled = self.unroll(batch)
        return self.belief_loss(batch, unrolled)[0] + super().held_out_loss(self.transitions(batch, unrolled))

    def unroll(self, batch: SequenceBatch) -> Unrolled:
        policy, burn_in = self.policy, getattr(self.buffer, "burn_in", 0)
        rows, steps = batch.mask.shape
        features = policy.belief.encoder(policy.tensors(_merge_time(batch.obs))).view(rows, steps + 1, -1)
        controls = policy.codec.controls(_merge_time(batch.action)).reshape(rows, steps, -1)
        # Data from elsewhere has no stored memory, and relies on the burn-in alone.
        reward = batch.extras.get(_ENV_REWARD, batch.reward / getattr(self.buffer, "reward_scale", 1))
        memory = batch.initial_extras.get(
            STORED_MEMORY, policy.blank_record(policy.initial_state(rows), rows)[STORED_MEMORY]
        )
        last = np.zeros((rows, steps + 1, controls.shape[2] + 1), np.float32)
        last[:, 1:, :-1], last[:, 1:, -1] = controls, reward
        first = batch.mask.argmax(1)
        last[np.arange(rows), first] = memory[:, policy.state_size :]
        outcomes = squash_reward(self.tensor(last))
        state, first = self.tensor((memory[:, : policy.state_size], first))
        inputs = policy.belief.embedding(torch.cat([features, outcomes], -1))
        states = recurrent.unroll(policy.belief.gru, inputs, state, burn_in, first)
        return Unrolled(features[:, burn_in:], states, outcomes[:, burn_in + 1 :])

    def belief_loss(self, batch: SequenceBatch, unrolled: Unrolled) -> tuple[Tensor, Tensor]:
        """Return the loss of prediction plus the KL penalty, and the mean KL."""
        belief, config = self.policy.belief, self.config
        features, states, outcomes = unrolled
        mean, log_std = belief.gaussian(states[:, :-1])
        drawn = mean + log_std.exp() * self.tensor(self.noise(*mean.shape))
        if config.label:
            error = (belief.predictor(drawn) - self._label(batch)).square().sum(-1)
        else:
            predicted = belief.predictor(torch.cat([drawn, features[:, :-1], outcomes[..., :-1]], -1))
            change = config.change_scale * features.detach().diff(dim=1)
            error = (predicted[..., :-1] - change).square().sum(-1)
            error = error + config.reward_weight * (predicted[..., -1] - outcomes[..., -1]).square()
        mask = self._after_burn_in(batch.mask)
        weight, kl = (self.tensor(mask * batch.weight[:, None] / mask.sum()), kl_from_standard_normal(mean, log_std))
        return (weight * (error + self.now(config.kl_weight) * kl)).sum(), (weight * kl).sum()

    @torch.no_grad()
    def transitions(self, batch: SequenceBatch, unrolled: Unrolled) -> TransitionBatch:
        """Return the unmasked steps as transitions between beliefs."""
        summary = self.policy.belief.summary(unrolled.features, unrolled.states).cpu().numpy()
        mask = self._after_burn_in(batch.mask)
        action, reward, discount = nested.take(self._after_burn_in((batch.action, batch.reward, batch.discount)), mask)
        obs, next_obs, weight = summary[:, :-1][mask], summary[:, 1:][mask], batch.weight[mask.nonzero()[0]]
        return TransitionBatch(obs, action, reward, next_obs, discount, discount == 0, weight, None, {})

    def _label(self, batch: SequenceBatch) -> Tensor:
        name, size = self.config.label, self.config.label_size
        if name not in batch.extras:
            raise InputError(f"agent.label: the stored steps have no {name!r}. List it under env.info_keys.")
        label = self._after_burn_in(batch.extras[name]).astype(np.float32)
        if label[0, 0].size != size:
            raise InputError(f"agent.label_size is {size}, but {name!r} has {label[0, 0].size} numbers.")
        return self.tensor(label.reshape(*label.shape[:2], size))

    def _after_burn_in(self, tree: Nested) -> Nested:
        return nested.take(tree, np.s_[:, getattr(self.buffer, "burn_in", 0) :])


def _merge_time(tree: Nested) -> Nested:
    """Turn leaves [B, T, ...] into [B * T, ...]."""
    return nested.map_leaves(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), tree)
