"""Brings a source of any kind to the trainer's protocol."""

from typing import Any

from gymnasium import Space

from relive.core.errors import InputError
from relive.envs import VectorSource
from relive.envs.compiled.vector import CompiledVectorEnv
from relive.envs.godot.vector import GodotVectorEnv
from relive.train.sources.compiled import CompiledSource
from relive.train.sources.godot import GodotSource
from relive.train.sources.protocol import BlockSource, SourceInfo
from relive.train.sources.single_turns import SingleTurns

_SOURCE_PARTS = ("observation_space", "action_space", "collect", "close")


def as_block_source(source: Any) -> BlockSource:
    """Return a source of any kind as a `BlockSource`, or say what it lacks."""
    name = type(source).__name__
    if isinstance(source, type):
        raise InputError(f"source: expected an object, got the class {source.__name__}. Call it first.")
    if isinstance(source, BlockSource):
        return source
    if isinstance(source, VectorSource):
        if type(source.envs) is CompiledVectorEnv and type(source).collect is VectorSource.collect:
            return CompiledSource(source, source.envs)
        name = getattr(source.envs.spec, "id", "env")
        mode = source.envs.metadata.get("relive_mode", type(source.envs).__name__)
        summary = f"{source.num_envs} × {name} ({mode})"
        if type(source.envs) is GodotVectorEnv and type(source).collect is VectorSource.collect:
            return GodotSource(source, source.envs, summary)
        return SingleTurns(source, summary, is_trusted=True)
    is_block_source = isinstance(getattr(source, "info", None), SourceInfo)
    needed = sorted(BlockSource.__abstractmethods__) if is_block_source else _SOURCE_PARTS
    if missing := [part for part in needed if not hasattr(source, part)]:
        advice = "An env goes in env=, and a vector env in a VectorSource."
        raise InputError(f"source: {name} has no {', '.join(missing)}. A source needs {', '.join(needed)}. {advice}")
    if not (isinstance(source.observation_space, Space) and isinstance(source.action_space, Space)):
        raise InputError(f"source: the observation_space and action_space of {name} must be Gymnasium spaces.")
    return SingleTurns(source, name, is_trusted=False)
