"""Godot games as a source. A game has few agents, so choosing their actions in Python would cost more than playing."""

import ctypes
import math
import warnings
from collections.abc import Mapping

import numpy as np

from relive.agents import BaseAgent
from relive.agents.common.actor_critic import ACTED
from relive.agents.common.compiled_actor import CompiledActor
from relive.agents.common.policy import GREEDY
from relive.core import nested
from relive.core.jit import running_time
from relive.core.nested import Array, Nested
from relive.core.steps import Block, ChooseActions, Steps
from relive.envs import VectorSource
from relive.envs.compiled.vector import RolloutInterface
from relive.envs.godot.connection import GameError, WaitAbandoned, never
from relive.envs.godot.vector import GodotVectorEnv
from relive.nets.fused.passes import NotFusableError
from relive.spaces.batches import layout_of
from relive.spaces.leaves import leaf_spaces
from relive.train.learner import Learner
from relive.train.pacing import Pacer
from relive.train.sources.protocol import Resumed
from relive.train.sources.single_turns import SingleTurns

_SECONDS_OF_A_BLOCK = 0.05
_MOST_TURNS = 128
_DO_NOTHING = ctypes.CFUNCTYPE(None, ctypes.c_int64)(int)


class _KernelChooser:
    """Chooses one turn's actions with the compiled rollout, whose own step of the envs does nothing."""

    def __init__(self, agent: BaseAgent, count: int) -> None:
        self._obs = layout_of(agent.observation_space, "observation").zeros(count)
        self._actions = layout_of(agent.action_space, "action").zeros(count)
        failed, flags = np.zeros(1, np.int64), np.zeros(count, bool)
        idle = RolloutInterface(
            step=ctypes.cast(_DO_NOTHING, ctypes.c_void_p).value or 0,
            record=failed.ctypes.data,
            actions=self._actions,
            obs=self._obs,
            next_obs=self._obs,
            reward=np.zeros(count),
            terminated=flags,
            truncated=flags,
            info={},
            failed=failed,
            check=lambda: None,
            part=None,
        )
        self.actor = CompiledActor(agent, idle, ())
        self.acted = np.zeros(0)
        """What an actor-critic keeps of the latest turn. For other agents it has no rows."""

    def for_turns(self, turns: int, learner: Learner) -> ChooseActions:
        """Return a function for so many calls, between which the policy does not change."""
        exploration = GREEDY if learner.controls.greedy else learner.agent.current_exploration()
        playing = self.actor.turn_by_turn(turns, exploration)

        def choose(obs: Nested, env_ids: Array) -> Nested:
            start = running_time()
            nested.put(self._obs, slice(None), obs)
            self.acted = next(playing)
            learner.acting_seconds += running_time() - start
            return self._actions

        return choose


def _warn_of_another_order(agent: BaseAgent, envs: GodotVectorEnv) -> None:
    """Stored weights keep their own order of heads. Training goes by the names, but the plugin's inference cannot."""
    own, games = (
        [key for path, _ in leaf_spaces(space) for key in path]
        for space in (agent.action_space, envs.single_action_space)
    )
    if own != games:
        warnings.warn(
            f"The game lists its actions as {games}, but the stored policy has them as {own}, and so will its export. "
            "List them in that order in get_action_space before the plugin loads it.",
            stacklevel=2,
        )


class GodotSource(SingleTurns):
    """Returns the turns that are wanted as one block. An agent that must act in Python gets them one by one."""

    def __init__(self, source: VectorSource, envs: GodotVectorEnv, summary: str) -> None:
        super().__init__(source, summary, is_trusted=True)
        self._vector = source
        self._envs = envs
        self._chooser: _KernelChooser | None = None
        self._fault: GameError | None = None
        self._after_cut: Block | None = None

    def prepare(self, agents: Mapping[str, BaseAgent]) -> Pacer:
        _warn_of_another_order(agents[""], self._envs)
        self._compile(agents[""])
        return super().prepare(agents)

    def start(self, learner: Learner, resumed: Resumed | None) -> None:
        self._envs.reports_info = bool(self._vector.read_info_keys)
        self._envs.should_stop = learner.agent.interrupt_check or never
        super().start(learner, resumed)

    def collect(self, learner: Learner, wanted: int) -> Block:
        if self._fault is not None:
            raise self._fault
        if (block := self._after_cut) is not None:
            self._after_cut = None
            return block
        if self._chooser is not None and not self._chooser.actor.is_current():
            self._compile(learner.agent)
        if self._chooser is None:
            return self._play(learner.choose_actions, 1)
        turns = min(math.ceil(wanted / self._vector.num_envs), _MOST_TURNS)
        return self._play(self._chooser.for_turns(turns, learner), turns)

    def _play(self, choose: ChooseActions, most_turns: int) -> Block:
        """A fault or a cut ends the block, and is held back until the turns before it have been stored."""
        source, turns = self._vector, list[Steps]()
        deadline = running_time() + _SECONDS_OF_A_BLOCK
        try:
            while not turns or (len(turns) < most_turns and running_time() < deadline):
                steps = source.collect(choose)
                if self._chooser is not None and len(acted := self._chooser.acted):
                    steps.extras[ACTED] = acted[steps.env_ids] if len(source.cut_env_ids) else acted
                if len(source.cut_env_ids):
                    self._after_cut = Block(steps, (len(steps.env_ids),), source.cut_env_ids)
                    break
                turns.append(steps)
        except WaitAbandoned:
            pass
        except GameError as error:
            self._fault = error
        if not turns:
            return Block.none()
        return Block(turns[0] if len(turns) == 1 else Steps.joined(turns), (source.num_envs,) * len(turns))

    def _compile(self, agent: BaseAgent) -> None:
        try:
            self._chooser = _KernelChooser(agent, self._vector.num_envs)
        except NotFusableError:
            self._chooser = None
