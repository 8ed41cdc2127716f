"""A run's Ray actors: starting them, asking them for blocks, and replacing those that die."""

import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np

from relive.agents.common.remote_actor import ActorSpec, PolicyUpdate
from relive.config.schema import Config
from relive.core.errors import InputError, NotFiniteError
from relive.core.seeding import derive_seed
from relive.envs.workers.shipping import registered_specs
from relive.envs.workers.worker import WorkerError
from relive.remote.cluster.collector import Block, Collector


@dataclass
class Member:
    number: int
    ranks: range
    handle: Any = None
    ready: Any = None
    """The last call of its start, which a block depends on, so that a failed start shows there."""
    plan: Any = None
    deadline: float = 0.0


class Crew:
    """Each member has at most one block on its way."""

    def __init__(self, ray: Any, config: Config, open_source: Callable[[range], Any]) -> None:
        assert config.ray is not None
        self._ray, self._config, self._settings = ray, config, config.ray
        self._class = ray.remote(num_cpus=config.ray.cpus_per_actor)(Collector)
        self._arguments = (config.imports, config.code_paths), registered_specs(), cloudpickle.dumps(open_source)
        shares = np.array_split(np.arange(config.env_count), config.ray.actors)
        self.members = [Member(number, range(share[0], share[-1] + 1)) for number, share in enumerate(shares)]
        self.busy: dict[Any, Member] = {}
        self.restarts = 0

    def open(self) -> Any:
        """Start the envs, and return their spaces."""
        for member in self.members:
            self._open(member)
        return self._all_ready()[0]

    def prepare(self, recipes: Mapping[str, ActorSpec], env_seed: int | None) -> None:
        self._recipes = cloudpickle.dumps(recipes)
        self._seed = self._config.train.seed if env_seed is None else env_seed
        for member in self.members:
            self._prepare(member, env_seed)
        self._all_ready()

    def dispatch(self, orders: Callable[[], PolicyUpdate], plan: Any, turns: int) -> None:
        """Ask every idle member for a block."""
        if idle := [member for member in self.members if member not in self.busy.values()]:
            shared = self._ray.put(orders())
            news = self._ray.put(plan) if any(member.plan is not plan for member in idle) else None
            for member in idle:
                block = member.handle.collect.remote(member.ready, shared, None if member.plan is plan else news, turns)
                self.busy[block], member.plan, member.deadline = member, plan, time.monotonic() + self._settings.timeout

    def receive(self, timeout: float) -> list[tuple[Member, Block | None]]:
        """Return the blocks that have come. None stands for a member that was replaced, with its episodes."""
        ray, arrived = self._ray, list[tuple[Member, Block | None]]()
        ray.wait(list(self.busy), timeout=timeout)
        ready, _ = ray.wait(list(self.busy), num_returns=len(self.busy), timeout=0)
        for reference, member in list(self.busy.items()):
            if reference in ready or time.monotonic() > member.deadline:
                del self.busy[reference]
                try:
                    arrived.append((member, self._get(reference, 10.0 if reference in ready else 0.1)))
                except WorkerError as error:
                    self._replace(member, str(error))
                    arrived.append((member, None))
        return arrived

    def close(self) -> None:
        started = [member.handle for member in self.members if member.handle is not None]
        with suppress(self._ray.exceptions.RayError):
            self._ray.wait([handle.close.remote() for handle in started], num_returns=len(started), timeout=5)
            for handle in started:
                self._ray.kill(handle)

    def _open(self, member: Member) -> None:
        member.handle, member.plan = self._class.remote(), None
        member.ready = member.handle.open.remote(*self._arguments, member.ranks)

    def _prepare(self, member: Member, env_seed: int | None) -> None:
        epsilon = 0.4 ** (1 + 7 * member.number / max(len(self.members) - 1, 1))
        seed = derive_seed(derive_seed(self._seed, self.restarts), member.number)
        member.ready = member.handle.prepare.remote(
            member.ready, self._recipes, seed, env_seed, epsilon if self._settings.epsilon_ladder else None
        )

    def _replace(self, member: Member, cause: str) -> None:
        self._ray.kill(member.handle)
        if self.restarts >= self._config.env.max_restarts:
            raise WorkerError(f"Ray actor {member.number} failed, and env.max_restarts are used up. {cause}")
        self.restarts += 1
        warnings.warn(f"Ray actor {member.number} is restarted, and its episodes are cut. {cause}", stacklevel=2)
        self._open(member)
        self._prepare(member, derive_seed(self._seed, 2_000 + self.restarts))

    def _all_ready(self) -> list[Any]:
        return [self._get(member.ready, self._settings.timeout) for member in self.members]

    def _get(self, reference: Any, timeout: float) -> Any:
        try:
            return self._ray.get(reference, timeout=timeout)
        except self._ray.exceptions.GetTimeoutError:
            cause = "It hangs, or the cluster has no free CPU for it."
            raise WorkerError(f"No answer came within ray.timeout, {self._settings.timeout:g} s. {cause}") from None
        except self._ray.exceptions.RayError as error:
            if isinstance(original := getattr(error, "cause", None), InputError | NotFiniteError):
                raise original from None
            raise WorkerError(str(error)) from None
