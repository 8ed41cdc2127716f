"""What the trainer asks of an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, ClassVar, Self

import numpy as np
import torch
from gymnasium import Space
from torch import nn

from relive.agents.common.acting import Actor
from relive.agents.common.config import POLICY_CFG_REGISTRY, AgentConfig
from relive.agents.common.loss_kernel import LossKernel
from relive.agents.common.policy import BasePolicy, Exploration
from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.core.registry import Registry
from relive.core.schedules import Schedule, value_at
from relive.core.steps import Steps
from relive.nets.fused.modules import allow_fusing
from relive.nets.optimizer import Adam
from relive.nets.tensors import to_tensors
from relive.replay import BaseReplayBuffer

TAG = "tag"


class BaseAgent(ABC):
    """The base of every algorithm: it chooses actions, stores steps and learns. Arrays have a row for each stream.

    Attributes that have `state_dict` and `load_state_dict`, such as modules and optimisers, are saved.
    """

    config_class: ClassVar[type[AgentConfig]] = AgentConfig
    policy_class: ClassVar[type[BasePolicy] | None] = None
    default_replay: ClassVar[Mapping[str, Any] | None] = None
    """The `replay` section unless the config says otherwise. None for an agent that has no buffer."""
    default_train: ClassVar[Mapping[str, Any]] = {}
    counters: ClassVar[tuple[str, ...]] = ("env_steps", "updates")
    """Plain numbers that are saved too."""
    maximizes_return: ClassVar[bool] = True
    needs_data: ClassVar[bool] = False
    """Whether it learns only from an `offline` data set."""
    needs_a_game: ClassVar[bool] = False
    """Whether it learns only by self-play, so that a config which names it has a `league` section."""

    config: Any
    policy: Any
    buffer: Any = None
    acting: Actor | None = None
    """Runs the policy over the streams, if there is a `policy_class`."""
    loss_kernel: LossKernel | None = None
    """A compiled form of the loss, which is used while it computes the same."""
    env_steps = 0
    """Transitions that this agent has stored."""
    paced_steps: float | None = None
    """Under a budget in time, the step that the spent share of it stands for. The trainer sets it."""
    updates = 0
    gradient_steps = 1
    """How many batches one `update` learns from; `train.gradient_steps`."""
    threads = 1
    """How many threads a loss kernel may share a batch among; `system.threads`."""
    replay_seconds = 0.0
    error_watcher: Callable[[Array, Any], None] | None = None
    """Is told `extras[TAG]` [B] of the steps that are learned from, and their advantages or TD errors [B]."""
    interrupt_check: Callable[[], bool] | None = None
    """Is asked between the gradient steps of one `update`, which ends early if it says yes."""

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        config: Any = None,
        *,
        seed: int | None = None,
        device: str | torch.device = "cpu",
    ) -> None:
        """`config` is an `AgentConfig`, a dict of its keys, or a whole config from `load_config`."""
        if reason := self.unsupported(observation_space, action_space):
            raise InputError(f"{type(self).__name__} {reason}.")
        self.observation_space = observation_space
        self.action_space = action_space
        self.config = self._own_config(config)
        self.device = torch.device("cpu" if device == "auto" else device)
        self.rng = np.random.default_rng(seed)
        if self.policy_class is None:
            if not hasattr(type(self), "policy"):
                self.policy = AgentAsPolicy(self)
            return
        with self.seeded():
            self.policy = self.policy_class(observation_space, action_space, self.config).to(self.device).eval()
        allow_fusing(self.policy, self.config.fused)
        # Calling `policy.act` between two steps must not change the run.
        self.policy.rng = self.rng if self.policy.chooses_itself else np.random.default_rng(seed).spawn(1)[0]
        self.acting = Actor(self.policy, self.rng)
        if file := self.config.observation_statistics_file:
            self.policy.normalizer.read(file)

    @classmethod
    def unsupported(cls, observation_space: Space[Any], action_space: Space[Any]) -> str | None:
        """Say why the agent cannot work in these spaces, as in "needs a Discrete action space"."""
        return None

    @abstractmethod
    def select_action(self, obs: Nested, deterministic: bool = False, *, env_ids: Any = None) -> Nested:
        """Return actions [N, ...], exploring unless `deterministic`."""

    @abstractmethod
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
        """Take one true transition of each stream."""

    def store_steps(self, steps: Steps) -> None:
        """`store_transition` for a source's record."""
        transition = (steps.obs, steps.action, steps.reward, steps.next_obs, steps.terminated, steps.truncated)
        self.store_transition(*transition, env_ids=steps.env_ids, extras=steps.extras or None)

    def store_block(self, steps: Steps, sizes: Sequence[int]) -> None:
        """Take several turns of steps, one after another. Turn i has `sizes[i]` rows, and no stream twice."""
        start = 0
        for size in sizes:
            if size:
                counted = self.env_steps + size
                self.store_steps(steps if size == len(steps.env_ids) else steps.rows(slice(start, start + size)))
                self.env_steps = counted  # A subclass's `store_transition` need not count.
                start += size

    @abstractmethod
    def update(self) -> dict[str, float]:
        """Learn, and return metrics; none while there is too little to learn from."""

    def skip_update(self) -> None:  # noqa: B027
        """An update was due, but learning is paused."""

    def acting_record(self, action: Nested, reward: Array, ends: Array, env_ids: Array) -> dict[str, Array]:
        """Finish the steps [N] that this agent chose. Return what it kept of them, as extras for a learner."""
        return {} if self.acting is None else self.acting.finish(action, reward, ends, env_ids)

    def current_exploration(self) -> Exploration:
        """Return how the policy explores at this step of training."""
        return Exploration() if self.acting is None else self.policy.exploration(self.schedule_step)

    @property
    def acts_by_policy(self) -> bool:
        """Whether the policy and `current_exploration` alone give the actions, so that an actor needs no agent."""
        return False

    def expect_late_steps(self) -> None:  # noqa: B027
        """Be ready for steps that were chosen before the last update."""

    def end_episode(self, env_ids: Any) -> None:
        """Cut these streams, as a time limit would."""
        if isinstance(self.buffer, BaseReplayBuffer):
            self.buffer.end_episode(env_ids)
        if self.acting is not None:
            self.acting.forget(np.ravel(env_ids))
        elif isinstance(self.policy, BasePolicy):
            self.policy.reset(env_ids)

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of all that learning depends on, except the buffer, which saves itself."""
        state = {name: part.state_dict() for name, part in self._stateful_parts().items()}
        state |= {name: getattr(self, name) for name in self.counters}
        if isinstance(vars(self).get("rng"), np.random.Generator):
            state["rng"] = self.rng.bit_generator.state
        return deepcopy(state)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, part in self._stateful_parts().items():
            part.load_state_dict(state[name])
        for name in self.counters:
            setattr(self, name, state[name])
        if "rng" in state:
            self.rng.bit_generator.state = state["rng"]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Built anew, since a plain copy would part the optimisers from the parameters' memory."""
        twin = type(self)(self.observation_space, self.action_space, self.config, seed=0, device=self.device)
        twin.load_state_dict(self.state_dict())
        twin.buffer, twin.gradient_steps = deepcopy(self.buffer, memo), self.gradient_steps
        return twin

    def use_buffer(self, buffer: Any) -> None:
        """Take a new or a restored buffer."""
        self.buffer = buffer

    @property
    def finished_policy(self) -> Any:
        """The policy that is evaluated and saved. An agent may return an average of the one that trains."""
        return self.policy

    def adopt_policy(self) -> None:  # noqa: B027
        """React to new weights in the policy, which another run has supplied."""

    @property
    def has_converged(self) -> bool:
        """Whether more updates would gain nothing, which ends the run."""
        return False

    def describe(self) -> list[str]:
        """Name the stages from a step to the learner."""
        return [*(self.buffer.describe() if isinstance(self.buffer, BaseReplayBuffer) else []), type(self).__name__]

    @property
    def is_fused(self) -> bool:
        """Whether the next update takes a compiled loss kernel."""
        return self.loss_kernel is not None and self.loss_kernel.obstacle() is None

    def describe_backend(self) -> str:
        """Say what computes the updates, and why it is not something faster."""
        if self.is_fused:
            return "fused CPU path"
        device = getattr(self, "device", "cpu")
        if self.acting is None or str(device) != "cpu":
            return f"PyTorch on {device}"
        if not self.config.fused:
            return "PyTorch on cpu, because agent.fused is false"
        cause = f", because {self.loss_kernel.obstacle()}" if self.loss_kernel else ""
        return f"fused layers where they apply and the loss in PyTorch on cpu{cause}"

    @property
    def schedule_step(self) -> float:
        """The step at which schedules stand: this agent's own count, unless a budget in time paces them."""
        return self.env_steps if self.paced_steps is None else self.paced_steps

    def now(self, setting: float | Schedule) -> float:
        """Return a number, or a schedule's value at this point of the run."""
        return value_at(setting, self.schedule_step)

    def tensor(self, tree: Nested) -> Nested:
        """Return arrays as tensors on the agent's device."""
        return to_tensors(tree, self.device)

    def new_optimizer(self, module: nn.Module, eps: float = 1e-8) -> Adam:
        """Return Adam with the config's settings. Assign it to an attribute, so that it is saved."""
        config = self.config
        allow_fusing(module, config.fused)
        options = {"betas": config.adam_betas, "weight_decay": config.weight_decay, "compiled": config.fused}
        return Adam(module, config.max_grad_norm, eps=eps, **options)

    def add_to_normalizer(self, obs: Nested) -> None:
        """Add observations [N, ...] to the policy's running statistics, if it keeps any."""
        if self.policy.normalizer is not None and self.config.learns_observation_statistics:
            self.policy.normalizer.observe(obs)

    def require_action_range(self) -> None:
        """Refuse open bounds without `agent.action_range`, for an agent whose controls never leave [-1, 1]."""
        if not (self.policy.codec.is_bounded or self.config.action_range):
            raise InputError(
                f"{type(self).__name__} acts within a range, but {self.action_space} has no real bounds. "
                "Give the space its bounds, set agent.action_range to [lowest, highest], or choose ppo."
            )

    @contextmanager
    def seeded(self) -> Iterator[None]:
        """Networks built in this block depend on the agent's seed, and leave torch's generator as it was."""
        before = torch.get_rng_state()
        torch.default_generator.manual_seed(int(self.rng.integers(2**63)))
        try:
            yield
        finally:
            torch.set_rng_state(before)

    def _own_config(self, config: Any) -> Any:
        if hasattr(config, "agent"):
            config = config.agent.model_copy(update={"replay": dict(config.replay)})
        if isinstance(config, self.config_class):
            return config.model_copy()
        name = POLICY_REGISTRY.name_of(type(self))
        cls = POLICY_CFG_REGISTRY.get(name or "", self.config_class)
        if isinstance(config, AgentConfig):
            config = {key: getattr(config, key) for key in config.model_fields_set}
        return (cls if issubclass(cls, self.config_class) else self.config_class).model_validate(config or {})

    def _inherits(self, base: type, *methods: str) -> bool:
        return all(getattr(type(self), name) is getattr(base, name) for name in methods)

    def _stateful_parts(self) -> dict[str, Any]:
        return {
            name: part
            for name, part in vars(self).items()
            if hasattr(part, "state_dict") and hasattr(part, "load_state_dict") and not isinstance(part, AgentAsPolicy)
        }


POLICY_REGISTRY: Registry[BaseAgent] = Registry("agent", BaseAgent, "relive.agents")
"""The agent classes, by `agent.name`."""


class AgentAsPolicy:
    """Stands in for the policy of an agent that defines none."""

    def __init__(self, agent: BaseAgent) -> None:
        self._agent = agent
        self.state_dict, self.load_state_dict = agent.state_dict, agent.load_state_dict

    def act(self, obs: Nested, *, deterministic: bool = True, env_ids: Any = None, reward: Any = None) -> Nested:
        return self._agent.select_action(obs, deterministic, env_ids=env_ids)

    def reset(self, env_ids: Any = None) -> None:
        """Such an agent has no way to tell an evaluation's streams from its own, so it keeps its state."""

    def __deepcopy__(self, memo: Any) -> "AgentAsPolicy":
        return self


@contextmanager
def training(*modules: nn.Module) -> Iterator[None]:
    """Switch on dropout and batch statistics, which are off whenever a policy acts."""
    for module in modules:
        module.train()
    try:
        yield
    finally:
        for module in modules:
            module.eval()
