"""What runs inside a worker process: answer the parent's requests until it closes or dies."""

import faulthandler
import multiprocessing
import os
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from relive.core.errors import InputError
from relive.envs.cost import StepCost, measure_step
from relive.envs.group import Description, EnvGroup
from relive.envs.shipping import Parcel, ShippingError, unpack

# Long enough for an idle worker to close its envs, which may own processes of their own.
_ORPHAN_GRACE_SECONDS = 1.0


def serve(connection: Connection, stack_dumps: Connection) -> None:
    """Reply to each `(name, args)` with `("ok", result)`, `("refused", error)` or `("failed", traceback)`."""
    _prepare_process(stack_dumps)
    host = _Host()
    try:
        while True:
            name, args = pickle.loads(connection.recv_bytes())
            if name == "close":
                break
            connection.send_bytes(_answer(host, name, args))
    except (EOFError, OSError):
        pass  # The parent is gone.
    finally:
        if host.group is not None:
            host.group.close()


def encode(message: Any) -> bytes:
    try:
        return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError):
        # Slower, but it takes lambdas and the classes of the user's script.
        return bytes(cloudpickle.dumps(message))


class _Host:
    """The requests that come before there are envs. All others go to the group."""

    group: EnvGroup | None = None

    def measure(self, parcel: Parcel, rank: int) -> StepCost | None:
        return measure_step(unpack(parcel), rank)

    def build(self, parcel: Parcel, ranks: Sequence[int]) -> Description:
        self.group = EnvGroup(unpack(parcel), ranks)
        return self.group.description


def _answer(host: _Host, name: str, args: Sequence[Any]) -> bytes:
    try:
        return encode(("ok", getattr(host.group or host, name)(*args)))
    except InputError as error:
        # The user's own subclass may not unpickle in the parent.
        return encode(("refused", (ShippingError if isinstance(error, ShippingError) else InputError)(str(error))))
    except Exception:
        return encode(("failed", traceback.format_exc()))


def _prepare_process(stack_dumps: Connection) -> None:
    # Ctrl-C reaches the whole process group, and the parent wants to save before it stops us.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        # Both work without the GIL, so they also show a crash or a hang inside compiled code.
        faulthandler.enable(stack_dumps.fileno(), all_threads=False)
        faulthandler.register(signal.SIGUSR1, stack_dumps.fileno(), all_threads=False)
    # The parent keeps its own flag, and so still ends us when it exits. This lets envs start processes.
    multiprocessing.current_process().daemon = False
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    # A process that the parent forked can keep its sentinel open, so watch for adoption too.
    while parent.is_alive() and (os.name != "posix" or os.getppid() == parent.pid):
        parent.join(1.0)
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
