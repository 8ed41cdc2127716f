"""Spreads envs over worker processes, and replaces the workers that die or hang."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from relive.core import nested
from relive.core.cores import usable_cores
from relive.core.nested import Nested
from relive.core.seeding import derive_seed
from relive.envs.config import EnvConfig
from relive.envs.making.factory import EnvFactory
from relive.envs.vector.group import CopyError, Description, Stepped
from relive.envs.vector.infos import RESTARTED, Info, InfoKeys
from relive.envs.workers.cost import StepCost, count_workers
from relive.envs.workers.env_worker import EnvWorker
from relive.envs.workers.sendable import pack_array
from relive.envs.workers.shipping import pack
from relive.envs.workers.worker import WorkerError, stop_workers
from relive.spaces.batches import overwrite_rows

T = TypeVar("T")

# Imports and launching a game take far longer than a step, so `step_timeout` alone would be too strict.
_START_SECONDS = 120.0
# Purposes below this one seed the action spaces.
_FIRST_RESTART_PURPOSE = 10


class WorkerPool:
    """Acts as one `EnvGroup`. Each worker holds a run of neighbouring rows."""

    def __init__(
        self,
        factory: EnvFactory,
        ranks: range,
        config: EnvConfig,
        seed: int | None,
        *,
        cost: StepCost | None = None,
        isolate: bool = False,
    ) -> None:
        """With `isolate`, each env has a worker to itself. Otherwise the cost of a step decides how many there are."""
        self.isolates = isolate
        self._packed_factory = pack(factory)
        self._run_seed = seed
        self._ranks = ranks
        self._step_timeout = config.step_timeout or math.inf
        self._start_timeout = self._step_timeout + _START_SECONDS
        self._max_restarts = config.max_restarts
        self._restarts = 0
        self._seeds: list[int | None] = [None] * len(ranks)
        self._obs: Nested = None
        self._workers: list[EnvWorker] = []
        try:
            self._start(cost)
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Mapping[int, int | None], options: Info | None) -> tuple[Nested, list[Info]]:
        for row, seed in seeds.items():
            if seed is not None:
                self._seeds[row] = seed
        shares = [{row - rows.start: seeds[row] for row in rows if row in seeds} for rows in self._rows]
        for index, share in enumerate(shares):
            self._workers[index].ask("reset", share, options, timeout=self._step_timeout)
        results = []
        for index, share in enumerate(shares):
            try:
                results.append(self._workers[index].reply())
            except WorkerError as error:
                if len(share) < len(self._rows[index]):
                    # A restart would cut episodes that this call was told to leave alone.
                    raise self._named(index, error) from None
                results.append(self._restart(index, error, share, options))
        obs = nested.concatenate([obs for obs, _ in results])
        if len(seeds) < len(self._ranks):
            overwrite_rows(obs, [row for row in range(len(self._ranks)) if row not in seeds], self._obs)
        self._obs = obs
        return obs, [info for _, infos in results for info in infos]

    def step(self, actions: Nested, keys: InfoKeys) -> Stepped:
        for worker, rows in zip(self._workers, self._rows, strict=True):
            own = slice(rows.start, rows.stop)
            share = pack_array(actions[own]) if type(actions) is np.ndarray else nested.take(actions, own)
            worker.ask("step", share, keys, timeout=self._step_timeout)
        parts = []
        rewards, infos, endings = [], {}, {}
        for index, rows in enumerate(self._rows):
            try:
                part = self._workers[index].stepped()
            except WorkerError as error:
                part = self._cut(index, error)
            parts.append(part)
            rewards += part.rewards
            for row, info in part.infos.items():
                infos[rows[row]] = info
            for row, ending in part.endings.items():
                endings[rows[row]] = ending
        self._obs = nested.concatenate([part.obs for part in parts])
        next_obs = nested.concatenate([part.next_obs for part in parts]) if endings else self._obs
        return Stepped(self._obs, next_obs, rewards, infos, endings)

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        for worker in self._workers:
            worker.ask("call", name, args, kwargs, timeout=self._start_timeout)
        return [result for results in self._replies() for result in results]

    def apply(self, function: Callable[..., T], args: Sequence[Any]) -> T:
        self._workers[0].ask("apply", function, args, timeout=self._start_timeout)
        try:
            result: T = self._workers[0].reply()
        except WorkerError as error:
            raise self._named(0, error) from None
        return result

    def set_attr(self, name: str, values: Sequence[Any]) -> None:
        for worker, rows in zip(self._workers, self._rows, strict=True):
            worker.ask("set_attr", name, values[rows.start : rows.stop], timeout=self._start_timeout)
        self._replies()

    def close(self) -> None:
        workers, self._workers = self._workers, []
        stop_workers(workers)

    def _start(self, cost: StepCost | None) -> None:
        num_envs, cores = len(self._ranks), usable_cores()
        self._workers.extend(EnvWorker() for _ in range(min(num_envs, cores)))
        if cost is None and num_envs > cores and not self.isolates:
            cost = self._measure()
        count = count_workers(cost, num_envs, cores)
        self._workers.extend(EnvWorker() for _ in range(count - len(self._workers)))
        self._rows = [range(*ends) for ends in pairwise(num_envs * index // count for index in range(count + 1))]
        for index in range(count):
            self._ask_to_build(index)
        self.description: Description
        self.description, *others = self._descriptions()
        for other in others:
            self.description.require_same_spaces(other)
        for index in range(count):
            self._share_observations(index)

    def _descriptions(self) -> list[Description]:
        """Wait for every worker to build its envs. If only some fail, they may compete for a port or a file."""
        descriptions: list[Description] = []
        errors: list[WorkerError] = []
        for index, worker in enumerate(self._workers):
            try:
                descriptions.append(worker.reply())
            except WorkerError as error:
                errors.append(self._named(index, error))
        if errors and descriptions:
            raise CopyError.of(errors[0]) from errors[0]
        if errors:
            raise errors[0]
        return descriptions

    def _measure(self) -> StepCost | None:
        """In a worker, since this env may have been sent there because it crashes."""
        try:
            self._workers[0].ask("measure", self._packed_factory, self._ranks.start)
            cost: StepCost | None = self._workers[0].reply()
        except WorkerError:
            self._replace(0)
            return None
        return cost

    def _cut(self, index: int, error: WorkerError) -> Stepped:
        """Stand in for the lost step with a truncation at the last observation, marked as no transition."""
        rows = self._rows[index]
        count = len(rows)
        obs, infos = self._restart(index, error, None, None)
        marked = {row: info | {RESTARTED: True} for row, info in enumerate(infos)}
        last_obs = nested.take(self._obs, slice(rows.start, rows.stop))
        return Stepped(obs, last_obs, [0.0] * count, marked, {row: (False, True, {}) for row in range(count)})

    def _restart(
        self, index: int, error: WorkerError, seeds: Mapping[int, int | None] | None, options: Info | None
    ) -> tuple[Nested, list[Info]]:
        """Replace a worker until one resets its envs, and return what that reset gave."""
        while self._restarts < self._max_restarts:
            self._restarts += 1
            count = f"Restart {self._restarts} of at most {self._max_restarts}"
            warnings.warn(f"{count}. {self._named(index, error)}", RuntimeWarning, stacklevel=2)
            worker = self._replace(index)
            try:
                self._ask_to_build(index)
                self.description.require_same_spaces(worker.reply())
                self._share_observations(index)
                worker.ask("reset", self._restart_seeds(index, seeds or {}), options, timeout=self._start_timeout)
                result: tuple[Nested, list[Info]] = worker.reply()
            except WorkerError as next_error:
                error = next_error
            else:
                return result
        raise WorkerError(
            f"No restart is left (env.max_restarts is {self._max_restarts}). {self._named(index, error)}"
        ) from None

    def _restart_seeds(self, index: int, given: Mapping[int, int | None]) -> dict[int, int | None]:
        """Stay repeatable, but do not replay the episodes that led to the fault."""
        seeds = {}
        for local_row, row in enumerate(self._rows[index]):
            seeds[local_row], original = given.get(local_row), self._seeds[row]
            if seeds[local_row] is None and original is not None:
                seeds[local_row] = derive_seed(original, _FIRST_RESTART_PURPOSE + self._restarts)
        return seeds

    def _replace(self, index: int) -> EnvWorker:
        stop_workers([self._workers[index]])
        self._workers[index] = EnvWorker()
        return self._workers[index]

    def _ask_to_build(self, index: int) -> None:
        ranks = [self._ranks[row] for row in self._rows[index]]
        self._workers[index].ask("build", self._packed_factory, ranks, self._run_seed, timeout=self._start_timeout)

    def _share_observations(self, index: int) -> None:
        space = self.description.observation_space
        self._workers[index].share_observations(space, len(self._rows[index]), self._start_timeout)

    def _replies(self) -> list[Any]:
        replies = []
        for index, worker in enumerate(self._workers):
            try:
                replies.append(worker.reply())
            except WorkerError as error:
                raise self._named(index, error) from None
        return replies

    def _named(self, index: int, error: WorkerError) -> WorkerError:
        rows = self._rows[index]
        envs = f"env {rows[0]}" if len(rows) == 1 else f"envs {rows[0]} to {rows[-1]}"
        return WorkerError(f"The worker of {envs} {error}".rstrip())
