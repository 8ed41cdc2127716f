"""The agents of a run as a source sees them, and what happens to each block of steps."""

import math
from collections.abc import Mapping

from relive.agents import BaseAgent
from relive.agents.common.remote_actor import PolicyUpdate
from relive.core.errors import NotFiniteError
from relive.core.jit import running_time
from relive.core.nested import Array, Nested
from relive.core.steps import Block
from relive.runs.folder import RunFolder
from relive.train.control import Controls
from relive.train.episodes import EpisodeStats
from relive.train.pacing import Pacer


class Learner:
    """A source either calls `choose_actions`, or acts itself with `agent.policy` as `controls.greedy` says."""

    def __init__(self, agents: Mapping[str, BaseAgent], pacer: Pacer, controls: Controls, run: RunFolder) -> None:
        self.agents = agents
        self.agent = next(iter(agents.values()))
        """The one that acts. A source with several sides chooses it."""
        self.partners: list[BaseAgent] = []
        """Other agents that act in the same games, and update whenever `agent` does."""
        self.pacer = pacer
        self.controls = controls
        self.run = run
        self.env_steps = 0
        """Of the whole run. Each agent also counts its own."""
        self.last_step: float = math.inf
        """The step at which the run ends. Under a budget in time, it may be known only once it is reached."""
        self.evaluation_deadline = math.inf
        """The `running_time` by which a source's own evaluation is to end."""
        self.episodes = EpisodeStats()
        self.metrics: dict[str, float] = {}
        """The latest values of the updates since the last report."""
        self.acting_seconds = 0.0
        """The part of the running `collect` that went into choosing actions."""

    def choose_actions(self, obs: Nested, env_ids: Array, agent: BaseAgent | None = None) -> Nested:
        """Return the actions [N, ...] of the agent, or of a partner, for the streams `env_ids` [N]."""
        start = running_time()
        actions = (self.agent if agent is None else agent).select_action(obs, self.controls.greedy, env_ids=env_ids)
        self.acting_seconds += running_time() - start
        return actions

    def policy_update(self) -> PolicyUpdate:
        """Return what a remote actor needs to act as the agent does now."""
        return PolicyUpdate.of(self.agent, self.pacer.version, self.controls.greedy)

    def store(self, block: Block) -> None:
        """Count a block's steps and episodes, and give the steps to the agent of its side."""
        agent = self.agents[block.side]
        if len(block.cuts):
            agent.end_episode(block.cuts)
            self.episodes.abandon(block.cuts)
        self.episodes.add(block.steps, window_only=True)
        admitted = self.pacer.admit(block, agent)
        agent.store_block(admitted.steps, admitted.sizes)
        self.env_steps += self.pacer.progress(block)

    def learn(self) -> None:
        """Run the updates that are due."""
        pacer = self.pacer
        agent = self.agent
        due = pacer.unspent_steps // pacer.frequency
        if not due or pacer.is_mid_round:
            return
        if not self.controls.learning:
            pacer.unspent_steps %= pacer.frequency
            for each in (*self.partners, agent):
                each.skip_update()
            return
        updates = pacer.take_updates(due)
        for done in range(updates):
            if done and agent.interrupt_check is not None and agent.interrupt_check():
                break
            for each in (*self.partners, agent):
                self._update(each)
        pacer.version += updates > 0

    def _update(self, agent: BaseAgent) -> None:
        try:
            metrics = agent.update() or {}
            if not math.isfinite(sum(metrics.values())):
                raise FloatingPointError(
                    ", ".join(f"{key} is {x}" for key, x in metrics.items() if not math.isfinite(x))
                )
        except FloatingPointError as error:
            raise NotFiniteError(
                f"Stopped at update {agent.updates + 1:,}, step {self.env_steps:,}: {error}. "
                "The last checkpoint is unchanged. Try a lower agent.learning_rate, or scale the rewards."
            ) from error
        self.metrics.update(metrics)
