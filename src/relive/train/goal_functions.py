"""Gives a hindsight buffer the env's own rules for other goals."""

from typing import Any

from relive.core.errors import InputError
from relive.replay import HindsightReplayBuffer, get_buffer_class
from relive.replay.snapshots import FUNCTIONS
from relive.train.sources import Envs


def with_goal_functions(replay: dict[str, Any], envs: Envs) -> dict[str, Any]:
    """A hindsight buffer's function may be `env`, and `compute_reward` is that by default."""
    if not (replay and issubclass(get_buffer_class(replay.get("buffer_name", "ReplayBuffer")), HindsightReplayBuffer)):
        return replay
    replay.setdefault("compute_reward", "env")
    for key in FUNCTIONS:
        if replay.get(key) == "env":
            if not (envs.exist and hasattr(envs.specimen(), key)):
                raise InputError(f"replay.{key}: the env has no such method. Name one as module:function.")
            replay[key] = getattr(envs.specimen(), key)
    return replay
