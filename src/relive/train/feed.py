"""A run's open source, and the way of its steps to the learner."""

from collections.abc import Callable
from typing import Any

import numpy as np

from relive.agents import get_policy_class
from relive.checks.godot import GODOT_ADVICE
from relive.checks.statistics import Scaling
from relive.checks.watch import EnvWatch
from relive.config.schema import Config
from relive.core.errors import InputError
from relive.core.jit import running_time
from relive.core.nested import Array
from relive.core.seeding import derive_seed
from relive.core.steps import NO_STREAMS, Steps
from relive.envs import VectorSource
from relive.runs.clock import Clock
from relive.train.budget import Budget
from relive.train.composition import open_source
from relive.train.evaluation.endless import LONG_EPISODE, EndlessWarning, declared_time_limit
from relive.train.learner import Learner
from relive.train.rounds import Rounds
from relive.train.sources.adapting import as_block_source
from relive.train.sources.compiled import CompiledSource
from relive.train.sources.envs import Envs
from relive.train.sources.protocol import ActingSource, Resumed

_SECONDS_OF_ROUNDS = 0.02


class Feed:
    """Opens the source that the config names, or takes the user's `own`, and hands its blocks to the learner."""

    def __init__(self, config: Config, envs: Envs, own: Any) -> None:
        if own is not None and (config.source_name != "env" or config.ray):
            raise InputError("source: a run has one source, so leave out `offline`, `league`, `server` and `ray`.")
        if get_policy_class(config.agent.name).needs_data and not config.offline:
            raise InputError(
                f"{'source=' if own is not None else config.source_key}: {config.agent.name} learns only from recorded "
                "play. Record some with `relive record`, and name it with --data or offline.path."
            )
        self._config = config
        self._envs = envs
        self.name = config.source_name if own is None else type(own).__name__
        self.is_mid_update = False
        """Stays true if a fault has left the agent half updated."""
        self.on_steps: Callable[[Steps, Array], None] = lambda steps, cuts: None
        """Is shown all steps, with the streams that were cut before them."""
        envs.seed_process()
        self._is_open = False
        self._resumed: Resumed | None = None
        """What the next source goes on from, while one source is being replaced with another."""
        self._take(open_source(config, envs) if own is None else own)

    def start(self, learner: Learner, resumed: Resumed | None) -> None:
        """Called before a source's first step, after any checkpoint is restored."""
        self._learner = learner
        self.blocks.start(learner, resumed)
        self._resumed = None
        self._rounds = Rounds(self.blocks, learner) if isinstance(self.blocks, CompiledSource) else None
        self._watch: EnvWatch | None = None
        if isinstance(self.source, VectorSource) and not learner.env_steps:
            scaling = Scaling.of(self._config.agent)
            advice = GODOT_ADVICE if self._envs.are_godot else None
            self._watch = EnvWatch(self.source.observation_space, self.source.num_envs, scaling, advice)

    def advance(self, stop: int, budget: Budget, clock: Clock) -> float:
        """Take one block of the source, up to the step `stop`, and the updates that it pays for. Return the time."""
        learner = self._learner
        pacer = learner.pacer
        learner.acting_seconds = 0.0
        if self._rounds is not None and self._take_rounds(self._rounds, stop, clock):
            return running_time()
        wanted = min(pacer.frequency - pacer.unspent_steps % pacer.frequency, stop - learner.env_steps)
        start = running_time()
        block = self.blocks.collect(learner, int(min(wanted, budget.block_steps)))
        collected = running_time()
        if budget.is_timed:
            budget.note_block(len(block.steps.env_ids), collected - start)
        self.is_mid_update = True
        self._see(block.steps, block.cuts)
        learner.store(block)
        learner.learn()
        if self._acting is not None:
            self._acting.sync(learner, wait=False)
        self.is_mid_update = False
        now = running_time()
        seconds = clock.seconds
        seconds["act"] += learner.acting_seconds
        seconds["env"] += collected - start - learner.acting_seconds
        seconds["learn"] += now - collected
        return now

    def sync(self, *, wait: bool) -> None:
        """Bring a source that acts with its own copies of the policy up to date."""
        if self._acting is not None:
            self._acting.sync(self._learner, wait=wait)

    def drain(self) -> None:
        """Store the steps that are still on their way."""
        for block in self._acting.drain() if self._acting else ():
            self._learner.store(block)

    def cut(self) -> Resumed:
        """Cut the running episodes as a time limit would. Return what another source needs to go on from here."""
        learner = self._learner
        self.drain()
        learner.pacer.is_mid_round = False
        streams = np.arange(learner.episodes.streams)
        learner.episodes.abandon(streams)
        for agent in learner.agents.values():
            agent.end_episode(streams)
        self._resumed = Resumed(self.blocks.state_dict(), seed_after(self._config, learner.env_steps))
        return self._resumed

    def reopen(self, config: Config) -> None:
        """Close the source, and open that of another stage. It has yet to be prepared and started."""
        self.close()
        self._config = config
        self._envs.use(config)
        self._take(open_source(config, self._envs))

    def state_dict(self) -> dict[str, Any]:
        return self.blocks.state_dict() if self._resumed is None else self._resumed.state

    def check_episodes_end(self, endless: EndlessWarning, since: int, *, is_finished: bool) -> None:
        """Warn if no training episode has ended since that step, and that is longer than one can last."""
        if self._learner.episodes.recent or self.name != "env":
            return
        spec = self.source.envs.spec if isinstance(self.source, VectorSource) else None
        expected = max(LONG_EPISODE, declared_time_limit(self._config, spec, in_evaluation=False))
        streams = self.source.num_envs if isinstance(self.source, VectorSource) else self._config.env_count
        steps_per_env = (self._learner.env_steps - since) // streams
        if steps_per_env > expected or (is_finished and endless.blocks_learning):
            endless.in_training(steps_per_env)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self.blocks.close()

    def _take(self, source: Any) -> None:
        self.source = source
        self.blocks = as_block_source(source)
        self._acting = self.blocks if isinstance(self.blocks, ActingSource) else None
        self._is_open = True

    def _take_rounds(self, rounds: Rounds, stop: int, clock: Clock) -> bool:
        """Do as several calls of `advance` would, if `rounds` can."""
        learner = self._learner
        start = running_time()
        self.is_mid_update = True
        steps = rounds.run(stop - learner.env_steps, start + _SECONDS_OF_ROUNDS)
        self.is_mid_update = False
        if steps is None:
            return False
        self._see(steps, NO_STREAMS)
        clock.seconds["act"] += learner.acting_seconds
        clock.seconds["learn"] += running_time() - start - learner.acting_seconds
        return True

    def _see(self, steps: Steps, cuts: Array) -> None:
        if self._watch is not None and self._watch.is_on:
            self._watch.see(steps, cuts)
        self.on_steps(steps, cuts)


def seed_after(config: Config, env_steps: int) -> int:
    """Return the seed of the episodes that replace those which were cut at this step."""
    return derive_seed(config.train.seed, 1_000 + env_steps)
