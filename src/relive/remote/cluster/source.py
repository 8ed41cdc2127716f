"""Ray actors as the trainer's source."""

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import numpy as np

from relive.agents import BaseAgent
from relive.agents.common.on_policy import OnPolicyAgent
from relive.agents.common.remote_actor import ActorSpec, PolicyUpdate
from relive.config.schema import Config
from relive.core.errors import InputError
from relive.core.steps import ChooseActions, Steps
from relive.remote.cluster.actors import Crew
from relive.remote.cluster.collector import Block, Turn, merged_turns
from relive.remote.cluster.ray_session import ray_session
from relive.runs.folder import RunFolder
from relive.train.control import Controls
from relive.train.sources.envs import Envs
from relive.train.sources.protocol import RunSource

_SECONDS_BETWEEN_LOOKS = 0.1


class ClusterSource(RunSource):
    """Off-policy actors run freely, at most two blocks ahead of the learner. PPO and leagues go in rounds.

    A league passes `open_games`, which builds the games of some ranks, and its `team_size`.
    """

    def __init__(
        self, config: Config, envs: Envs, open_games: Callable[[range], Any] | None = None, team_size: int = 1
    ) -> None:
        assert config.ray is not None
        self._config, self._settings, self._team_size = config, config.ray, team_size
        if config.ray.epsilon_ladder and not hasattr(config.agent, "epsilon"):
            raise InputError(f"ray.epsilon_ladder: {config.agent.name} has no epsilon.")
        self.num_envs = config.env_count * team_size
        self._turns: deque[Turn] = deque()
        self._round: dict[int, Block] = {}
        self._plan: Any = None
        self._results: list[Any] = []
        self._env_seed: int | None = None
        self._version = self._bytes = self._steps = 0
        with ExitStack() as resources:
            ray = resources.enter_context(ray_session(config.ray))
            self.crew = Crew(ray, config, open_games or partial(_open_envs, config, envs.factory, envs.policy_space))
            resources.enter_context(closing(self.crew))
            self.observation_space, self.action_space = self.crew.open()
            self._resources = resources.pop_all()

    def prepare(self, agents: Mapping[str, BaseAgent]) -> None:
        self._agents = agents
        for agent in agents.values():
            agent.expect_late_steps()
        self._is_on_policy = any(isinstance(agent, OnPolicyAgent) for agent in agents.values())
        self._goes_in_rounds = self._is_on_policy or self._config.league is not None

    def restart(self, seed: int) -> None:
        self._env_seed = seed

    def begin(self, run: RunFolder, controls: Controls) -> None:
        self._controls = controls
        self.crew.prepare({side: ActorSpec.of(agent) for side, agent in self._agents.items()}, self._env_seed)

    def follow(self, plan: Any) -> None:
        self._plan, self.side = plan, plan.side

    def take_results(self) -> list[Any]:
        results, self._results = self._results, []
        return results

    def collect(self, choose_actions: ChooseActions) -> Steps:
        if not self._turns:
            if not (self._goes_in_rounds and self.crew.busy):
                self._dispatch()
            self._receive()
            if not self._goes_in_rounds:
                self._dispatch()
        self.cut_env_ids, steps = self._turns.popleft() if self._turns else (RunSource.cut_env_ids, Steps.none())
        self.is_between_rounds = not (self._goes_in_rounds and (self._turns or self.crew.busy))
        return steps

    def pace(self, due: int) -> tuple[int, int]:
        if not self.is_between_rounds:
            return 0, due
        return min(due, 1) if self._is_on_policy else due, 0

    def end_turn(self, updated: bool) -> None:
        self._version += updated

    def publish(self) -> None:
        """The next blocks carry new orders, so wait for those that are under way."""
        while self.crew.busy:
            self._receive()

    def wind_down(self) -> bool:
        return bool(self._turns)

    def measure(self) -> dict[str, float]:
        return {"ray/restarts": self.crew.restarts, "ray/bytes_per_step": self._bytes / max(self._steps, 1)}

    def summary(self) -> str:
        return f"{self.num_envs} × {self._config.env.id or 'env'} in {self._settings.actors} Ray actors"

    def close(self) -> None:
        self._resources.close()

    def _dispatch(self) -> None:
        config, agent = self._config, self._agents[self.side]
        steps = config.train.update_frequency if self._is_on_policy else self._settings.block_steps * config.env_count
        turns = max(-(-min(steps, config.total_steps - agent.env_steps) // config.env_count), 1)
        self.crew.dispatch(partial(PolicyUpdate.of, agent, self._version, self._controls.greedy), self._plan, turns)

    def _receive(self) -> None:
        for member, block in self.crew.receive(_SECONDS_BETWEEN_LOOKS):
            if block is None:
                streams = np.arange(member.ranks.start * self._team_size, member.ranks.stop * self._team_size)
                self._turns.append((streams, Steps.none()))
                continue
            self._bytes, self._steps = self._bytes + block.nbytes, self._steps + sum(block.sizes)
            self._round[member.number] = block
        if self._goes_in_rounds and self.crew.busy:
            return
        blocks, self._round = self._round, {}
        for number in sorted(blocks):
            self._results += blocks[number].results
        if self._goes_in_rounds:
            self._turns.extend(merged_turns(blocks))
        else:
            self._turns.extend(turn for block in blocks.values() for turn in block.turns())


def _open_envs(config: Config, factory: Any, policy_space: Any, ranks: range) -> Any:
    envs = Envs(config, factory)
    envs.policy_space = policy_space
    # An actor is a worker already.
    return envs.for_training(ranks, "sync" if config.env.mode == "auto" else "auto")
