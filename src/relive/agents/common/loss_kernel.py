"""A loss kernel is a declared extra: a compiled copy of a loss that is written in torch."""

import hashlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import CodeType
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from relive.core.memory import aligned_zeros
from relive.core.nested import Array
from relive.core.threads import in_threads, split_rows
from relive.nets.fused.kernels.steps import move_into
from relive.nets.fused.passes import NotFusableError, Pass, Shape
from relive.nets.fused.program import ROWS_AT_ONCE
from relive.nets.fused.watch import Watch
from relive.nets.optimizer import Adam


class Mirror:
    """The functions that a kernel computes the same as, and the digest of their source when it was written.

    `functions` looks them up in an agent, so an override, a patch and an edit all show as another digest.
    """

    def __init__(self, digest: str, functions: Callable[[Any], Sequence[Callable[..., Any]]]) -> None:
        self.digest = digest
        self._functions = functions
        self._latest: tuple[tuple[Any, ...], str | None] = (), None

    def current_digest(self, agent: Any) -> str | None:
        codes = tuple([getattr(each, "__code__", None) for each in self._functions(agent)])
        # Comparing stops at identity, while the cache would hash every function's code.
        latest = self._latest
        if codes != latest[0]:
            self._latest = latest = codes, _source_digest(codes)
        return latest[1]

    def holds(self, agent: Any) -> bool:
        return self.current_digest(agent) == self.digest


@cache
def _source_digest(codes: tuple[CodeType, ...]) -> str | None:
    try:
        return hashlib.sha256("".join(map(inspect.getsource, codes)).encode()).hexdigest()[:8]
    except (OSError, TypeError):  # Not a function in a file.
        return None


class Passes(NamedTuple):
    """One network as a loss kernel sees it."""

    tables: list[int]
    """The address of each thread's pass."""
    offset: int
    """The bytes before the network's gradients in its optimiser's."""
    weights: int


class LossKernel:
    """Keeps the passes that a kernel works through, for as long as the agent's loss and networks are as they were."""

    def __init__(self, agent: Any, mirror: Mirror) -> None:
        self.agent = agent
        self.mirror = mirror
        self._modules: Sequence[nn.Module] = ()
        self._watches: list[Watch] = []
        self._passes: list[Pass] = []
        self._obstacle: str | None = None
        self._threads = 1
        self._is_unchanged = False
        self._spare_gradients: dict[tuple[Adam, int], Array] = {}

    def modules(self) -> Sequence[nn.Module]:
        """Return every module that the loss reads."""
        raise NotImplementedError

    def build(self) -> None:
        """Make the passes, or raise `NotFusableError`."""
        raise NotImplementedError

    def obstacle(self) -> str | None:
        """Say why the next update cannot use the kernel, or make it ready."""
        if self._is_unchanged:
            return self._obstacle
        settings = vars(self.agent.config)
        if not settings["fused"]:
            return "agent.fused is false"
        if settings.get("imitation_weight"):
            return "agent.imitation_weight is set"
        if not self.mirror.holds(self.agent):
            return "the loss has changed"
        has_changed = self.modules() != self._modules or any(map(Watch.has_changed, self._watches))
        if has_changed or self._threads != self.agent.threads:
            self._modules = self.modules()
            self._threads = self.agent.threads
            self._passes, self._spare_gradients, self._obstacle = [], {}, None
            self._watches = list(map(Watch, self._modules))
            try:
                if any(map(Watch.is_intercepted, self._watches)):
                    raise NotFusableError("a layer has a hook or a replaced `forward`")
                self.build()
            except NotFusableError as error:
                self._obstacle = str(error)
        return self._obstacle

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Spare `obstacle` its checks, while the caller knows that nothing but updates touches the agent."""
        self._is_unchanged = True
        try:
            yield
        finally:
            self._is_unchanged = False

    def new_passes(self, layers: list[nn.Module], shape: Shape, outputs: int, optimizer: Adam | None = None) -> Passes:
        """Return a pass over these layers for each thread. `optimizer` is the one that trains them."""
        parameters = [parameter for layer in layers for parameter in layer.parameters()]
        passes = [Pass(layers, parameters, shape, ROWS_AT_ONCE) for _ in range(self._threads)]
        if passes[0].output.shape != (outputs,):
            raise NotFusableError("a network has the wrong number of outputs")
        self._passes += passes
        offset = 0 if optimizer is None else optimizer.gradient_offset(parameters)
        return Passes([each.table for each in passes], offset, sum(map(nn.Parameter.numel, parameters)))

    def split(self, rows: int, weights: int) -> list[slice]:
        """Return each thread's rows, given how many weights a row passes through."""
        return split_rows(rows, weights, self._threads)

    def add_gradients(
        self, optimizer: Adam, shards: list[slice], function: Callable[[int, slice, int], tuple[float, ...]]
    ) -> Sequence[float]:
        """Set the optimiser's gradients by `function(thread, rows, address)`, and return the sums of its results.

        It adds the gradients of some rows to the zeros at that address, which are laid out as the optimiser's.
        """
        total = optimizer.arrays[1]
        total.view(np.uint8).fill(0)  # Bytes are cleared by memset, which is several times faster.
        if len(shards) == 1:
            return function(0, shards[0], optimizer.gradients.data_ptr())
        for thread in range(1, len(shards)):
            if (optimizer, thread) not in self._spare_gradients:
                self._spare_gradients[optimizer, thread] = aligned_zeros(total.shape, np.float32)
        targets = [total, *(self._spare_gradients[optimizer, thread] for thread in range(1, len(shards)))]
        addresses = [target.ctypes.data for target in targets]
        results = in_threads(lambda thread: function(thread, shards[thread], addresses[thread]), len(shards))
        for spare in targets[1:]:
            move_into(total, spare)
        return [sum(column) for column in zip(*results, strict=True)]
