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
from relive.remote.cluster.collector import Collector, Shipment
from relive.remote.cluster.ray_uploads import code_paths_on_hosts
from relive.train.sources.games import Plan

_SECONDS_FOR_A_VERDICT = 120.0
"""Ray takes about a minute to give up on a machine that has gone silent."""


@dataclass
class ActorSlot:
    """One actor's share of the envs, which outlives the actor if that is replaced."""

    number: int
    ranks: range
    handle: Any = None
    ready: Any = None
    """The last call of its start, which a block depends on, so that a failed start shows there. It gives the id of the
    actor's machine."""
    is_reserved: bool = True
    """Whether it has CPUs of its own."""
    plan: Plan | None = None
    deadline: float = 0.0


class ActorPool:
    """The Ray actors of a run. Each has at most one shipment on its way."""

    def __init__(self, ray: Any, config: Config, open_source: Callable[[range], Any]) -> None:
        assert config.ray is not None
        self._ray, self._config, self._settings = ray, config, config.ray
        self._class = ray.remote(num_cpus=config.ray.cpus_per_actor)(Collector)
        code = config.imports, [*code_paths_on_hosts(config), *config.code_paths]
        self._arguments = code, registered_specs(), cloudpickle.dumps(open_source)
        shares = np.array_split(np.arange(config.env_count), config.ray.actors)
        self.slots = [ActorSlot(number, range(share[0], share[-1] + 1)) for number, share in enumerate(shares)]
        self.busy: dict[Any, ActorSlot] = {}
        self.restarts = 0
        self._failures = 0
        """The restarts that count against `env.max_restarts`. Those after the loss of a machine do not."""

    def open(self) -> Any:
        """Start the envs, and return their spaces."""
        for slot in self.slots:
            self._open(slot)
        return self._all_ready()[0]

    def prepare(self, specs: Mapping[str, ActorSpec], env_seed: int | None) -> None:
        self._specs = cloudpickle.dumps(specs)
        self._seed = self._config.train.seed if env_seed is None else env_seed
        for slot in self.slots:
            self._prepare(slot, env_seed)
        self._all_ready()

    def dispatch(self, updates: Callable[[], Mapping[str, PolicyUpdate]], plan: Plan | None, turns: int) -> None:
        """Ask every idle actor for a shipment."""
        if idle := [slot for slot in self.slots if slot not in self.busy.values()]:
            shared = self._ray.put(updates())
            new_plan = self._ray.put(plan) if any(slot.plan is not plan for slot in idle) else None
            for slot in idle:
                block = slot.handle.collect.remote(slot.ready, shared, None if slot.plan is plan else new_plan, turns)
                self.busy[block] = slot
                slot.plan = plan
                slot.deadline = time.monotonic() + self._settings.timeout

    def receive(self, timeout: float) -> list[tuple[ActorSlot, Shipment | None]]:
        """Return the shipments that have come. None stands for an actor that was replaced, with its episodes."""
        ray, arrived = self._ray, list[tuple[ActorSlot, Shipment | None]]()
        ray.wait(list(self.busy), timeout=timeout)
        ready, _ = ray.wait(list(self.busy), num_returns=len(self.busy), timeout=0)
        for reference, slot in list(self.busy.items()):
            if reference in ready or time.monotonic() > slot.deadline:
                del self.busy[reference]
                try:
                    arrived.append((slot, self._get(reference, 10.0 if reference in ready else 0.1)))
                except WorkerError as error:
                    self._replace(slot, str(error), is_silent=reference not in ready)
                    arrived.append((slot, None))
        return arrived

    def close(self) -> None:
        started = [slot.handle for slot in self.slots if slot.handle is not None]
        with suppress(self._ray.exceptions.RayError):
            self._ray.wait([handle.close.remote() for handle in started], num_returns=len(started), timeout=5)
            for handle in started:
                self._ray.kill(handle)

    def _open(self, slot: ActorSlot) -> None:
        options = {} if slot.is_reserved else {"num_cpus": 0, "scheduling_strategy": "SPREAD"}
        slot.handle, slot.plan = self._class.options(**options).remote(), None
        slot.ready = slot.handle.open.remote(*self._arguments, slot.ranks)

    def _prepare(self, slot: ActorSlot, env_seed: int | None) -> None:
        epsilon = 0.4 ** (1 + 7 * slot.number / max(len(self.slots) - 1, 1))
        seed = derive_seed(derive_seed(self._seed, self.restarts), slot.number)
        slot.ready = slot.handle.prepare.remote(
            slot.ready, self._specs, seed, env_seed, epsilon if self._settings.epsilon_ladder else None
        )

    def _replace(self, slot: ActorSlot, cause: str, *, is_silent: bool) -> None:
        if self._lost_its_machine(slot, 0.0 if is_silent else _SECONDS_FOR_A_VERDICT):
            slot.is_reserved = self._has_cpus_for(slot)
            cause = "Its machine was lost." + " It now shares a CPU, as none is free." * (not slot.is_reserved)
        else:
            self._failures += 1
        self._ray.kill(slot.handle)
        if self._failures > self._config.env.max_restarts:
            raise WorkerError(f"Ray actor {slot.number} failed, and env.max_restarts are used up. {cause}")
        self.restarts += 1
        warnings.warn(f"Ray actor {slot.number} is restarted, and its episodes are cut. {cause}", stacklevel=2)
        self._open(slot)
        self._prepare(slot, derive_seed(self._seed, 2_000 + self.restarts))

    def _lost_its_machine(self, slot: ActorSlot, patience: float) -> bool:
        """A broken connection looks like a crash, so wait up to `patience` seconds until Ray knows which it was."""
        ray, deadline = self._ray, time.monotonic() + patience
        while (seconds := deadline - time.monotonic()) > 0:
            try:
                ray.get(slot.handle.__ray_ready__.remote(), timeout=seconds)
            except ray.exceptions.ActorUnavailableError:
                time.sleep(0.5)
                continue
            except ray.exceptions.RayError:
                pass
            break
        with suppress(ray.exceptions.RayError):
            machine = ray.get(slot.ready, timeout=0.1)
            return not any(node["Alive"] and node["NodeID"] == machine for node in ray.nodes())
        return False

    def _has_cpus_for(self, slot: ActorSlot) -> bool:
        """An actor that waited for CPUs which no machine has any more would hold up the run for ever."""
        wanted = self._settings.cpus_per_actor
        if not wanted:
            return True
        room = sum(node["Resources"].get("CPU", 0) // wanted for node in self._ray.nodes() if node["Alive"])
        others = sum(each.is_reserved for each in self.slots if each is not slot)
        return bool(others < room and self._ray.available_resources().get("CPU", 0) >= wanted)

    def _all_ready(self) -> list[Any]:
        return [self._get(slot.ready, self._settings.timeout) for slot in self.slots]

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
