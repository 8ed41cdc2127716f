"""Buffers by name, including those of the `relive.buffers` entry-point group."""

import inspect
from typing import Any

from relive.core.registry import Registry
from relive.replay.base import BaseReplayBuffer

BUFFER_REGISTRY: Registry[BaseReplayBuffer] = Registry("buffer", BaseReplayBuffer, "relive.buffers")
"""The buffer classes, by `replay.buffer_name`."""


def register_buffer(target: Any = None, name: str | None = None) -> Any:
    """Make a class available as `replay.buffer_name`: `@register_buffer` or `@register_buffer("name")`."""
    return BUFFER_REGISTRY.register(target, name)


def get_buffer_class(name: str) -> type[BaseReplayBuffer]:
    """Return the class, or refuse the name with the nearest valid one."""
    return BUFFER_REGISTRY.lookup(name)


def buffer_arguments(cls: type) -> dict[str, Any]:
    """Return each argument of a buffer class with its default, following `**kwargs` to its ancestors."""
    found: dict[str, Any] = {}
    passes_positional = True
    for ancestor in cls.__mro__[:-1]:
        if "__init__" not in vars(ancestor):
            continue
        _, *parameters = inspect.signature(vars(ancestor)["__init__"]).parameters.values()
        kinds = {parameter.kind for parameter in parameters}
        for parameter in parameters:
            is_positional = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            if parameter.kind is parameter.KEYWORD_ONLY or (is_positional and passes_positional):
                found.setdefault(parameter.name, parameter.default)
        if inspect.Parameter.VAR_KEYWORD not in kinds:
            break
        passes_positional &= inspect.Parameter.POSITIONAL_OR_KEYWORD not in kinds
    return found
