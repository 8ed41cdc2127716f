"""What runs in each Ray actor: some envs or games, and copies of the agents that only act."""

import pickle
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from relive.agents.common.remote_actor import PolicyUpdate, RemoteActor
from relive.config.loading import load_code
from relive.core.errors import NotFiniteError
from relive.core.steps import NO_STREAMS, Block, Steps
from relive.envs.workers.shipping import register_specs
from relive.train.assembly import limited_threads
from relive.train.sources.games import GameResult, Games, Plan, SelfPlaying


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
        self._plays_itself = isinstance(self._source, SelfPlaying)
        self._side = ""
        return self._source.observation_space, self._source.action_space

    def prepare(self, _opened: Any, packed: bytes, seed: int, env_seed: int | None, epsilon: float | None) -> str:
        """Build the agents that act, and return the id of this machine."""
        import ray  # It is an extra.

        self._actors = {side: RemoteActor(spec, seed) for side, spec in pickle.loads(packed).items()}
        if isinstance(self._source, Games | SelfPlaying):
            self._source.seat({side: actor.policy for side, actor in self._actors.items()})  # type: ignore[union-attr]
        self._exploration: dict[str, Any] = {} if epsilon is None else {"epsilon": epsilon}
        if env_seed is not None:
            self._source.restart(env_seed)
        return str(ray.get_runtime_context().get_node_id())

    def collect(self, _prepared: Any, updates: Mapping[str, PolicyUpdate], plan: Plan | None, turns: int) -> Shipment:
        """`updates` has the agents that are to act, by name. `plan` is a league's, or None while the last one holds."""
        source = self._source
        actors = {name: self._actors[name] for name in updates}
        if plan is not None:
            for actor in actors.values() if plan.side != self._side else ():
                actor.forget(np.arange(source.num_envs))
            self._side = plan.side
            source.follow(plan)
        for name, update in updates.items():
            actors[name].follow(replace(update, exploration=update.exploration._replace(**self._exploration)))
        turns_after_cuts = {name: [(NO_STREAMS, list[Steps]())] for name in actors}
        with limited_threads(1):
            for _ in range(turns):
                for name, steps in self._step(actors).items():
                    if len(source.cut_env_ids):
                        actors[name].forget(source.cut_env_ids)
                        turns_after_cuts[name].append((source.cut_env_ids + self._first_stream, []))
                    if len(steps.env_ids):
                        if not self._plays_itself:
                            actors[name].finish(steps)
                        turns_after_cuts[name][-1][1].append(replace(steps, env_ids=steps.env_ids + self._first_stream))
        blocks = [
            Block(Steps.joined(parts), [len(part.env_ids) for part in parts], cuts, name)
            for name in actors
            for cuts, parts in turns_after_cuts[name]
        ]
        return Shipment(blocks, source.take_results() if isinstance(source, Games) else [])

    def _step(self, actors: Mapping[str, RemoteActor]) -> dict[str, Steps]:
        source = self._source
        choosers = {name: actor.act for name, actor in actors.items()}
        try:
            if self._plays_itself:
                return {"": source.play()}
            return source.turn(choosers) if hasattr(source, "turn") else {"": source.collect(choosers[""])}
        except NotFiniteError as error:  # The source counts its envs from 0.
            cause = re.sub(r"(?<=of env )\d+", lambda env: str(int(env[0]) + self._first_stream), str(error))
            raise NotFiniteError(cause) from None

    def close(self) -> None:
        self._source.close()
