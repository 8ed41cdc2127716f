"""The config with which a stored policy's env is built again."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from relive.config.layers import override_layers
from relive.config.loading import code_references, load_config
from relive.config.schema import Config
from relive.config.stages import Stage
from relive.core.errors import InputError
from relive.core.imports import imports_limited
from relive.envs.godot.settings import CODE_KEYS, is_godot
from relive.runs.policies import stored_sections, stored_stage


@contextmanager
def config_to_play(stored: Mapping[str, Any], overrides: Mapping[str, Any], *, trust: bool) -> Iterator[Config]:
    """Yield the part of a policy file's config that builds its env, in the stage that `played_stage` names.

    Without `trust`, the block can import only the code that `overrides` name.
    """
    # Acting needs no buffer, expert or data set, so their code need not be trusted.
    sections = stored_sections(stored)
    data = {key: sections.get(key) for key in ("imports", "code_paths", "env", "system", "train")}
    if "league" in sections:
        data["league"] = sections["league"] | {"scripted": {}}
    if not trust:
        data["code_paths"] = []
    changes = override_layers(overrides)[0].data
    if unusable := [key for key in changes if key not in data]:
        raise InputError(f"{unusable[0]} cannot change in an evaluation; only {', '.join(data)} can.")
    trained, played = stored_stage(stored), played_stage(stored, overrides)
    if trained is not None and trained.count is None:
        data["env"] = sections["env"] | {"kwargs": sections["env"]["kwargs"] | trained.kwargs}
    if trained is not None and trained.is_early and played is not None:
        warnings.warn(
            f"This policy was trained only up to {trained}, and here plays the last stage. For an earlier one, "
            "give its arguments with --set env.kwargs.NAME=VALUE.",
            stacklevel=3,
        )
    with imports_limited(trust=trust, allowed=code_references(changes)):
        config = load_config(data, overrides)
        if config.env.id is None:
            raise InputError("This run names no env. Give one with --set env.id=NAME.")
        if is_godot(config.env.id) and config.env.kwargs.get("env_path") and not trust:
            _refuse_stored_program(config.env.kwargs, changes.get("env", {}).get("kwargs", {}))
        yield config


def played_stage(stored: Mapping[str, Any], overrides: Mapping[str, Any]) -> Stage | None:
    """Return the stage that a stored policy plays, unless its run had none or `overrides` choose the env's arguments.

    Of a config's curriculum it is the last, so that scores compare between runs that got unequally far.
    """
    stage = stored_stage(stored)
    if stage is None or override_layers(overrides)[0].data.get("env", {}).keys() & {"id", "kwargs"}:
        return None
    return stage if stage.count is None else Stage(number=stage.count, count=stage.count, kwargs={})


def _refuse_stored_program(kwargs: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    if any(kwargs.get(key) and key not in given for key in CODE_KEYS):
        raise InputError(
            f"This run launches a program ({kwargs['env_path']}). If you trust it, pass --trust, or trust=True in "
            "Python. To play in the editor instead, add --set env.kwargs.env_path=null."
        )
