"""What the agents that learn from a buffer share: storing, exploring, and the loop over batches."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat
from types import SimpleNamespace
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from gymnasium import Space

from relive.agents.common.acting import Actor, PolicyOfActor
from relive.agents.common.base import TAG, BaseAgent
from relive.agents.common.buffers import build_buffer, is_plain_uniform, uniform_batches, with_defaults
from relive.agents.common.config import AgentConfig, BatchSize
from relive.agents.common.demonstrations import Demonstrations
from relive.agents.common.exploration import DiversityConfig, Expert, RandomRuns, RandomRunsConfig, VisitCounts
from relive.agents.common.policy import GREEDY, BasePolicy, Exploration, streams_of
from relive.agents.common.registry import agents_reading
from relive.agents.common.reward_scale import RewardScaler
from relive.core import nested
from relive.core.errors import InputError
from relive.core.jit import running_time
from relive.core.memory import require_memory
from relive.core.nested import Array, Nested
from relive.core.schedules import Schedule, ScheduledChance
from relive.core.settings import Count, Formerly
from relive.core.steps import Steps
from relive.replay import BUFFER_REGISTRY, ReplayBuffer, TransitionBatch
from relive.replay.buffers.common import StoredBuffer
from relive.spaces.leaves import leaf_spaces

Metrics = dict[str, Any]
"""Floats, or tensors of one element. Those are read once an `update`, since that waits for a GPU."""
_FEWEST_DRAWN_TOGETHER = 8
_HELD_OUT_BATCHES = 8


class OffPolicyConfig(AgentConfig):
    """The settings that every `OffPolicyAgent` has."""

    search_space: ClassVar[Mapping[str, Any]] = {
        **AgentConfig.search_space,
        "agent.batch_size": [32, 64, 128, 256],
        "train.update_frequency": [1, 2, 4, 8, 16, 32],
    }

    live_keys: ClassVar[tuple[str, ...]] = ("expert_ratio",)
    resumable_keys = (*AgentConfig.resumable_keys, "batch_size", "diversity.weight", "random_runs")

    batch_size: BatchSize = 64
    """Transitions in the batch of each gradient step."""
    learning_starts: Count = 1_000
    """Nothing is learned until the buffer has been given this many steps. In a new run their actions are random."""
    diversity: DiversityConfig | None = None
    """A count-based exploration bonus for rarely tried actions. Reported returns never include it."""
    random_runs: Annotated[RandomRunsConfig | None, Formerly(None)] = None
    """Explore by repeating random actions for many steps, which reaches rewards that single ones do not."""
    expert: str | None = None
    """An expert that takes some actions: `module:function` from observations to actions, or a class with `act`."""
    expert_ratio: ScheduledChance = Schedule(start=0.5, end=0.0, steps=50_000)
    """The probability that `agent.expert`, or a game's expert action, replaces the agent's action."""


class OffPolicyAgent(BaseAgent):
    """An agent that learns from a replay buffer. A subclass sets `policy_class` and defines `learn`."""

    config_class: ClassVar[type[AgentConfig]] = OffPolicyConfig
    default_replay: ClassVar[Mapping[str, Any] | None] = {"buffer_name": "ReplayBuffer", "capacity": 1_000_000}
    policy: Any = PolicyOfActor()
    acting: Actor
    reads: ClassVar[type[StoredBuffer]] = ReplayBuffer
    """The family of built-in buffers whose batches `learn` takes."""
    default_train: ClassVar[Mapping[str, Any]] = {"update_frequency": 1}
    reads_rewards: ClassVar[bool] = True
    held_out: Sequence[Any] = ()
    """Batches of the episodes that an offline run keeps out of training."""
    demonstrations: Demonstrations | None = None
    """Recorded transitions, which take a share of every batch."""
    last_ids: Any = None
    """The buffer's ids of the latest batch."""
    uses_kernel = False
    """Whether the running `update` takes the loss kernel."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any = None, **options: Any):
        if self.policy_class is None:
            raise InputError(f"{type(self).__name__} needs a `policy_class`, which derives from `BasePolicy`.")
        super().__init__(observation_space, action_space, config, **options)
        config = self.config
        numbers = sum(math.prod(leaf.shape or ()) for _, leaf in leaf_spaces(observation_space)) + sum(config.hidden)
        require_memory(16 * numbers * config.batch_size, "agent.batch_size: a batch", "Choose a smaller one.")
        section = with_defaults(config.replay, self.default_replay or {})
        cls = BUFFER_REGISTRY[section["buffer_name"]]
        if issubclass(cls, StoredBuffer) and not issubclass(cls, self.reads):
            usable = ", ".join(name for name, other in BUFFER_REGISTRY.items() if issubclass(other, self.reads))
            raise InputError(
                f"{type(self).__name__} cannot learn from a {cls.__name__}. Choose from: {usable}. "
                f"Or set agent.name to one that can: {', '.join(agents_reading(cls))}."
            )
        self.use_buffer(build_buffer(section, config, int(self.rng.integers(2**63))))
        is_unscaled = getattr(self.buffer, "reward_scale", None) == 1 and self.buffer.reward_clip is None
        self.reward_scaler = RewardScaler() if config.normalize_rewards and is_unscaled else None
        self.visits = VisitCounts(config.diversity, self.policy.codec) if config.diversity else None
        self.random_runs = RandomRuns(config.random_runs.length, self.policy.codec) if config.random_runs else None
        self._expert = Expert.of(self.policy)

    def use_buffer(self, buffer: Any) -> None:
        config = self.config
        self.buffer = buffer
        self._buffer_steps = 0
        self._is_warm = False
        if config.diversity:
            buffer.bonus_weight = config.replay.get("bonus_weight", config.diversity.weight)

    @abstractmethod
    def learn(self, batch: Any) -> tuple[Any, Metrics]:
        """Take one gradient step. Return the errors [B] that become priorities, or None, and metrics."""

    def held_out_loss(self, batch: Any) -> torch.Tensor:
        """Return the main loss of a batch without learning from it, for offline training. NaN if there is none."""
        return torch.tensor(math.nan)

    def hold_out(self, buffer: Any) -> None:
        """Fill `held_out` from a buffer. They stay the same, so that a curve shows the agent and not the draw."""
        self.held_out = [self.sample(buffer) for _ in range(_HELD_OUT_BATCHES)]

    def held_out_metrics(self) -> dict[str, float]:
        losses = [float(self.held_out_loss(batch)) for batch in self.held_out]
        return {"holdout_loss": sum(losses) / len(losses)} if losses else {}

    def current_exploration(self) -> Exploration:
        is_random = self.env_steps < self.config.learning_starts and self.is_warming_up
        ratio = self.now(self.config.expert_ratio)
        return self.policy.exploration(self.schedule_step)._replace(random=is_random, expert_ratio=ratio)

    def explore(self, obs: Nested, env_ids: Array) -> Nested:
        """Return exploring actions [N, ...]."""
        return self.acting.act(obs, env_ids, self.current_exploration())

    def select_action(self, obs: Nested, deterministic: bool = False, *, env_ids: Any = None) -> Nested:
        env_ids = streams_of(obs, env_ids)
        if deterministic:
            if type(self.policy).act is not BasePolicy.act:
                return self.policy.act(obs, env_ids=env_ids)
            return self.acting.act(obs, env_ids, GREEDY)
        action = self.explore(obs, env_ids)
        if self.random_runs is not None:
            share = 1.0 if self.current_exploration().random else self.now(self.config.random_runs.share)
            action = self.random_runs.apply(obs, action, env_ids, share, self.rng)
        if self._expert is not None:
            self._expert.advise(obs, action, self.now(self.config.expert_ratio), self.rng)
        return action

    @property
    def acts_by_policy(self) -> bool:
        is_plain = self._inherits(OffPolicyAgent, "select_action", "explore", "acting_record", "end_episode")
        return is_plain and not self.policy.chooses_itself and self.random_runs is None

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
        if self.acting.is_idle:
            record = {}
        else:
            record = self.acting_record(action, reward, np.logical_or(terminated, truncated), streams_of(obs, env_ids))
        extras = record | extras if record and extras else record or extras
        self._add(self.buffer.add, obs, action, reward, next_obs, terminated, truncated, env_ids, extras)

    def store_block(self, steps: Steps, sizes: Sequence[int]) -> None:
        is_plain = getattr(self.store_transition, "__func__", None) is _STORE and self._inherits(
            BaseAgent, "store_steps"
        )
        takes_blocks = hasattr(self.buffer, "add_block") and "add" not in getattr(self.buffer, "__dict__", ())
        if not (is_plain and takes_blocks and self.acting.is_idle and self.visits is None) or len(sizes) == 1:
            super().store_block(steps, sizes)
        elif len(steps.env_ids):
            transition = steps.obs, steps.action, steps.reward, steps.next_obs, steps.terminated, steps.truncated
            self._add(self.buffer.add_block, *transition, steps.env_ids, steps.extras)

    def _add(self, add: Callable[..., None], *columns: Any) -> None:
        obs, action, reward, next_obs, terminated, truncated, env_ids, extras = columns
        bonus = None if self.visits is None else self.visits.bonus(obs, action)
        start = running_time()
        add(obs, action, reward, next_obs, terminated, truncated, env_ids=env_ids, extras=extras or None, bonus=bonus)
        self.replay_seconds += running_time() - start
        self.env_steps += len(reward)
        self._buffer_steps += len(reward)
        self.add_to_normalizer(obs)
        if self.reward_scaler is not None and self.reward_scaler.scale is None:
            self.reward_scaler.observe(reward)

    def update(self) -> dict[str, float]:
        if self.is_warming_up or not self.buffer.ready(1):
            return {}
        if self.reward_scaler is not None:
            self.reward_scaler.apply_to(self.buffer)
        self.begin_update()
        metrics: Metrics = {}
        start = running_time()
        for batch in self._batches():
            own_rows = None if self.demonstrations is None else self.demonstrations.mix_into(batch)
            sampled = running_time()
            errors, latest = self.learn(batch)
            if own_rows is not None and batch.ids is not None:
                batch.ids, batch.extras = nested.take((batch.ids, batch.extras), own_rows)
                errors = None if errors is None else errors[own_rows]
            learned = running_time()
            self.updates += 1
            self.last_ids = getattr(batch, "ids", None)
            metrics |= latest
            if errors is not None:
                self.buffer.update_priorities(batch.ids, errors)
                if self.error_watcher is not None and np.ndim(batch.extras.get(TAG)) == 1:
                    self.error_watcher(batch.extras[TAG], errors)
            end = running_time()
            self.replay_seconds += sampled - start + end - learned
            start = end
            if self.interrupt_check is not None and self.interrupt_check():
                break
        return {name: float(value) for name, value in metrics.items()}

    def begin_update(self) -> None:
        """Called once an `update`, before its gradient steps."""
        self.uses_kernel = self.is_fused

    def sample(self, buffer: Any) -> Any:
        """Return the batch of one gradient step."""
        batch = buffer.sample(self.config.batch_size)
        return batch if isinstance(buffer, StoredBuffer) else self._completed(batch)

    @property
    def is_warming_up(self) -> bool:
        """Whether the buffer has had too few steps to learn from. One that was restored or filled ahead has not."""
        if not self._is_warm:
            given = max(self._buffer_steps, getattr(self.buffer, "added", None) or len(self.buffer))
            self._is_warm = given >= self.config.learning_starts
        return not self._is_warm

    def noise(self, *shape: int) -> Array:
        """Return standard normal float32 from the agent's generator, which a checkpoint holds."""
        return self.rng.standard_normal(shape, np.float32)

    def _batches(self) -> Iterable[Any]:
        """Return the batches of one `update`. Each is drawn after the last was learned from, if that can matter."""
        buffer, count = self.buffer, self.gradient_steps
        is_plain = count >= _FEWEST_DRAWN_TOGETHER and getattr(self.sample, "__func__", None) is _SAMPLE
        if is_plain and is_plain_uniform(buffer):
            return uniform_batches(buffer, self.config.batch_size, count)
        return map(self.sample, repeat(buffer, count))

    def _completed(self, batch: Any) -> Any:
        """A third-party buffer may return a dict, and leave out what follows from the rest."""
        given = SimpleNamespace(**batch) if isinstance(batch, Mapping) else batch
        if self.reads is not ReplayBuffer:
            return given
        try:
            reward = np.asarray(given.reward, np.float32)
            if hasattr(given, "discount"):
                discount = np.asarray(given.discount, np.float32)
            else:
                discount = np.where(given.terminated, 0, self.config.gamma).astype(np.float32)
            weight = np.asarray(getattr(given, "weight", np.ones_like(reward)), np.float32)
            if not reward.shape == discount.shape == weight.shape == (len(reward),):
                raise InputError(f"{type(self.buffer).__name__}.sample: reward, discount and weight must be [B].")
            ids = getattr(given, "ids", None)
            return TransitionBatch(
                given.obs, given.action, reward, given.next_obs, discount, discount == 0, weight, ids, {}
            )
        except AttributeError as error:
            raise InputError(f"{type(self.buffer).__name__}.sample: a batch needs `{error.name}`.") from None


_SAMPLE = OffPolicyAgent.sample
_STORE = OffPolicyAgent.store_transition
