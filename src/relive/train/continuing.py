"""The config of a run that builds on a stored one, by resuming it or by starting from its weights.

Presets and defaults change between releases, so they give way to what is stored. What the user sets does not.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from relive.agents import POLICY_REGISTRY
from relive.core.files import PathLike
from relive.core.settings import former_values
from relive.train.config import Config
from relive.train.config_layers import Layer, read_layers
from relive.train.config_loading import chosen_settings, layers_of, load_code_of, load_config, resolve
from relive.train.policies import read_policy, stored_sections
from relive.train.run_folder import RunFolder
from relive.train.stored_configs import as_meant

NETWORK_KEYS = (
    *("hidden", "activation", "convolutions", "dueling", "context", "critic_layer_norm"),
    *("gru_size", "state_size", "belief_size", "label_size", "representation_size", "eigenvectors"),
)
"""The agents' keys that give stored weights their shape or meaning, besides those marked `Formerly`."""


def config_for_run(
    source: Config | PathLike | Mapping[str, Any], run_dir: PathLike | None, resume: bool, init_from: PathLike | None
) -> Config:
    """Return the config that a `Trainer` with these arguments runs under."""
    if resume:
        layers = layers_of(source) if isinstance(source, Config) else read_layers(source)
        run = run_to_resume(layers, run_dir)
        if run.config_file.exists():
            return resumed_config(layers, run)
    config = source if isinstance(source, Config) else load_config(source)
    return config if init_from is None else config_for_weights(config, init_from)


def run_to_resume(layers: Sequence[Layer], run_dir: PathLike | None) -> RunFolder:
    """Return `run_dir`, or else the latest run that the same preset, file or env would have named."""
    if run_dir is not None:
        return RunFolder(run_dir)
    if name := _name(layers):
        return RunFolder.latest(name)
    env_ids = [layer.data["env"]["id"] for layer in layers if layer.data.get("env", {}).get("id")]
    # The rest of such a name is the agent's, and the default agent may have changed.
    return RunFolder.latest(None, prefix=f"{env_ids[-1]}-" if env_ids else "")


def resumed_config(layers: Sequence[Layer], run: RunFolder) -> Config:
    """Return the run's stored settings, changed by those that the user's own layers set."""
    *_, stored = read_layers(run.config_file)
    own_file = run.config_file.resolve()
    files = [layer for layer in layers if layer.path]
    if files and files[-1].is_preset and stored.data.get("name") not in (_name(layers), _name(files[-1:], keys=False)):
        return resolve(layers)  # Not the preset that the run began with, so it is a choice like any other.
    given = [layer for layer in layers if not (layer.path and layer.path.resolve() == own_file)]
    if any(layer.path for layer in given) and not any("ray" in layer.data for layer in given):
        stored.data.pop("ray", None)  # Leaving the section out is the only way to go on without a cluster.
    load_code_of([stored, *given])
    stored.data = as_meant(stored.data)
    return resolve(given, stored)


def config_for_weights(config: Config, path: PathLike) -> Config:
    """Return `config` with the networks of the run at `path`, except in the keys that the user has set."""
    stored = stored_sections(read_policy(path)).get("agent", {})
    name = stored.get("name", "")
    if name not in POLICY_REGISTRY or POLICY_REGISTRY.canonical(name) != config.agent.name:
        return config
    settings, chosen = type(config.agent), chosen_settings(layers_of(config)).get("agent", {})
    keys = [key for key in (*NETWORK_KEYS, *former_values(settings)) if key in settings.model_fields]
    inherited = {key: stored[key] for key in keys if key in stored and key not in chosen}
    was_normalised = bool(stored.get("normalize_observations"))
    if "normalize_observations" not in chosen and was_normalised != bool(config.agent.normalize_observations):
        inherited["normalize_observations"] = was_normalised  # The weights hold the statistics, so no file is needed.
    return load_config(config, {"agent": inherited})


def _name(layers: Sequence[Layer], *, keys: bool = True) -> str | None:
    """Return the name that a `name` key gives the run, or else the last file."""
    names = [layer.path.stem for layer in layers if layer.path]
    names += [str(layer.data["name"]) for layer in layers if keys and "name" in layer.data]
    return names[-1] if names else None
