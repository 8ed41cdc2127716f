"""What runs in each Ray actor: some envs or games, and copies of the agents that only act."""

import pickle
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from relive.agents.common.remote_actor import PolicyUpdate, RemoteActor
from relive.config.loading import load_code
from relive.core.errors import NotFiniteError
from relive.core.steps import NO_STREAMS, Block, Steps
from relive.envs.workers.shipping import register_specs
from relive.train.assembly import limited_threads
from relive.train.sources.games import GameResult, Games, Plan


class Shipment(NamedTuple):
    """An actor's answer. Its turns are joined, as a few large arrays travel far more cheaply than many small ones."""

    blocks: list[Block]
    """Each cut starts a new one."""
    results: list[GameResult]


class Collector:
    """Packed arguments come from the trainer, and are unpacked only once the user's code is imported."""

    def open(self, code: tuple[Sequence[str], Sequence[str]], specs: list[bytes], packed: bytes, ranks: range) -> Any:
        """Start the envs, and return their spaces."""
        load_code(*code)
        register_specs(specs)
        self._source = pickle.loads(packed)(ranks)
        self._first_stream = ranks.start * self._source.num_envs // len(ranks)
        self._side = ""
        return self._source.observation_space, self._source.action_space

    def prepare(self, _opened: Any, packed: bytes, seed: int, env_seed: int | None, epsilon: float | None) -> None:
        self._actors = {side: RemoteActor(spec, seed) for side, spec in pickle.loads(packed).items()}
        if isinstance(self._source, Games):
            self._source.seat({side: actor.policy for side, actor in self._actors.items()})  # type: ignore[attr-defined]
        self._exploration: dict[str, Any] = {} if epsilon is None else {"epsilon": epsilon}
        if env_seed is not None:
            self._source.restart(env_seed)

    def collect(self, _prepared: Any, update: PolicyUpdate, plan: Plan | None, turns: int) -> Shipment:
        """`plan` is a league's, or None while the last one holds."""
        source = self._source
        if plan is not None:
            if plan.side != self._side:
                self._actors[plan.side].forget(np.arange(source.num_envs))
            self._side = plan.side
            source.follow(plan)
        actor = self._actors[self._side]
        actor.follow(replace(update, exploration=update.exploration._replace(**self._exploration)))
        turns_after_cuts = [(NO_STREAMS, list[Steps]())]
        with limited_threads(1):
            for _ in range(turns):
                steps = self._step(actor)
                if len(source.cut_env_ids):
                    actor.forget(source.cut_env_ids)
                    turns_after_cuts.append((source.cut_env_ids + self._first_stream, []))
                if len(steps.env_ids):
                    actor.finish(steps)
                    turns_after_cuts[-1][1].append(replace(steps, env_ids=steps.env_ids + self._first_stream))
        blocks = [
            Block(Steps.joined(parts), [len(part.env_ids) for part in parts], cuts) for cuts, parts in turns_after_cuts
        ]
        return Shipment(blocks, source.take_results() if isinstance(source, Games) else [])

    def _step(self, actor: RemoteActor) -> Steps:
        try:
            return self._source.collect(actor.act)
        except NotFiniteError as error:  # The source counts its envs from 0.
            cause = re.sub(r"(?<=of env )\d+", lambda env: str(int(env[0]) + self._first_stream), str(error))
            raise NotFiniteError(cause) from None

    def close(self) -> None:
        self._source.close()
