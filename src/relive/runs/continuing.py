"""The config of a run that builds on a stored one, by resuming it or by starting from its weights.

Presets and defaults change between releases, so they give way to what is stored. What the user sets does not.
"""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from relive.agents import POLICY_REGISTRY, AgentConfig
from relive.agents.common.handover import CLONE_KEYS, CLONE_LACKS
from relive.config.budget import is_whole
from relive.config.layers import Layer, read_layers
from relive.config.loading import (
    AUTO,
    agent_name,
    built,
    chosen_settings,
    layers_of,
    load_code_of,
    load_config,
    resolve,
)
from relive.config.relocation import relocated
from relive.config.schema import Config
from relive.config.stored import as_meant
from relive.config.values import restored
from relive.core.errors import InputError
from relive.core.files import PathLike
from relive.core.settings import former_values
from relive.runs.folder import RunFolder
from relive.runs.policies import is_clone, newest_policy, read_policy, stored_sections


def config_for_run(
    source: Config | PathLike | Mapping[str, Any], run_dir: PathLike | None, resume: bool, init_from: PathLike | None
) -> Config:
    """Return the config that a `Trainer` with these arguments runs under."""
    config = source if isinstance(source, Config) else load_config(source)
    if resume:
        layers = layers_of(config)
        if (resumed := resumed_config(layers, run_to_resume(layers, run_dir, config.name))) is not None:
            return resumed
    return config if init_from is None else config_for_weights(config, init_from)


def run_to_resume(layers: Sequence[Layer], run_dir: PathLike | None, default_name: str | None = None) -> RunFolder:
    """Return `run_dir`, or else the latest run that the same preset, file or env would have named.

    Failing that, it is the latest run of all, unless `default_name` says what the run would be called today.
    """
    if run_dir is not None:
        return RunFolder(run_dir)
    if name := _name(layers):
        return RunFolder.latest(name)
    agent = None if agent_name(layers) == AUTO else agent_name(layers)
    env_ids = [layer.data["env"]["id"] for layer in layers if layer.data.get("env", {}).get("id")]
    if default_name is not None and (agent or not env_ids):
        with suppress(InputError):
            return RunFolder.latest(default_name)
    if env_ids:
        with suppress(InputError):
            # The rest of such a name is the agent's, and the default agent may have changed.
            return RunFolder.latest(None, prefix=f"{env_ids[-1]}-{agent or ''}")
    return RunFolder.latest(default_name)


def resumed_config(layers: Sequence[Layer], run: RunFolder) -> Config | None:
    """Return the run's stored settings, changed by those that the user's own layers set.

    None means that the layers stand as they are: there is nothing to continue, or they name another preset.
    """
    own_file = run.config_file.resolve()
    given = [layer for layer in layers if not (layer.path and layer.path.resolve() == own_file)]
    stored = _stored_layer(run, is_needed=not any(layer.path or layer.has(["env", "id"]) for layer in given))
    if stored is None:
        return None
    files = [layer for layer in given if layer.path]
    if files and files[-1].is_preset and stored.data.get("name") not in (_name(given), _name(files[-1:], keys=False)):
        return None
    if (files or any(map(is_whole, given))) and not any("ray" in layer.data for layer in given):
        stored.data.pop("ray", None)  # Leaving the section out is the only way to go on without a cluster.
    load_code_of([stored, *given])
    stored.data = as_meant(stored.data)
    config = resolve(given, stored)
    config._origin.is_stored = True
    return config


def as_stored(layer: Layer) -> Layer:
    """Return a layer that is some run's config.yaml as that run meant it, and any other layer as it is."""
    run = RunFolder(layer.path.parent) if layer.path else None
    if run is None or layer.path != run.config_file or not run.checkpoints.is_dir():
        return layer
    stored = _stored_layer(run, is_needed=True) or layer
    load_code_of([stored])
    return Layer(as_meant(stored.data), layer.path, layer.text)


def config_for_weights(config: Config, path: PathLike) -> Config:
    """Return `config` with the meaning that the run at `path` gave its weights, except in keys that the user set."""
    contents = read_policy(path)
    stored = stored_sections(contents)
    name = stored["agent"]["name"]
    sections = ["agent"] if name in POLICY_REGISTRY and POLICY_REGISTRY.canonical(name) == config.agent.name else []
    if is_clone(contents):
        if config.offline and agent_name(layers := layers_of(config)) is None:
            config = resolve([Layer({"agent": {"name": name}}), *layers])
        stored["agent"] = {key: value for key, value in stored["agent"].items() if key in CLONE_KEYS} | CLONE_LACKS
        sections = ["agent"]
    chosen = chosen_settings(layers_of(config))
    if stored.get("env", {}).get("id") == config.env.id:
        sections += ["env", "league"]  # Their added keys decide what the same env's observations hold.
    changed = {}
    for name in sections:
        if (section := getattr(config, name)) is not None:
            inherited = _inherited(section, stored.get(name, {}), CLONE_KEYS if is_clone(contents) else ())
            inherited = {key: value for key, value in inherited.items() if key not in chosen.get(name, {})}
            if inherited:
                changed[name] = built(type(section), dict(section) | inherited, (name,), config.agent.name)
    return config.model_copy(update=changed) if changed else config


def _inherited(section: BaseModel, stored: Mapping[str, Any], more_keys: Sequence[str]) -> dict[str, Any]:
    """Return the stored values that bear on the weights and differ from the section's."""
    ours, keys = dict(section), (*getattr(section, "network_keys", ()), *former_values(type(section)))
    inherited = {key: stored[key] for key in (*keys, *more_keys) if key in stored and key in ours}
    if isinstance(section, AgentConfig) and not section.observation_statistics_file:
        # The weights hold the statistics, so no file is needed.
        setting = stored.get("normalize_observations", False)
        inherited["normalize_observations"] = setting if setting == "auto" else bool(setting)
    return {key: value for key, value in inherited.items() if value != ours[key]}


def earlier_policy(resuming: RunFolder | None, init_from: PathLike | None) -> dict[str, Any] | None:
    """Return the contents of the policy file whose weights a run will start with, if there is one."""
    newest = None if resuming is None else newest_policy(resuming)
    return read_policy(init_from) if newest is None and init_from is not None else newest


def _stored_layer(run: RunFolder, *, is_needed: bool) -> Layer | None:
    """Return config.yaml with the checkpoint's exact values. `is_needed` says that nothing else describes the run."""
    policy = newest_policy(run)
    if policy is None and not (is_needed and run.config_file.exists()):
        return None
    if policy is not None and not run.config_file.exists():
        return Layer(policy["config"])
    try:
        *_, layer = read_layers(run.config_file)
        if "agent" not in layer.data:
            raise InputError(f"{run.config_file} has no `agent` section.")
    except InputError as error:
        if policy is None:
            raise
        if is_needed:
            raise InputError(f"{error} Mend the file, or remove it to use the checkpoint's settings.") from None
        warnings.warn(f"{error} Using the checkpoint's settings.", stacklevel=2)
        return Layer(policy["config"])
    layer.data = relocated(layer.data, run.config_file)
    if policy is not None:
        layer.data = restored(layer.data, policy["config"])
    return layer


def _name(layers: Sequence[Layer], *, keys: bool = True) -> str | None:
    """Return the name that a `name` key gives the run, or else the last file."""
    names = [layer.path.stem for layer in layers if layer.path]
    names += [str(layer.data["name"]) for layer in layers if keys and "name" in layer.data]
    return names[-1] if names else None
