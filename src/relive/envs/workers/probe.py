"""Finds out whether copies of an env can share a process. The experiments run in a process that is thrown away."""

import multiprocessing
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from relive.envs.making.factory import EnvFactory
from relive.envs.making.global_generators import global_generators_restored
from relive.envs.workers.sharing import Sharing, experiments
from relive.envs.workers.shipping import PackedFactory, ShippingError, pack, unpack
from relive.envs.workers.worker import Worker, WorkerError, stop_workers

# A fork starts in milliseconds, but only on Linux can it go on to use system libraries.
_CAN_FORK = sys.platform == "linux"
_STAGE_SECONDS = 15.0
_FINISHED = "finished"


def find_sharing(factory: EnvFactory, rank: int = 0, *, beside: EnvFactory | None = None) -> Sharing | None:
    """Try spare copies with the ranks `rank` and `rank + 1`. Return None if they get along, or are too slow to tell.

    `beside` makes the first copy, where its settings differ. Nothing in this process is changed.
    """
    factories = beside or factory, factory
    if not multiprocessing.current_process().daemon:
        if _CAN_FORK:
            return _last_verdict(Worker(_Experiments(factories, rank), "fork"))
        with suppress(ShippingError):
            return _last_verdict(Worker(_Experiments((pack(factories[0]), pack(factories[1])), rank)))
    verdicts: list[Sharing | None] = [None]
    with global_generators_restored(), warnings.catch_warnings(), suppress(Exception):
        verdicts.extend(_Experiments(factories, rank).run())
    return verdicts[-1]


class _Experiments:
    """Answers a worker's requests, with one stage for each."""

    def __init__(self, factories: tuple[EnvFactory | PackedFactory, EnvFactory | PackedFactory], rank: int) -> None:
        self._factories = factories
        self._rank = rank
        self._stages: Iterator[Sharing | None] | None = None

    def run(self) -> Iterator[Sharing | None]:
        warnings.simplefilter("ignore")  # The real envs will give them.
        first, second = (unpack(each) if isinstance(each, PackedFactory) else each for each in self._factories)
        return experiments(partial(first, self._rank), partial(second, self._rank + 1))

    def advance(self) -> Sharing | str | None:
        self._stages = self._stages or self.run()
        return next(self._stages, _FINISHED)

    def close(self) -> None:
        self._stages = None  # Dropping the generator closes its envs.


def _last_verdict(worker: Worker) -> Sharing | None:
    verdict: Sharing | None = None
    timeout = _STAGE_SECONDS
    start = time.monotonic()
    try:
        with suppress(WorkerError):
            while True:
                worker.ask("advance", timeout=timeout)
                if (reply := worker.reply()) == _FINISHED:
                    break
                verdict = reply
                # A second copy counts as hung only if it takes far longer than the first.
                timeout = 3 * (time.monotonic() - start + 1) if verdict else _STAGE_SECONDS
    finally:
        stop_workers([worker])
    return verdict
