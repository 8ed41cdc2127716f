"""Ray actors as the trainer's source."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from relive.agents import BaseAgent
from relive.agents.common.on_policy import OnPolicyAgent
from relive.agents.common.remote_actor import ActorSpec, PolicyUpdate
from relive.config.schema import Config
from relive.core import nested
from relive.core.errors import InputError
from relive.core.steps import Block, Source, Steps
from relive.remote.cluster.actors import ActorPool
from relive.remote.cluster.collector import Shipment
from relive.remote.cluster.ray_session import ray_session
from relive.train.learner import Learner
from relive.train.pacing import OnPolicyPacer, Pacer
from relive.train.sources.envs import Envs
from relive.train.sources.games import GameResult, Plan
from relive.train.sources.protocol import ActingSource, Resumed, SourceInfo

_SECONDS_BETWEEN_LOOKS = 0.1


class ClusterSource(ActingSource):
    """Off-policy actors run freely, at most two blocks ahead of the learner. PPO and leagues go in rounds.

    `open_ranks` runs in each actor, and builds its share of the envs or games, with `team_size` streams each.
    In a turn, `movers` of those take a step.
    """

    def __init__(
        self, config: Config, open_ranks: Callable[[range], Source], team_size: int = 1, movers: int = 1
    ) -> None:
        assert config.ray is not None
        if config.ray.epsilon_ladder and not hasattr(config.agent, "epsilon"):
            raise InputError(f"ray.epsilon_ladder: {config.agent.name} has no epsilon.")
        self._config = config
        self._block_steps = config.ray.block_steps
        self._team_size = team_size
        self._steps_of_a_turn = config.env_count * movers
        self._blocks: deque[Block] = deque()
        self._round: dict[int, Shipment] = {}
        self._plan: Plan | None = None
        self._results: list[GameResult] = []
        self._bytes = self._steps = 0
        with ExitStack() as resources:
            ray = resources.enter_context(ray_session(config.ray))
            self.actors = resources.enter_context(closing(ActorPool(ray, config, open_ranks)))
            summary = f"{config.env_count} × {config.env.id or 'env'} in {config.ray.actors} Ray actors"
            self.info = SourceInfo({"": self.actors.open()}, summary)
            self._resources = resources.pop_all()

    def prepare(self, agents: Mapping[str, BaseAgent]) -> Pacer:
        self._specs = {side: ActorSpec.of(agent) for side, agent in agents.items()}
        for agent in agents.values():
            agent.expect_late_steps()
        self._is_on_policy = any(isinstance(agent, OnPolicyAgent) for agent in agents.values())
        self._goes_in_rounds = self._is_on_policy or self._config.league is not None
        return OnPolicyPacer() if self._is_on_policy else Pacer()

    def start(self, learner: Learner, resumed: Resumed | None) -> None:
        self.actors.prepare(self._specs, None if resumed is None else resumed.seed)

    def follow(self, plan: Plan) -> None:
        self._plan = plan

    def take_results(self) -> list[GameResult]:
        results, self._results = self._results, []
        return results

    def collect(self, learner: Learner, wanted: int) -> Block:
        if not self._blocks:
            if not (self._goes_in_rounds and self.actors.busy):
                self._dispatch(learner)
            self._receive()
            if not self._goes_in_rounds:
                self._dispatch(learner)
        block = self._take_turns(wanted) if self._blocks else Block.none()
        learner.pacer.is_mid_round = self._goes_in_rounds and bool(self._blocks or self.actors.busy)
        return block

    def sync(self, learner: Learner, *, wait: bool) -> None:
        """Every request carries the latest policy, so only those that are under way need waiting for."""
        while wait and self.actors.busy:
            self._receive()

    def drain(self) -> Iterator[Block]:
        self._end_round()
        while self._blocks:
            yield self._blocks.popleft()

    def measure(self) -> dict[str, float]:
        return {"ray/restarts": self.actors.restarts, "ray/bytes_per_step": self._bytes / max(self._steps, 1)}

    def state_dict(self) -> dict[str, Any]:
        return {}

    def close(self) -> None:
        self._resources.close()

    def _dispatch(self, learner: Learner) -> None:
        config = self._config
        steps = config.train.update_frequency if self._is_on_policy else self._block_steps * self._steps_of_a_turn
        turns = max(-(-int(min(steps, learner.last_step - learner.env_steps)) // self._steps_of_a_turn), 1)
        self.actors.dispatch(partial(_policy_updates, learner), self._plan, turns)

    def _receive(self) -> None:
        for slot, shipment in self.actors.receive(_SECONDS_BETWEEN_LOOKS):
            streams = np.arange(slot.ranks.start * self._team_size, slot.ranks.stop * self._team_size)
            cuts = [Block(Steps.none(), (), streams, side) for side in self._specs]
            self._round[slot.number] = shipment or Shipment(cuts, [])
        if not (self._goes_in_rounds and self.actors.busy):
            self._end_round()

    def _end_round(self) -> None:
        """Queue the shipments in the actors' order, so that a seeded run in rounds repeats."""
        for number in sorted(self._round):
            blocks, results = self._round.pop(number)
            self._blocks += blocks
            self._results += results
            for block in blocks:
                arrays = tuple(getattr(block.steps, name) for name in Steps.__slots__)
                self._bytes += sum(getattr(leaf, "nbytes", 0) for _, leaf in nested.named_leaves(arrays, ""))
                self._steps += sum(block.sizes)

    def _take_turns(self, wanted: int) -> Block:
        """Remove the fewest turns of the oldest block that hold `wanted` steps."""
        block = self._blocks.popleft()
        ends = list(accumulate(block.sizes[:wanted]))
        turns = bisect_left(ends, wanted) + 1
        if turns >= len(block.sizes):
            return block
        rows = ends[turns - 1]
        self._blocks.appendleft(Block(block.steps.rows(slice(rows, None)), block.sizes[turns:], side=block.side))
        return Block(block.steps.rows(slice(rows)), block.sizes[:turns], block.cuts, block.side)


def _policy_updates(learner: Learner) -> dict[str, PolicyUpdate]:
    """Return how each agent that is learning acts now."""
    return {
        side: PolicyUpdate.of(agent, learner.pacer.version, learner.controls.greedy)
        for side, agent in learner.agents.items()
        if agent is learner.agent or agent in learner.partners
    }


def cluster_of_envs(config: Config, envs: Envs) -> ClusterSource:
    return ClusterSource(config, partial(_open_envs, config, envs.factory, envs.policy_space))


def _open_envs(config: Config, factory: Any, policy_space: Any, ranks: range) -> Source:
    envs = Envs(config, factory)
    envs.policy_space = policy_space
    # An actor is a worker already.
    return envs.for_training(ranks, "sync" if config.env.mode == "auto" else "auto")
