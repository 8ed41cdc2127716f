"""Decides whether an agent may use its fused twin."""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from torch import nn

from relive.nets.fused import Guard
from relive.nets.optimizer import Adam, Target

T = TypeVar("T")

_STOCK_FILES = (str(Path(__file__).parents[2]), str(Path(torch.__file__).parent), contextlib.__file__)


class Twin(Generic[T]):
    """Hands out the twin only while the agent is exactly `cls`, unpatched, with the plain parts it was built with.

    `networks` and the lone `parameters` are all that the twin computes with.
    """

    def __init__(
        self,
        agent: Any,
        cls: type,
        build: Callable[[], T],
        networks: Sequence[nn.Module],
        parameters: Callable[[], Sequence[nn.Parameter]] = tuple,
    ) -> None:
        self._agent, self._parameters = agent, parameters
        self._guard = Guard(*networks, parameters=parameters())
        owners = (agent, agent.policy)
        self._parts = [name for name, part in vars(agent).items() if isinstance(part, nn.Module | Adam | Target)]
        self._tables = [vars(each).values() for owner in owners for each in _own_classes(owner)]
        self._tables += [agent.policy._modules.values(), agent.policy._parameters.values()]
        methods = [dict(inspect.getmembers(type(owner), inspect.isfunction)) for owner in owners]
        self._overrides = [(set(found), vars(owner)) for found, owner in zip(methods, owners, strict=True)]
        self._members = self._current_members()  # Kept, so that no other object can take one's id.
        self._ids = list(map(id, self._members))
        is_stock = (
            type(owners[0]) is cls
            and type(agent.policy).__module__.startswith("relive.")
            and all(_is_stock(method) for found in methods for method in found.values())
        )
        self._twin = build() if is_stock and self._agent.config.fused and self._guard.holds() else None

    def get(self) -> T | None:
        config = self._agent.config
        applies = (
            self._twin is not None
            and config.fused
            and not vars(config).get("imitation_weight")
            and list(map(id, self._current_members())) == self._ids
            and all(names.isdisjoint(attributes) for names, attributes in self._overrides)
            and self._guard.holds()
        )
        return self._twin if applies else None

    def _current_members(self) -> list[Any]:
        return [*map(vars(self._agent).get, self._parts), *self._parameters(), *filter(callable, chain(*self._tables))]


def _own_classes(owner: Any) -> list[type]:
    return [cls for cls in type(owner).__mro__ if cls.__module__.startswith("relive.")]


def _is_stock(method: Any) -> bool:
    # A wrapper may have copied the module's name, but not the file that its code is in.
    return method.__module__.startswith(("relive.", "torch.")) and method.__code__.co_filename.startswith(_STOCK_FILES)
