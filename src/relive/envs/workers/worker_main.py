"""What runs inside a worker process: answer the parent's requests until it closes or dies."""

import faulthandler
import multiprocessing
import os
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, Protocol

from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Nested
from relive.envs.making.global_generators import seed_global_generators
from relive.envs.vector.group import CopyError, Description, EnvGroup
from relive.envs.vector.infos import Info, InfoKeys
from relive.envs.workers.channel import Channel
from relive.envs.workers.cost import StepCost, measure_step
from relive.envs.workers.sendable import encode, keep_sendable, unpack_array
from relive.envs.workers.shared import SharedBlock
from relive.envs.workers.shipping import PackedFactory, ShippingError, unpack

# Long enough for an idle worker to close its envs, which may own processes of their own.
_ORPHAN_GRACE_SECONDS = 1.0
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
"""These reach a whole process group or job, and the parent wants to save before it stops its workers."""


class Host(Protocol):
    """Has a method for each request."""

    def close(self) -> None: ...


def serve(host: Host, connection: Connection, stack_dumps: Connection) -> None:
    """Reply to each `(name, args)` with `("ok", result)`, `("refused", error)` or `("failed", traceback)`."""
    _prepare_process(stack_dumps)
    channel = Channel(connection)
    try:
        while True:
            name, args = pickle.loads(channel.receive())
            if name == "close":
                break
            channel.send(_answer(host, name, args))
    except (EOFError, OSError):
        pass  # The parent is gone.
    finally:
        try:
            host.close()
        finally:
            if not _parent_lives():
                kill_descendants(os.getpid())


class EnvHost:
    """Holds a worker's envs. Requests without a method here go straight to their group."""

    def __init__(self, block: SharedBlock) -> None:
        self._block = block
        self._shared: tuple[Nested, Nested] | None = None
        self._group: EnvGroup | None = None

    @property
    def group(self) -> EnvGroup:
        assert self._group is not None
        return self._group

    def measure(self, packed_factory: PackedFactory, rank: int) -> StepCost | None:
        return measure_step(unpack(packed_factory), rank)

    def build(self, packed_factory: PackedFactory, ranks: Sequence[int], seed: int | None) -> Description:
        if seed is not None:
            seed_global_generators(seed)  # For what a module draws as it is imported.
        self._group = EnvGroup(unpack(packed_factory), ranks, seed)
        return self.group.description._replace(metadata=keep_sendable(self.group.description.metadata))

    def reset(self, seeds: Mapping[int, int | None], options: Info | None) -> tuple[Nested, list[Info]]:
        if (seed := seeds.get(0)) is not None:
            seed_global_generators(seed)
        obs, infos = self.group.reset(seeds, options)
        return obs, [keep_sendable(info) for info in infos]

    def share(self, count: int) -> None:
        """From now on, leave the `obs` and `next_obs` of each step in the block."""
        self._shared = self._block.batches(self.group.description.observation_space, count)

    def step(self, actions: Nested, keys: InfoKeys) -> tuple[Any, ...]:
        """Return a `Stepped` as a plain tuple, which pickles faster. Shared observations are None in it."""
        obs, next_obs, rewards, infos, endings = self.group.step(unpack_array(actions), keys)
        if self._shared is not None:
            nested.put(self._shared[0], ..., obs)
            if endings:
                nested.put(self._shared[1], ..., next_obs)
            obs = next_obs = None
        for row, info in infos.items():
            infos[row] = keep_sendable(info)
        for row, (terminated, truncated, info) in endings.items():
            endings[row] = terminated, truncated, keep_sendable(info)
        return obs, next_obs, rewards, infos, endings

    def close(self) -> None:
        if self._group is not None:
            self._group.close()


def _answer(host: Any, name: str, args: Sequence[Any]) -> bytes:
    try:
        return encode(("ok", getattr(host if hasattr(host, name) else host.group, name)(*args)))
    except InputError as error:
        # The user's own subclass may not unpickle in the parent.
        kind = next(kind for kind in (ShippingError, CopyError, InputError) if isinstance(error, kind))
        return encode(("refused", kind(str(error))))
    except Exception:
        return encode(("failed", traceback.format_exc()))


def _prepare_process(stack_dumps: Connection) -> None:
    _outlast_stop_signals()
    if os.name == "posix":
        # Both work without the GIL, so they also show a crash or a hang inside compiled code.
        faulthandler.enable(stack_dumps.fileno(), all_threads=False)
        faulthandler.register(signal.SIGUSR1, stack_dumps.fileno(), all_threads=False)
    # The parent keeps its own flag, and so still ends us when it exits. This lets envs start processes.
    multiprocessing.current_process().daemon = False
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _outlast_stop_signals() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A game that an env starts would inherit SIG_IGN, and the env could no longer terminate it.
    handled = [number for number in STOP_SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
    for number in handled:
        signal.signal(number, lambda *_: None)
    if os.name == "posix":
        for number in handled:
            signal.siginterrupt(number, False)
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _parent_lives() -> bool:
    parent = multiprocessing.parent_process()
    assert parent is not None
    # A process that the parent forked can keep its sentinel open, so watch for adoption too.
    return parent.is_alive() and (os.name != "posix" or os.getppid() == parent.pid)


def _exit_with_parent() -> None:
    while _parent_lives():
        time.sleep(0.5)
    time.sleep(_ORPHAN_GRACE_SECONDS)
    with suppress(Exception):
        kill_descendants(os.getpid())
    os._exit(1)


def kill_descendants(pid: int) -> None:
    """End what a worker's envs started, such as a game that would keep holding its port."""
    import psutil  # Needed only after a fault.

    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
