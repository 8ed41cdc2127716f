"""What the trainer asks of a source of steps. No method has a default."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

from gymnasium import Space

from relive.agents import BaseAgent
from relive.core.steps import Block
from relive.train.evaluation.episodes import Evaluation
from relive.train.learner import Learner
from relive.train.pacing import Pacer


@dataclass(frozen=True)
class SourceInfo:
    """What the trainer has to know of a source before it builds the agents."""

    spaces: dict[str, tuple[Space[Any], Space[Any]]]
    """The observation and action space of each side's agent. A single side is called ""."""
    summary: str
    """Where the steps come from, for the start-up line."""
    agent_changes: dict[str, Any] = field(default_factory=dict)
    """Settings of the agent that the source decides."""
    evaluate: Callable[[int, int, Callable[[int], None]], Evaluation] | None = None
    """Stands in for evaluating in an env. It takes the episodes, a seed, and what to call at every step."""
    live_status: Callable[[], dict[str, Any]] | None = None
    """Given if steps arrive by themselves, or not at all, so that reports follow the clock. Any thread may call it."""
    uses_threads: bool = False
    """Whether the source keeps the agent's `threads` busy itself, so that torch gets only one."""
    fixed: dict[str, Any] = field(default_factory=dict)
    """What else the agents are built for, by a name for messages. No stage of a curriculum may change it."""


class Resumed(NamedTuple):
    """What a source needs to go on from a checkpoint."""

    state: dict[str, Any]
    """What its `state_dict` returned."""
    seed: int
    """For the episodes that replace those which were running."""


@runtime_checkable
class BlockSource(Protocol):
    """A source that can hand over many turns at once."""

    info: SourceInfo

    @abstractmethod
    def prepare(self, agents: Mapping[str, BaseAgent]) -> Pacer:
        """Check the new agents, before any checkpoint is restored. Return what decides when they update."""

    @abstractmethod
    def start(self, learner: Learner, resumed: Resumed | None) -> None:
        """Called once before the first step, after any checkpoint is restored."""

    @abstractmethod
    def collect(self, learner: Learner, wanted: int) -> Block:
        """Return the next steps. After `wanted` of them an update, a report or the end is due; fewer will do."""

    @abstractmethod
    def measure(self) -> dict[str, float]:
        """Return the source's own metrics for a report."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Return what a checkpoint keeps of the source."""

    @abstractmethod
    def close(self) -> None:
        """Release the envs, workers or sockets."""


class ActingSource(BlockSource):
    """A source that acts with its own copies of the policy, perhaps while the learner works."""

    @abstractmethod
    def sync(self, learner: Learner, *, wait: bool) -> None:
        """Called after each block's updates. With `wait`, return once all later actions follow the learner as it is."""

    @abstractmethod
    def drain(self) -> Iterator[Block]:
        """Take no more steps, and yield those that have been received but not collected."""
