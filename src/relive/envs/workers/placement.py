"""Decides where envs run: in this process, in shared workers, or in a process each."""

import multiprocessing
import warnings
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from gymnasium.vector import VectorEnv

from relive.core.cores import usable_cores
from relive.core.errors import InputError
from relive.envs.config import EnvConfig
from relive.envs.making.factory import EnvFactory
from relive.envs.making.registration import RETRO_ENTRY_POINT
from relive.envs.vector.group import CopyError, EnvGroup, is_well_known
from relive.envs.vector.same_step import SameStepVectorEnv
from relive.envs.workers.cost import measure_step, workers_pay
from relive.envs.workers.pool import WorkerPool
from relive.envs.workers.probe import find_sharing
from relive.envs.workers.sharing import Sharing
from relive.envs.workers.shipping import ShippingError
from relive.envs.workers.worker import WorkerError

_OUTSIDE_THE_PROCESS = (
    'If copies share a port or a file, give each its own in env.kwargs, as in port: "5000 + rank" or path: '
    '"save{rank}".'
)
_ONE_COPY = "To run only one copy, set system.num_envs to 1 and train.eval_episodes to 0."

_opened: WeakKeyDictionary[VectorEnv[Any, Any, Any], EnvFactory] = WeakKeyDictionary()
"""A new env may clash with these, as evaluation's does with training's."""
_opened_here: set[str] = set()
"""The names of envs that this process has held. Some emulators cannot start a second time, even after `close`."""


def open_envs(factory: EnvFactory, ranks: range, config: EnvConfig, seed: int | None) -> SameStepVectorEnv:
    """Open the envs as `config.mode` and `config.isolate` say."""
    others = {envs: made_by for envs, made_by in _opened.items() if not envs.closed and _same_env(made_by, factory)}
    here = next((made_by for envs, made_by in others.items() if envs.metadata["relive_mode"] == "sync"), None)
    try:
        group = _open_group(factory, ranks, config, seed, here)
    except Exception as error:
        if isinstance(error, CopyError) or (others and not isinstance(error, InputError)):
            way_on = "Set env.isolate to true to give each a process. " if config.isolate is False else ""
            cause = str(error) if isinstance(error, CopyError) else str(CopyError.of(error))
            raise InputError(
                f"A copy of {factory.name} cannot start while another is open ({cause}). "
                f"{way_on}{_OUTSIDE_THE_PROCESS} {_ONE_COPY}"
            ) from error
        raise
    envs = SameStepVectorEnv(group, ranks, "async" if isinstance(group, WorkerPool) else "sync", seed)
    envs.metadata["relive_isolated"] = isinstance(group, WorkerPool) and group.isolates
    _opened[envs] = factory
    if isinstance(group, EnvGroup):
        _opened_here.add(factory.name)
    return envs


def is_isolated(factory: EnvFactory, config: EnvConfig) -> bool:
    """Return whether each copy is known to get a process of its own, without any trial."""
    # stable-retro allows one emulator in a process, whichever game it plays.
    is_emulator = getattr(factory.source, "entry_point", None) == RETRO_ENTRY_POINT
    return config.isolate is True or (config.isolate == "auto" and is_emulator)


def _open_group(
    factory: EnvFactory, ranks: range, config: EnvConfig, seed: int | None, here: EnvFactory | None
) -> EnvGroup | WorkerPool:
    """`here` made a copy that is open in this process already."""
    # Only an env in a worker can be given up on, and a hang must cut no other env's episode.
    if is_isolated(factory, config) or (config.step_timeout is not None and config.mode != "sync"):
        return _start_workers(factory, ranks, config, seed, isolate=True)
    if config.isolate is False:
        return _open_together(factory, ranks, config, seed)
    would_share = len(ranks) > usable_cores() if config.mode == "async" else len(ranks) > 1 or here is not None
    sharing = find_sharing(factory, ranks.start, beside=here) if would_share and not is_well_known(factory) else None
    if sharing is not None:
        return _open_apart(factory, ranks, config, seed, sharing)
    try:
        return _open_together(factory, ranks, config, seed)
    except CopyError as error:
        evidence = f"a second copy fails while one is open ({error})"
        return _open_apart(factory, ranks, config, seed, Sharing("exclusive", evidence))
    except InputError:
        raise
    except Exception as error:
        if factory.name in _opened_here:
            evidence = f"a second copy fails in the process of the first ({CopyError.of(error)})"
            with suppress(WorkerError, ShippingError):
                return _open_apart(factory, ranks, config, seed, Sharing("exclusive", evidence))
        raise


def _open_together(factory: EnvFactory, ranks: range, config: EnvConfig, seed: int | None) -> EnvGroup | WorkerPool:
    if config.mode == "async":
        return _start_workers(factory, ranks, config, seed, isolate=False)
    if config.mode == "auto" and len(ranks) > 1 and not multiprocessing.current_process().daemon:
        cost = measure_step(factory, ranks.start)
        if workers_pay(cost, len(ranks), usable_cores()):
            try:
                return WorkerPool(factory, ranks, config, seed, cost=cost)
            except ShippingError as error:
                warnings.warn(f"The envs run in this process, though workers would be faster. {error}", stacklevel=5)
    return EnvGroup(factory, ranks, seed)


def _open_apart(
    factory: EnvFactory, ranks: range, config: EnvConfig, seed: int | None, sharing: Sharing
) -> EnvGroup | WorkerPool:
    """Give each env a process if that is possible and allowed, and say why."""
    finding = f"Copies of {factory.name} {'share state' if sharing.kind == 'state' else 'clash'}: {sharing.evidence}."
    if sharing.kind == "state" and config.mode == "sync":
        remedy = "They stay in this process, since the mode is sync. Set env.isolate to true to give each its own."
        warnings.warn(f"{finding} {remedy}", stacklevel=5)
        return EnvGroup(factory, ranks, seed)
    try:
        pool = _start_workers(factory, ranks, config, seed, isolate=True)
    except ShippingError as error:
        remedy = f"env.isolate cannot give each a process. {error} Keep all state on the env's instance."
        if sharing.kind == "exclusive":
            raise ShippingError(f"{finding} {remedy} {_ONE_COPY}") from error
        warnings.warn(f"{finding} {remedy}", stacklevel=5)
        return EnvGroup(factory, ranks, seed)
    remedy = "Each now runs in a process of its own; set env.isolate to true to skip this check."
    warnings.warn(f"{finding} {remedy} {_OUTSIDE_THE_PROCESS}", stacklevel=5)
    return pool


def _start_workers(
    factory: EnvFactory, ranks: range, config: EnvConfig, seed: int | None, *, isolate: bool
) -> WorkerPool:
    if multiprocessing.current_process().daemon:
        raise ShippingError("A daemon process cannot start env workers; use mode 'sync'.")
    return WorkerPool(factory, ranks, config, seed, isolate=isolate)


def _same_env(one: EnvFactory, other: EnvFactory) -> bool:
    return one.source is other.source
