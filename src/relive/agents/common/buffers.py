"""Builds an agent's buffer from the `replay` section, and draws its batches."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from relive.agents.common.config import AgentConfig
from relive.core import nested
from relive.core.errors import InputError, suggest
from relive.core.imports import import_object
from relive.replay import BUFFER_REGISTRY, BaseReplayBuffer, ReplayBuffer, TransitionBatch, get_buffer_class
from relive.replay.buffers.common import StoredBuffer
from relive.replay.registry import buffer_arguments
from relive.replay.snapshots.contents import FUNCTIONS

SET_ELSEWHERE = {"gamma": "agent.gamma", "device": "system.device"}
_BYTES_DRAWN_AT_ONCE = 2**18
_UNIFORM_METHODS = {name: getattr(ReplayBuffer, name) for name in ("sample", "update_priorities")}


def with_defaults(section: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Add those of an agent's defaults that the chosen buffer takes, and refuse keys that it does not."""
    name = BUFFER_REGISTRY.canonical(section.get("buffer_name", defaults.get("buffer_name", "ReplayBuffer")))
    accepted = buffer_arguments(get_buffer_class(name))
    for key in section:
        if key in SET_ELSEWHERE:
            raise InputError(f"replay.{key} cannot be set here; use {SET_ELSEWHERE[key]}.")
        if key not in accepted and key != "buffer_name" and not _takes_any_key(get_buffer_class(name)):
            raise InputError(f"Unknown key replay.{key} for {name}. {suggest(key, accepted)}")
    if "max_episodes" in section:
        defaults = {key: value for key, value in defaults.items() if key != "capacity"}
    inherited = {key: value for key, value in defaults.items() if key in accepted}
    return {"buffer_name": name} | inherited | dict(section) | {"buffer_name": name}


def build_buffer(section: Mapping[str, Any], config: AgentConfig, seed: int) -> BaseReplayBuffer:
    """`section` has been through `with_defaults`."""
    options = dict(section)
    cls = get_buffer_class(options.pop("buffer_name"))
    accepted = buffer_arguments(cls)
    for key in ("gamma", "reward_scale", "reward_clip"):
        value, is_changed = (getattr(config, key), getattr(config, key) != AgentConfig.model_fields[key].default)
        if is_changed and key != "gamma" and (key not in accepted or options.get(key, value) != value):
            cause = f"conflicts with replay.{key}" if key in accepted else f"is not supported by {cls.__name__}"
            raise InputError(f"agent.{key} {cause}.")
        if key in accepted:
            options.setdefault(key, value)
    if "seed" in accepted:
        options.setdefault("seed", seed)
    for key in FUNCTIONS:
        if isinstance(options.get(key), str):
            options[key] = import_object(options[key])
    for key, default in accepted.items():
        if default is inspect.Parameter.empty and key not in options:
            raise InputError(f"replay.{key} is not set, and {cls.__name__} needs it.")
    try:
        buffer = cls(**options)
        if isinstance(buffer, StoredBuffer) and buffer.directory is not None:
            buffer.directory.mkdir(parents=True, exist_ok=True)
        return buffer
    except (TypeError, ValueError, OSError) as error:
        raise InputError(f"replay: {error}") from error


def is_plain_uniform(buffer: Any) -> bool:
    """Say whether this is a `ReplayBuffer` that is neither subclassed nor patched."""
    return type(buffer) is ReplayBuffer and all(
        getattr(getattr(buffer, name), "__func__", None) is method for name, method in _UNIFORM_METHODS.items()
    )


def uniform_batches(buffer: ReplayBuffer, batch_size: int, count: int) -> Iterator[TransitionBatch]:
    """Yield just what `count` calls of `sample` would, from fewer and larger calls."""
    first = buffer.sample(batch_size)
    yield first
    fields = tuple(getattr(first, name) for name in TransitionBatch.__slots__)
    size = sum(leaf.nbytes for _, leaf in nested.named_leaves(fields, "") if leaf is not None)
    at_once = max(1, _BYTES_DRAWN_AT_ONCE // size)
    for done in range(1, count, at_once):
        parts = min(at_once, count - done)
        block = buffer.sample(parts * batch_size)
        columns = [nested.split(getattr(block, name), parts) for name in TransitionBatch.__slots__]
        yield from map(TransitionBatch, *columns)


def _takes_any_key(cls: type) -> bool:
    """A third-party buffer may gather its settings in `**kwargs` without passing them to a built-in one."""
    takes_kwargs = any(each.kind is each.VAR_KEYWORD for each in inspect.signature(cls).parameters.values())
    return takes_kwargs and "frame_axis" not in buffer_arguments(cls)
