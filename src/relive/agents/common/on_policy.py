"""What the agents that learn from their latest steps share."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space
from torch import Tensor

from relive.agents.common.acting import Actor, PolicyOfActor
from relive.agents.common.actor_critic import ACTED, ActorCritic
from relive.agents.common.base import TAG, BaseAgent
from relive.agents.common.config import Activation, AgentConfig
from relive.agents.common.old_on_policy import refuse_old_pick
from relive.agents.common.policy import BasePolicy, Exploration, streams_of
from relive.agents.common.rollout import ENV_STATES, Rollout, Trajectories
from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.core.schedules import Scheduled
from relive.core.settings import NonNegative, Number, Positive
from relive.core.steps import Steps
from relive.nets.mlp import ScaledMLP
from relive.replay.inputs.casting import with_shape
from relive.spaces.codec import ActionCodec
from relive.spaces.leaves import count_rows


class OnPolicyConfig(AgentConfig):
    """The settings that every `OnPolicyAgent` has."""

    search_space: ClassVar[Mapping[str, Any]] = {
        **AgentConfig.search_space,
        "agent.entropy_weight": {"low": 1e-4, "high": 0.05, "log": True},
        "train.update_frequency": [256, 512, 1024, 2048, 4096],
    }

    resumable_keys = (*AgentConfig.resumable_keys, "entropy_weight")

    activation: Activation = "tanh"
    """The activation function of the hidden layers."""
    max_grad_norm: Positive | None = 0.5
    """A gradient with a larger norm is scaled down to this one."""
    entropy_weight: Scheduled = 0.0
    """The weight of the entropy bonus, which keeps the policy exploring."""
    value_weight: NonNegative = 0.5
    """The weight of the critic's squared error in the loss."""
    normalize_advantages: bool = True
    """Standardise the advantages within each batch."""
    initial_log_std: Number = 0.0
    """Initial log standard deviation of continuous actions, which are scaled to [-1, 1]."""


class OnPolicyAgent(BaseAgent):
    """An agent that learns from its latest steps. A subclass defines `update`, which starts with `take_steps`.

    Log-probabilities are worked out there, in one pass, unless steps may arrive late.
    """

    config_class: ClassVar[type[AgentConfig]] = OnPolicyConfig
    policy_class: ClassVar[type[BasePolicy]] = ActorCritic
    default_train: ClassVar[Mapping[str, Any]] = {"update_frequency": 2048}
    policy: Any = PolicyOfActor()
    acting: Actor

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any = None, **options: Any):
        super().__init__(observation_space, action_space, config, **options)
        if self.config.replay:
            raise InputError(f"{type(self).__name__} learns from its latest steps, and takes no `replay` section.")
        refuse_old_pick(self)
        self.optimizer = self.new_optimizer(self.policy, eps=1e-5)
        self.rollout = Rollout()
        self._exploration = Exploration()
        self._has_observed = False

    @classmethod
    def unsupported(cls, observation_space: Space[Any], action_space: Space[Any]) -> str | None:
        try:
            ActionCodec(action_space)
        except InputError as error:
            return f"cannot act here. {error}".rstrip(".")
        return None

    def current_exploration(self) -> Exploration:
        return self._exploration

    def expect_late_steps(self) -> None:
        self._exploration = Exploration(is_late=True)

    def select_action(self, obs: Nested, deterministic: bool = False, *, env_ids: Any = None) -> Nested:
        exploration = self._exploration._replace(greedy=True) if deterministic else self._exploration
        return self.acting.act(obs, streams_of(obs, env_ids), exploration)

    @property
    def acts_by_policy(self) -> bool:
        is_plain = self._inherits(OnPolicyAgent, "select_action", "acting_record", "end_episode")
        return is_plain and not self.policy.chooses_itself

    def store_transition(
        self,
        obs: Nested,
        action: Nested,
        reward: Any,
        next_obs: Nested,
        terminated: Any,
        truncated: Any,
        *,
        env_ids: Any = None,
        extras: Nested = None,
    ) -> None:
        streams = np.array(streams_of(obs, env_ids))
        reward = with_shape(reward, streams.shape, "reward")
        ends = with_shape(np.logical_or(terminated, truncated), streams.shape, "terminated and truncated")
        block = nested.copy({"obs": obs, "action": action, "next_obs": next_obs})
        block |= {"reward": np.array(reward, np.float64), "terminated": np.array(terminated, bool), "ends": ends}
        extras = extras if isinstance(extras, Mapping) else {}
        record = extras if ACTED in extras else self.acting_record(block["action"], reward, ends, streams)
        block[ACTED] = np.array(record[ACTED]) if ACTED in record else self._record_of(block["action"])
        if self.error_watcher is not None:
            block[TAG] = np.array(extras[TAG])
        if ENV_STATES in extras:
            block[ENV_STATES] = nested.copy(extras[ENV_STATES])
        self.rollout.add(block | {"stream": streams})
        self.env_steps += len(streams)

    def store_block(self, steps: Steps, sizes: Sequence[int]) -> None:
        if ACTED in steps.extras and self._inherits(OnPolicyAgent, "store_transition", "store_steps"):
            self.store_steps(steps)
        else:
            super().store_block(steps, sizes)

    def skip_update(self) -> None:
        self.rollout = Rollout()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        for block in self.rollout.blocks:
            block.setdefault(ACTED, self._record_of(block["action"]))  # An earlier release stored none if all NaN.

    def end_episode(self, env_ids: Any) -> None:
        super().end_episode(env_ids)
        self.rollout.cut(env_ids)

    def take_steps(self, *, finished_only: bool) -> Trajectories | None:
        """Remove the rollout's steps, or only those of finished episodes, and return them. None if there are none."""
        policy, config = self.policy, self.config
        if (columns := self.rollout.take(finished_only=finished_only)) is None:
            return None
        # A policy that has not learned yet acts alike whatever it sees, so its statistics may change now.
        self._has_observed = policy.normalizer is not None and policy.normalizer.is_undecided
        if self._has_observed:
            self.add_to_normalizer(columns["obs"])
        bound, acted = config.reward_clip or np.inf, columns[ACTED]
        return Trajectories(
            obs=columns["obs"],
            next_obs=columns["next_obs"],
            reward=np.clip(config.reward_scale * columns["reward"], -bound, bound),
            terminated=columns["terminated"],
            ends=columns["ends"],
            choices=policy.codec.choices(columns["action"]),
            controls=np.ascontiguousarray(acted[:, policy.state_size : -1]),
            log_prob=acted[:, -1],
            mask=policy.codec.mask_of(columns["obs"]),
            hidden=acted[:, : policy.state_size] if policy.state_size else None,
            tags=columns.get(TAG),
            action=columns["action"],
            stream=columns["stream"],
            env_states=columns.get(ENV_STATES),
        )

    def end_update(self, steps: Trajectories) -> None:
        """Add the steps to the observation statistics. Only now, so that they were learned from as they were seen."""
        if not self._has_observed:
            self.add_to_normalizer(steps["obs"])

    def fit_critic_to(self, returns: Array) -> float:
        """Scale the critic's outputs for these targets [T]. Return the unit in which its error is measured."""
        critic = self.policy.critic
        if not isinstance(critic, ScaledMLP):
            return 1.0
        critic.fit_scale(returns)
        return float(critic.std) or 1.0

    def pick(self, column: Nested, rows: Any = slice(None), *old_rows: Any) -> Any:
        """Return some rows of a column as tensors, or None if the column is."""
        if isinstance(rows, str):  # The old form: pick(steps, name, rows).
            return self.pick(column[rows], *old_rows)
        return None if column is None else self.tensor(nested.take(column, rows))

    def evaluate_actions(self, steps: Trajectories, features: Tensor, rows: Any = slice(None)) -> tuple[Tensor, Tensor]:
        """Return the log-probability and the entropy [B] of the actions of some steps, given their features."""
        actions = (self.pick(column, rows) for column in (steps.choices, steps.controls, steps.mask))
        return self.policy.judge(features, *actions)

    def _record_of(self, action: Nested) -> Array:
        """Stand in for the record of actions [N, ...] that the policy kept none of."""
        blank = self.policy.blank_record({}, count_rows(action))
        return self.policy.complete_record(blank, action, None)[ACTED]


def standardized(advantage: Tensor) -> Tensor:
    return (advantage - advantage.mean()) / (advantage.std() + 1e-8) if len(advantage) > 1 else advantage
