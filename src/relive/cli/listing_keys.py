"""Which keys `relive list keys NAME` shows."""

from collections.abc import Mapping
from typing import Any

from relive.agents import POLICY_REGISTRY, AgentConfig, get_policy_cfg_class, get_policy_class
from relive.agents.common.buffers import with_defaults
from relive.config.keys import Key, as_written, buffer_keys, keys_inside, keys_of, nested_keys_of
from relive.config.loading import AUTO, DEFAULT_AGENT
from relive.config.run_sections import TrainConfig
from relive.config.schema import Config
from relive.core.errors import InputError, suggest
from relive.replay import BUFFER_REGISTRY

_TOP_LEVEL = "Top level"


def keys_by_heading(name: str | None) -> dict[str, list[Key]]:
    """Return the keys of a section, an agent or a buffer, or else those that contain `name`."""
    sections = _sections()
    if name is None:
        return sections
    wanted = name.lower()
    if wanted in ("agent", AUTO):
        return {"Keys of every agent. `relive list keys NAME` adds those of one, such as ppo": sections["agent"]}
    if wanted == "replay":
        return {f"replay, for {DEFAULT_AGENT}. `relive list keys NAME` takes any agent or buffer": sections["replay"]}
    if wanted in sections:
        return {wanted: sections[wanted]}
    if wanted in map(str.lower, POLICY_REGISTRY):
        return _agent_keys(POLICY_REGISTRY.canonical(name))
    if wanted in map(str.lower, BUFFER_REGISTRY):
        return {"replay": buffer_keys(BUFFER_REGISTRY.canonical(name))}
    return _search(name, sections)


def _sections() -> dict[str, list[Key]]:
    sections: dict[str, list[Key]] = {_TOP_LEVEL: []}
    for key in keys_of(Config):
        if key.name == "replay":
            sections["replay"] = _replay_keys(DEFAULT_AGENT)
        elif inner := keys_inside(Config, key):
            sections[key.name] = [key] * bool(key.meaning) + inner
        else:
            sections[_TOP_LEVEL].append(key)
    return sections


def _agent_keys(name: str) -> dict[str, list[Key]]:
    """Return an agent's keys, and those of other sections whose defaults it decides."""
    agent = get_policy_class(name)
    found = {f"agent, for {name}": _with_defaults(_own_keys(name), "agent", {"name": name})}
    if agent.default_replay is not None:
        found[f"replay, for {name}"] = _replay_keys(name)
    if train := [key for key in keys_of(TrainConfig, "train.") if key.name.split(".")[1] in agent.default_train]:
        found[f"train, where {name} has its own defaults"] = _with_defaults(train, "train", agent.default_train)
    return found


def _replay_keys(agent: str) -> list[Key]:
    replay = with_defaults({}, get_policy_class(agent).default_replay or {})
    return _with_defaults(buffer_keys(replay["buffer_name"]), "replay", replay)


def _own_keys(agent: str) -> list[Key]:
    """Return the `agent` section. A key that an agent only gives another default keeps its meaning."""
    config = get_policy_cfg_class(agent)
    ancestors = [cls for cls in reversed(config.__mro__) if issubclass(cls, AgentConfig)]
    meanings = {key.name: key.meaning for cls in ancestors for key in keys_of(cls, "agent.") if key.meaning}
    return [key._replace(meaning=meanings.get(key.name, key.meaning)) for key in nested_keys_of(config, "agent.")]


def _with_defaults(keys: list[Key], section: str, defaults: Mapping[str, Any]) -> list[Key]:
    written = {f"{section}.{name}": as_written(value) for name, value in defaults.items()}
    return [key._replace(default=written.get(key.name, key.default)) for key in keys]


def _search(word: str, sections: dict[str, list[Key]]) -> dict[str, list[Key]]:
    """Return the keys with `word` in their name, or else in their meaning, each under the names of what has it."""
    owners: dict[Key, list[str]] = {}
    for section, keys in sections.items():
        if section not in ("agent", "replay"):
            owners |= {key: [section] for key in keys}
    for agent in sorted(POLICY_REGISTRY):
        for key in _with_defaults(_own_keys(agent), "agent", {"name": agent}):
            owners.setdefault(key, []).append(agent)
    for buffer in sorted(BUFFER_REGISTRY):
        for key in buffer_keys(buffer):
            owners.setdefault(key, []).append(buffer)
    matches = [key for key in owners if word.lower() in key.name.lower()]
    matches = matches or [key for key in owners if word.lower() in key.meaning.lower()]
    if not matches:
        names = {*sections, *POLICY_REGISTRY, *BUFFER_REGISTRY, *(key.name.rpartition(".")[2] for key in owners)}
        raise InputError(f"No section, agent, buffer or key is called {word!r}. {suggest(word, names)}")
    found: dict[str, list[Key]] = {}
    for key in matches:
        found.setdefault(", ".join(owners[key]), []).append(key)
    return found
