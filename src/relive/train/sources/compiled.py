"""Compiled envs as a source, with acting, stepping and recording in one kernel."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from relive.agents import BaseAgent
from relive.agents.common.compiled_actor import CompiledActor
from relive.agents.common.policy import GREEDY
from relive.core.jit import running_time
from relive.core.steps import Block
from relive.envs import VectorSource
from relive.envs.compiled.vector import CompiledVectorEnv
from relive.nets.fused.passes import NotFusableError
from relive.train.learner import Learner
from relive.train.pacing import Pacer
from relive.train.sources.single_turns import SingleTurns


class CompiledSource(SingleTurns):
    """Returns all the turns that are wanted as one block. An agent that must act in Python gets them one by one."""

    def __init__(self, source: VectorSource, envs: CompiledVectorEnv) -> None:
        self._name = f"{source.num_envs} × {envs.name}"
        super().__init__(source, self._name, is_trusted=True)
        self._vector = source
        self._envs = envs.rollout
        self.num_envs = source.num_envs
        self.checked = source.checked_block
        self.actor: CompiledActor | None = None

    def prepare(self, agents: Mapping[str, BaseAgent]) -> Pacer:
        (agent,) = agents.values()
        obstacle = self._compile(agent)
        how = "compiled rollout" if obstacle is None else f"compiled, stepped from Python because {obstacle}"
        self.info = dataclasses.replace(self.info, summary=f"{self._name} ({how})")
        return super().prepare(agents)

    def collect(self, learner: Learner, wanted: int) -> Block:
        agent, count = learner.agent, self.num_envs
        if self.actor is not None and not self.actor.is_current() and self._compile(agent) is not None:
            # The step-by-step path has not followed the running episodes.
            self._vector.restart()
            return Block.none(np.arange(count))
        if self.actor is None:
            return super().collect(learner, wanted)
        turns = min(-(-wanted // count), self.actor.most_turns)
        start = running_time()
        steps = self.actor.play(turns, GREEDY if learner.controls.greedy else agent.current_exploration())
        learner.acting_seconds += running_time() - start
        return Block(self.checked(steps), (count,) * turns)

    def _compile(self, agent: BaseAgent) -> str | None:
        """Make the actor, or say what stands in the way."""
        try:
            self.actor = CompiledActor(agent, self._envs, self._vector.read_info_keys)
        except NotFusableError as error:
            self.actor = None
            return str(error)
        return None
