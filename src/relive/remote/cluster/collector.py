"""What runs in each Ray actor: some envs or games, and copies of the agents that only act."""

import pickle
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from relive.agents.common.remote_actor import PolicyUpdate, RemoteActor
from relive.config.loading import load_code
from relive.core import nested
from relive.core.errors import NotFiniteError
from relive.core.nested import Array
from relive.core.steps import Steps
from relive.envs.workers.shipping import register_specs
from relive.train.assembly import limited_threads

Turn = tuple[Array, Steps]
"""The streams that were cut, and the steps that came after that."""


@dataclass
class Block:
    """Many turns in a few large arrays, which travel far more cheaply than many small ones."""

    steps: Steps
    sizes: list[int]
    cuts: dict[int, Array]
    results: list[Any]
    """Of a league's finished games."""

    def turns(self) -> Iterator[Turn]:
        start = 0
        for turn, size in enumerate(self.sizes):
            steps = self.steps.rows(slice(start, start + size)) if size else Steps.none()
            yield self.cuts.get(turn, np.zeros(0, np.int64)), steps
            start += size

    @property
    def nbytes(self) -> int:
        arrays = tuple(getattr(self.steps, name) for name in Steps.__slots__)
        return sum(getattr(leaf, "nbytes", 0) for _, leaf in nested.named_leaves(arrays, ""))


class Collector:
    """Packed arguments come from the trainer, and are unpacked only once the user's code is imported."""

    def open(self, code: tuple[Sequence[str], Sequence[str]], specs: list[bytes], packed: bytes, ranks: range) -> Any:
        """Start the envs, and return their spaces."""
        load_code(*code)
        register_specs(specs)
        self._source = pickle.loads(packed)(ranks)
        self._first_stream = ranks.start * self._source.num_envs // len(ranks)
        return [getattr(self._source, key, None) for key in ("observation_space", "action_space")]

    def prepare(self, _opened: Any, packed: bytes, seed: int, env_seed: int | None, epsilon: float | None) -> None:
        self._actors = {side: RemoteActor(recipe, seed) for side, recipe in pickle.loads(packed).items()}
        self._source.prepare(self._actors)
        self._exploration: dict[str, Any] = {} if epsilon is None else {"epsilon": epsilon}
        if env_seed is not None:
            self._source.restart(env_seed)

    def collect(self, _prepared: Any, orders: PolicyUpdate, plan: Any, turns: int) -> Block:
        """`plan` is a league's, or None while the last one holds."""
        source = self._source
        if plan is not None:
            if plan.side != source.side:
                self._actors[plan.side].forget(np.arange(source.num_envs))
            source.follow(plan)
        actor, parts, cuts = self._actors[source.side], [], {}
        actor.follow(replace(orders, exploration=orders.exploration._replace(**self._exploration)))
        with limited_threads(1, fused=True):
            for turn in range(turns):
                steps = self._step(actor)
                if len(source.cut_env_ids):
                    actor.forget(source.cut_env_ids)
                    cuts[turn] = source.cut_env_ids + self._first_stream
                if len(steps.env_ids):
                    actor.finish(steps)
                parts.append(replace(steps, env_ids=steps.env_ids + self._first_stream))
        results = source.take_results() if hasattr(source, "take_results") else []
        return Block(Steps.joined(parts), [len(steps.env_ids) for steps in parts], cuts, results)

    def _step(self, actor: RemoteActor) -> Steps:
        try:
            return self._source.collect(actor.act)
        except NotFiniteError as error:  # The source counts its envs from 0.
            cause = re.sub(r"(?<=of env )\d+", lambda env: str(int(env[0]) + self._first_stream), str(error))
            raise NotFiniteError(cause) from None

    def close(self) -> None:
        self._source.close()


def merged_turns(blocks: Mapping[int, Block]) -> Iterator[Turn]:
    """Join the same turn of several actors, in the actors' order."""
    for turns in zip(*(blocks[number].turns() for number in sorted(blocks)), strict=True):
        yield np.concatenate([cuts for cuts, _ in turns]), Steps.joined([steps for _, steps in turns])
