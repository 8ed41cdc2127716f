"""From a preset, a file or a dict to a checked `Config`."""

import inspect
import re
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from relive.agents import POLICY_REGISTRY, get_policy_cfg_class, get_policy_class
from relive.agents.common.buffers import SET_ELSEWHERE, with_defaults
from relive.agents.common.on_policy import OnPolicyAgent
from relive.agents.common.registry import agents_reading
from relive.config.budget import implied_step_limit
from relive.config.key_hints import hint
from relive.config.layers import PRESETS, Layer, layers_from, merged, override_layers, read_layers
from relive.config.run_sections import TrainConfig
from relive.config.schema import Config, Origin, section_class
from relive.config.values import unsaved_keys
from relive.core.errors import InputError
from relive.core.files import PathLike
from relive.core.imports import import_module
from relive.core.schedules import UNION_TAGS, completed
from relive.replay import get_buffer_class
from relive.replay.buffers.common import StoredBuffer
from relive.replay.registry import buffer_arguments

AUTO = "auto"
DEFAULT_AGENT = "dqn"
"""Its keys stand in a config that names no agent, until a trainer has chosen one."""
_ENVS_FOR_USUAL_INTERVALS = 32


def load_config(
    source: PathLike | Mapping[str, Any] | Config | None = None, overrides: Mapping[str, Any] | None = None
) -> Config:
    """Read a preset, a YAML, JSON or TOML file, or a dict, and apply overrides such as `{"train.seed": 3}`.

    This imports the modules that the config lists under `imports`.
    """
    if not isinstance(source, Config):
        return resolve(layers_from([source or {}], overrides or {}))
    changes = override_layers(overrides or {})
    layers = [*layers_of(source), *changes]
    # The dump sets every key, so only the layers behind it tell which limits the user chose.
    is_offline = source.offline is not None or any("offline" in layer.data for layer in changes)
    implied = Layer({"train": implied_step_limit(layers, is_offline=is_offline)})
    config = resolve([*read_layers(source.model_dump()), implied, *changes])
    config._origin.layers = layers
    return config


def resolve(layers: Sequence[Layer], stored: Layer | None = None) -> Config:
    """Merge and check the layers. A resumed run's `stored` config takes the place of presets and defaults."""
    every = [stored, *layers] if stored else list(layers)
    code = load_code_of(every)
    try:
        named = without_auto(layers)
        parts = [stored.data, chosen_settings(named)] if stored else [layer.data for layer in named]
        data = _stacked(parts)
        data["train"] |= implied_step_limit(layers, is_offline="offline" in data)
        config = _validated(data | code, every)
    except InputError as error:
        raise InputError(_place_of(str(error), every) + str(error)) from None
    env = dict(config.env) | {"wrappers": [dict(each) for each in config.env.wrappers]}
    for key in (*unsaved_keys(env, "env"), *unsaved_keys([dict(each) for each in config.curriculum], "curriculum")):
        warnings.warn(f"{key} was a Python object, and the run holds only its name. Set it again.", stacklevel=2)
    if not stored and agent_name(layers) == AUTO:
        config.agent.name = AUTO
    config._origin = Origin(list(layers), config.model_dump())
    return config


def agent_name(layers: Sequence[Layer]) -> str | None:
    """Return the name that the layers give the agent, in lower case."""
    names = [name for layer in layers if (name := layer.data.get("agent", {}).get("name"))]
    return str(names[-1]).lower() if names else None


def without_auto(layers: Sequence[Layer]) -> list[Layer]:
    """Return the layers with no agent named where the name is `auto`, and then without what a preset tuned."""
    is_auto, stripped = agent_name(layers) == AUTO, []
    for layer in layers:
        data = dict(layer.data)
        if is_auto and layer.is_preset:
            data = {key: value for key, value in data.items() if key not in ("agent", "replay", "system", "train")}
        elif "agent" in data and (is_auto or agent_name([layer]) == AUTO):
            data["agent"] = {key: value for key, value in data["agent"].items() if key != "name"}
        stripped.append(Layer(data, layer.path, layer.text))
    return stripped


def layers_of(config: Config) -> list[Layer]:
    """Return the layers that `config` was loaded from, and a last one with what has been assigned to it since."""
    return [*config._origin.layers, *read_layers(_changes(config._origin.values, config.model_dump()))]


def chosen_settings(layers: Sequence[Layer]) -> dict[str, Any]:
    """Return the merged layers without the keys that only a preset sets."""
    own = [layer for layer in layers if not layer.is_preset]

    def chosen(section: dict[str, Any], parents: tuple[str, ...]) -> dict[str, Any]:
        return {
            key: chosen(value, (*parents, key)) if isinstance(value, dict) else value
            for key, value in section.items()
            if any(layer.has((*parents, key)) for layer in own)
        }

    return chosen(_stacked(layer.data for layer in without_auto(layers)), ())


def load_code_of(layers: Sequence[Layer]) -> dict[str, list[str]]:
    """Import the modules that the layers list, and return their joined `imports` and `code_paths`."""
    code = {"imports": _joined(layers, "imports"), "code_paths": _code_paths(layers)}
    load_code(**code)
    return code


def load_code(imports: Iterable[str], code_paths: Iterable[str]) -> None:
    sys.path[:0] = [folder for folder in code_paths if folder not in sys.path]
    for name in imports:
        import_module(str(name))


def code_references(data: Mapping[str, Any]) -> list[str]:
    """List the code that a layer of a config names."""
    env, agent, replay, league = (data.get(section) or {} for section in ("env", "agent", "replay", "league"))
    wrappers = [item.get("name") if isinstance(item, dict) else item for item in env.get("wrappers") or []]
    names = [env.get("id"), *wrappers, agent.get("encoder"), agent.get("expert")]
    names += [replay.get("compute_reward"), replay.get("compute_terminated")]
    scripted = league.get("scripted")
    names += [league.get("outcome"), league.get("eval_opponent"), *(scripted if isinstance(scripted, dict) else ())]
    return [*map(str, data.get("imports") or []), *(name for name in names if isinstance(name, str) and ":" in name)]


def _stacked(parts: Iterable[dict[str, Any]]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for part in parts:
        data = merged(_still_applying(data, part), part)
    return data


def _changes(before: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    changes = {}
    for key, value in now.items():
        if isinstance(value, dict) and isinstance(before.get(key), dict):
            if inner := _changes(before[key], value):
                changes[key] = inner
        elif key not in before or _was_replaced(before[key], value):
            changes[key] = value
    return changes


def _was_replaced(before: Any, now: Any) -> bool:
    """A dump copies containers, but holds arrays, secrets and other objects themselves."""
    if isinstance(now, list | tuple | set | frozenset | str | bytes | int | float):
        return repr(before) != repr(now)  # What they hold may defy `!=`, as NaN and arrays do.
    return before is not now


def _joined(layers: Sequence[Layer], key: str) -> list[str]:
    return list(dict.fromkeys(str(item) for layer in layers for item in layer.data.get(key, [])))


def _code_paths(layers: Sequence[Layer]) -> list[str]:
    folders = []
    for layer in reversed(layers):
        home = layer.path.resolve().parent if layer.path else Path.cwd()
        folders += [(home / str(folder)).resolve() for folder in layer.data.get("code_paths", [])]
        if code_references(layer.data) and home != PRESETS and "code_paths" not in layer.data:
            folders.append(home)
    return list(dict.fromkeys(map(str, folders)))


def _still_applying(base: dict[str, Any], change: dict[str, Any]) -> dict[str, Any]:
    """Drop the inherited keys that a new agent or a new buffer has no use for."""
    agent, replay, train = (dict(base.get(section, {})) for section in ("agent", "replay", "train"))
    name = change.get("agent", {}).get("name")
    if name is not None and (new := get_policy_class(name)) is not (
        old := get_policy_class(agent.get("name", DEFAULT_AGENT))
    ):
        agent = {key: value for key, value in agent.items() if key in get_policy_cfg_class(name).model_fields}
        buffer = get_buffer_class(
            replay.get("buffer_name", (old.default_replay or {}).get("buffer_name", "ReplayBuffer"))
        )
        if new.default_replay is None:
            replay = {}
        elif issubclass(buffer, StoredBuffer) and not issubclass(buffer, getattr(new, "reads", object)):
            replay.pop("buffer_name", None)
        if new.default_replay is not None:
            replay = _accepted(replay, replay.get("buffer_name", new.default_replay.get("buffer_name", "ReplayBuffer")))
        if (new.default_replay is None) != (old.default_replay is None):
            # Between on- and off-policy agents, these mean different things.
            train = {key: value for key, value in train.items() if key not in ("update_frequency", "gradient_steps")}
    if "buffer_name" in change.get("replay", {}):
        replay = _accepted(replay, change["replay"]["buffer_name"])
    if "max_episodes" in change.get("replay", {}):
        replay.pop("capacity", None)
    return base | {"agent": agent, "replay": replay, "train": train}


def _accepted(replay: dict[str, Any], buffer_name: str) -> dict[str, Any]:
    accepted = {"buffer_name", *buffer_arguments(get_buffer_class(buffer_name))}
    return {key: value for key, value in replay.items() if key in accepted}


def _validated(data: dict[str, Any], layers: Sequence[Layer]) -> Config:
    name = POLICY_REGISTRY.canonical(data["agent"].get("name") or _default_agent(data))
    cls, settings = get_policy_class(name), get_policy_cfg_class(name)
    if "replay" in data["agent"]:
        raise InputError("agent.replay: `replay` is a section of its own.")
    section = spelled(data["agent"], settings.model_fields) | {"name": name}
    section |= {
        key: completed(section[key], field.default) for key, field in settings.model_fields.items() if key in section
    }
    agent = built(settings, section, ("agent",), name)
    replay = data["replay"]
    if cls.default_replay is not None:
        buffer = get_buffer_class(replay.get("buffer_name", cls.default_replay.get("buffer_name", "ReplayBuffer")))
        defaults = buffer_arguments(buffer)
        replay = spelled(replay, defaults)
        try:
            replay = with_defaults(replay, cls.default_replay)
        except InputError:
            key = next(key for key in replay if key in SET_ELSEWHERE or key not in ("buffer_name", *defaults))
            if key in SET_ELSEWHERE:
                raise
            advice = hint(["replay", key], defaults, name)
            raise InputError(f"Unknown key replay.{key} for {buffer.__name__}. {advice}") from None
        replay |= {key: _like(value, defaults.get(key)) for key, value in replay.items()}
    elif replay and cls.__module__.startswith("relive."):
        raise InputError(f"replay.{next(iter(replay))}: {name} learns from its latest steps, and has no buffer.")
    if issubclass(cls, OnPolicyAgent) and data["train"].get("gradient_steps", 1) != 1:
        raise InputError(f"train.gradient_steps: {name} does not use it. PPO has agent.epochs instead.")
    if cls.needs_a_game:
        if other := next((section for section in ("offline", "server") if section in data), None):
            raise InputError(f"{other}: {name} learns only by self-play, in a game that it can play itself.")
        data = {"league": {}} | data
    sources = [section for section in ("offline", "league", "server", "ray") if section in data]
    if len(sources) > 1 and sources != ["league", "ray"]:
        raise InputError(f"{sources[1]}: a run has one source, so this cannot go with `{sources[0]}`.")
    file = next((layer.path for layer in reversed(layers) if layer.path), None)
    default_name = file.stem if file else f"{data.get('env', {}).get('id') or 'run'}-{name}"
    train = {**_intervals_for(data.get("system", {}).get("num_envs", 1)), **cls.default_train, **data["train"]}
    config: Config = built(
        Config, {"name": default_name} | data | {"agent": agent, "replay": replay, "train": train}, (), name
    )
    return config


def _intervals_for(num_envs: object) -> dict[str, int]:
    """With hundreds of envs, the usual intervals would pass every few turns and take most of the time."""
    factor = num_envs // _ENVS_FOR_USUAL_INTERVALS if isinstance(num_envs, int) else 1
    if factor <= 1:
        return {}
    keys = ("log_interval", "eval_interval", "checkpoint_interval")
    return {key: factor * TrainConfig.model_fields[key].default for key in keys}


def _default_agent(data: dict[str, Any]) -> str:
    """Return an agent that reads the chosen buffer, and takes the keys that are set."""
    readers = agents_reading(get_buffer_class(data["replay"].get("buffer_name", "ReplayBuffer")))
    if readers and DEFAULT_AGENT not in readers:
        return next((name for name in reversed(readers) if name != "recurrent_dqn"), readers[-1])
    fitting = (name for name in ("dqn", "ppo", "sac", "tqc") if takes_keys(name, data["agent"]))
    return next(fitting, DEFAULT_AGENT)


def takes_keys(agent: str, section: Mapping[str, Any]) -> bool:
    return {key.lower() for key in get_policy_cfg_class(agent).model_fields}.issuperset(section)


def spelled(section: dict[str, Any], known: Iterable[str]) -> dict[str, Any]:
    """Layers hold keys in lower case, and third-party classes may not."""
    spelling = {key.lower(): key for key in known}
    return {spelling.get(key, key): value for key, value in section.items()}


def _like(value: Any, default: Any) -> Any:
    """Buffers are plain classes, so a count written as 1e6 and a choice in capitals are settled here."""
    is_count = type(default) is int or default is inspect.Parameter.empty
    if is_count and isinstance(value, float) and value.is_integer():
        return int(value)
    return value.lower() if isinstance(value, str) and default in ("future", "priority", "single") else value


def built(model: type[BaseModel], data: dict[str, Any], prefix: tuple[str, ...], agent: str) -> Any:
    """Return the section at `prefix` of a run of this agent, or refuse its first fault by name."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and is the better thing to report.
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    keys = [key for key in problem["loc"] if key not in UNION_TAGS and re.fullmatch(r"[^\[\]]*", str(key))]
    name = ".".join(map(str, (*prefix, *keys)))
    if problem["type"] == "extra_forbidden":
        owner = f" for {data['name']}" if prefix and len(keys) == 1 else ""
        raise InputError(
            f"Unknown key {name}{owner}. {hint([*prefix, *map(str, keys)], _keys_at(model, keys[:-1]), agent)}"
        )
    if problem["type"] == "missing":
        raise InputError(f"{name} is not set, and has no default.")
    given = "" if name in ("server", "server.token") else f", got {problem['input']!r:.80}"
    raise InputError(f"{name}: {problem['msg'].removeprefix('Value error, ')}{given}.")


def _keys_at(model: type[BaseModel], keys: Sequence[Any]) -> list[str]:
    for key in keys:
        if key in model.model_fields:
            model = section_class(model.model_fields[key].annotation) or model
    return [key for key, field in model.model_fields.items() if not field.exclude] + ["extends"] * (model is Config)


def _place_of(message: str, layers: Sequence[Layer]) -> str:
    """Find the file and line of the key that a message starts with."""
    named = {"Unknown agent": "agent.name", "Unknown buffer": "replay.buffer_name"}
    dotted = next((key for start, key in named.items() if message.startswith(start)), message)
    keys = re.split(r"[ :]", dotted.removeprefix("Unknown key "))[0].rstrip(".").split(".")
    return next((layer.place(keys) for layer in reversed(layers) if layer.has(keys)), "")
