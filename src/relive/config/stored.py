"""Reads a stored config as it was meant when it was written."""

from collections.abc import Mapping
from contextlib import suppress
from inspect import Parameter
from typing import Any

from pydantic import BaseModel

from relive.agents import POLICY_REGISTRY, get_policy_cfg_class, get_policy_class
from relive.agents.common.buffers import with_defaults
from relive.config.schema import Config, section_class
from relive.core.errors import InputError
from relive.core.settings import former_values
from relive.envs.making.lookup import ATARI_IDS
from relive.replay import get_buffer_class
from relive.replay.registry import buffer_arguments


def as_meant(sections: Mapping[str, Any]) -> dict[str, Any]:
    """Return a stored config with the keys that later releases added, each at the value that the run really had.

    A user's own agent is covered once its code has been imported.
    """
    meant = _with_former_values(Config, sections)
    env = meant.get("env", {})
    # Only the first release has no env.isolate. It left ale-py's own default, which clips, in force.
    if "isolate" not in env and env.get("mode") == "native" and ATARI_IDS.search(str(env.get("id"))):
        env["kwargs"] = {"reward_clipping": True, **env.get("kwargs", {})}
    name = meant.get("agent", {}).get("name")
    if isinstance(name, str) and name in POLICY_REGISTRY:
        meant["agent"] = _with_former_values(get_policy_cfg_class(name), sections["agent"])
        if (defaults := get_policy_class(name).default_replay) and "replay" in meant:
            with suppress(InputError):  # A user's own buffer, whose code acting does not need.
                meant["replay"] = _without_later_defaults(meant["replay"], defaults)
    return meant


def _with_former_values(model: type[BaseModel], section: Mapping[str, Any]) -> dict[str, Any]:
    filled = dict(section)
    for key, field in model.model_fields.items():
        inner = section_class(field.annotation)
        if inner is not None and isinstance(filled.get(key), Mapping):
            filled[key] = _with_former_values(inner, filled[key])
        elif inner is not None and isinstance(filled.get(key), list):
            filled[key] = [
                _with_former_values(inner, item) if isinstance(item, Mapping) else item for item in filled[key]
            ]
    return filled | {key: value for key, value in former_values(model).items() if key not in filled}


def _without_later_defaults(replay: dict[str, Any], agent_defaults: Mapping[str, Any]) -> dict[str, Any]:
    """An argument that the stored section lacks had the buffer's own default, whatever the agent prefers today."""
    own = buffer_arguments(get_buffer_class(replay.get("buffer_name", "ReplayBuffer")))
    added = [key for key in with_defaults(replay, agent_defaults) if key not in replay]
    return replay | {key: own[key] for key in added if own.get(key, Parameter.empty) is not Parameter.empty}
