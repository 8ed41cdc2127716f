"""One config for all runs of an experiment. They compare only with the same settings, and each probe has its own."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from relive.config.budget import is_chosen
from relive.config.loading import layers_of, resolve
from relive.config.schema import Config
from relive.runs.continuing import config_for_weights
from relive.train import Trainer
from relive.train.auto.settings import Settled, settle


def settle_once(config: Config, init_from: Path | None) -> Settled:
    """Choose what a new run would choose."""
    if init_from is not None:
        config = config_for_weights(config, init_from)
    if not config.offline:
        return settle(config, None, init_from)
    # These choices go by the data, which a trainer reads.
    with tempfile.TemporaryDirectory() as folder, Trainer(config, folder, init_from=init_from) as trainer:
        return Settled(trainer.config, trainer.choices)


def without_ray(config: Config) -> Config:
    """Return the config of a run that has no actors. It still knows which keys the user has set."""
    layers = layers_of(config)
    return resolve(
        [replace(layer, data={key: layer.data[key] for key in layer.data if key != "ray"}) for layer in layers]
    )


def whole_sections(config: Config) -> dict[str, Any]:
    """Return every key of a settled config, for a job."""
    sections = config.model_dump(exclude={"tune"})
    sections["train"]["choose_settings"] = False
    return sections


def chosen_keys(given: Config) -> dict[str, Any]:
    """Return the overrides that keep what the user meant, where a config that lists every key cannot say it."""
    own_layers = [layer for layer in layers_of(given) if not layer.is_preset]
    return {"train.eval_interval": given.train.eval_interval} if is_chosen("eval_interval", own_layers) else {}
