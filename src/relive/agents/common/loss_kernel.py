"""A loss kernel is a declared extra: a compiled copy of a loss that is written in torch."""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from functools import cache
from types import CodeType
from typing import Any

from torch import nn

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

    def current_digest(self, agent: Any) -> str | None:
        return _source_digest(tuple([getattr(each, "__code__", None) for each in self._functions(agent)]))

    def holds(self, agent: Any) -> bool:
        return self.current_digest(agent) == self.digest


@cache
def _source_digest(codes: tuple[CodeType, ...]) -> str | None:
    try:
        return hashlib.sha256("".join(map(inspect.getsource, codes)).encode()).hexdigest()[:8]
    except (OSError, TypeError):  # Not a function in a file.
        return None


class LossKernel:
    """Keeps the passes that a kernel works through, for as long as the agent's loss and networks are as they were."""

    def __init__(self, agent: Any, mirror: Mirror) -> None:
        self.agent = agent
        self.mirror = mirror
        self._modules: Sequence[nn.Module] = ()
        self._watches: list[Watch] = []
        self._passes: list[Pass] = []
        self._obstacle: str | None = None

    def modules(self) -> Sequence[nn.Module]:
        """Return every module that the loss reads."""
        raise NotImplementedError

    def build(self) -> None:
        """Make the passes, or raise `NotFusableError`."""
        raise NotImplementedError

    def obstacle(self) -> str | None:
        """Say why the next update cannot use the kernel, or make it ready."""
        settings = vars(self.agent.config)
        if not settings["fused"]:
            return "agent.fused is false"
        if settings.get("imitation_weight"):
            return "agent.imitation_weight is set"
        if not self.mirror.holds(self.agent):
            return "the loss has changed"
        if self.modules() != self._modules or any(map(Watch.has_changed, self._watches)):
            self._modules, self._passes, self._obstacle = self.modules(), [], None
            self._watches = list(map(Watch, self._modules))
            try:
                if any(map(Watch.is_intercepted, self._watches)):
                    raise NotFusableError("a layer has a hook or a replaced `forward`")
                self.build()
            except NotFusableError as error:
                self._obstacle = str(error)
        return self._obstacle

    def new_pass(
        self, layers: list[nn.Module], shape: Shape, outputs: int, optimizer: Adam | None = None
    ) -> tuple[int, int]:
        """Return the address of a new pass's table, and the bytes before its gradients in the optimiser's."""
        parameters = [parameter for layer in layers for parameter in layer.parameters()]
        self._passes.append(fused := Pass(layers, parameters, shape, ROWS_AT_ONCE))
        if fused.output.shape != (outputs,):
            raise NotFusableError("a network has the wrong number of outputs")
        return fused.table, 0 if optimizer is None else optimizer.gradient_offset(parameters)
