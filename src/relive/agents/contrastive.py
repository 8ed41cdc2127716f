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

from relive.agents.common.acting import Actor
from relive.agents.common.base import training
from relive.agents.common.config import AgentConfig, Width
from relive.agents.common.off_policy import Metrics
from relive.agents.common.policy import BasePolicy, Exploration
from relive.agents.common.registry import register_agent, register_policy_cfg
from relive.agents.common.streams import Columns, StreamTable
from relive.agents.sac import SoftActor, SoftActorConfig
from relive.core import nested
from relive.core.nested import Array, Nested
from relive.core.settings import Formerly, Fraction, PositiveCount
from relive.nets.encoders import Encoder
from relive.nets.mlp import MLP
from relive.replay import EpisodicReplayBuffer, PairBatch
from relive.replay.buffers.hindsight import ACHIEVED, DESIRED

_KEPT_GOALS = 1_024


@register_policy_cfg("contrastive")
class ContrastiveConfig(SoftActorConfig):
    """The settings of `Contrastive`."""

    search_space: ClassVar[Mapping[str, Any]] = {
        **AgentConfig.search_space,
        "agent.batch_size": [64, 128, 256, 512],
        "agent.representation_size": [8, 16, 32, 64],
        "train.update_frequency": [4, 8, 16, 32],
    }

    resumable_keys = (*SoftActorConfig.resumable_keys, "goal_switch_steps")
    network_keys = (*SoftActorConfig.network_keys, "representation_size")

    batch_size: Annotated[PositiveCount, Field(ge=2, le=2**15)] = 256
    """Pairs of a state and its future in each batch. Each future is a negative example for the other states."""
    representation_size: Width = 16
    """The length of the state-action and goal embeddings that the critic compares."""
    random_goal_fraction: Fraction = 0.5
    """The fraction of the actor's training goals that come from other pairs of the batch."""
    goal_switch_steps: Annotated[PositiveCount | None, Formerly(None)] = None
    """While training, switch to an earlier goal after this many steps on average, so that episodes pass through many
    places. Training returns then say little, but evaluations keep the env's goal. With `null` it never switches."""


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


class GoalSwitchingActor(Actor):
    """Explores towards the env's goal at first, and then towards one earlier goal of the env after another.

    With one goal, a policy spends most of an episode at rest, on that goal or against a wall. The critic learns only
    from futures that happened, so it would hardly ever see how far places are connected.
    """

    def __init__(self, policy: BasePolicy, rng: np.random.Generator, mean_steps: int) -> None:
        super().__init__(policy, rng)
        self._switch_probability = 1 / mean_steps
        self._goals: Nested = None
        """A ring [_KEPT_GOALS, ...] of the env's goals. A resumed run fills it anew."""
        self._goals_added = 0
        self._pursued = StreamTable()
        """Each stream's row of that ring, or -1 for the env's own goal."""

    @property
    def is_idle(self) -> bool:
        return False

    def act(self, obs: Nested, env_ids: Array, exploration: Exploration) -> Nested:
        if not exploration.greedy:
            obs = {**obs, DESIRED: self._goals_to_pursue(obs[DESIRED], env_ids)}
        return super().act(obs, env_ids, exploration)

    def finish(self, action: Nested, reward: Array, ends: Array, env_ids: Array) -> Columns:
        if ends.any():
            self._pursued.drop(env_ids[ends])
        return super().finish(action, reward, ends, env_ids)

    def forget(self, env_ids: Array) -> None:
        self._pursued.drop(env_ids)
        super().forget(env_ids)

    def _goals_to_pursue(self, env_goals: Nested, env_ids: Array) -> Nested:
        """Let some streams switch, and return the goals [N, ...] of all."""
        rows = self._pursued.get(env_ids, {"row": np.full(len(env_ids), -1)})["row"]
        switches = np.flatnonzero(self.rng.random(len(env_ids)) < self._switch_probability)
        if self._goals is None:
            self._goals = nested.take(env_goals, np.zeros(_KEPT_GOALS, int))
        if len(switches):
            free_rows = (self._goals_added + np.arange(len(switches))) % _KEPT_GOALS
            nested.put(self._goals, free_rows, nested.take(env_goals, switches))
            self._goals_added += len(switches)
            rows[switches] = self.rng.integers(min(self._goals_added, _KEPT_GOALS), size=len(switches))
            self._pursued.put(env_ids, {"row": rows})
        goals = nested.copy(env_goals)
        nested.put(goals, rows >= 0, nested.take(self._goals, rows[rows >= 0]))
        return goals


@register_agent("contrastive")
class Contrastive(SoftActor):
    """Contrastive RL, for reaching goals with continuous actions and no reward. It needs goal dicts."""

    config_class = ContrastiveConfig
    reads = EpisodicReplayBuffer
    default_replay: ClassVar[Mapping[str, Any]] = {"buffer_name": "EpisodicReplayBuffer", "capacity": 1_000_000}
    default_train: ClassVar[Mapping[str, Any]] = {"update_frequency": 16}

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any = None, **options: Any):
        super().__init__(observation_space, action_space, config, **options)
        with self.seeded():
            self.critic = ContrastiveCritic(self.policy, self.config).to(self.device).eval()
        self.critic_optimizer = self.new_optimizer(self.critic)
        if self.config.goal_switch_steps:
            self.acting = GoalSwitchingActor(self.policy, self.rng, self.config.goal_switch_steps)

    @property
    def acts_by_policy(self) -> bool:
        return super().acts_by_policy and not self.config.goal_switch_steps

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
