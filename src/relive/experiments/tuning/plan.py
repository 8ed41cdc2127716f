"""What a study searches from, and how long each run may take. It is fixed when the study begins."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from relive.agents import get_policy_class
from relive.config.layers import Layer
from relive.config.loading import layers_of, load_code, load_config, resolve
from relive.config.relocation import relocated
from relive.config.schema import Config
from relive.config.stored import as_meant
from relive.config.tuning import TuneConfig
from relive.config.values import plain
from relive.core.errors import InputError
from relive.experiments.settling import chosen_keys, settle_once, whole_sections
from relive.experiments.tuning.dimensions import Choice, Dimension, Range
from relive.experiments.tuning.space import MISSING, overrides_for, searched_value, space_for
from relive.train.auto.rules import RULES

_WHOLE_RUNS = 36
"""Of a trial's length, that fit in a study. With pruning this gives some 40 trials, and a third for the finalists."""
_FINAL_LENGTH = 2
"""In trials. Short trials favour settings that learn quickly, and the finalists have to last."""
_FEWEST_ROUNDS = 10
_SHORTEST_TRIAL_SECONDS = 3.0
_SECTIONS_OF_A_TASK = ("imports", "code_paths", "env", "league")


@dataclass
class Plan:
    sections: dict[str, Any]
    """The whole config that trials change, with the budget that best.yaml gets."""
    overrides: dict[str, Any]
    """What every run of the study changes besides."""
    space: dict[str, Dimension]
    suggested: dict[str, Any]
    """The values that a run with no settings would choose. The second trial tries them."""
    settings: TuneConfig
    trial_seconds: float | None
    final_seconds: float | None
    """The most that a finalist may take on a fresh seed."""
    init_from: str | None
    choices: list[str]

    @property
    def total_steps(self) -> int:
        offline = self.sections.get("offline")
        return int(offline["updates"] if offline else self.sections["train"]["total_timesteps"])

    @property
    def own_values(self) -> dict[str, Any]:
        """The searched keys' values in the config as given. Those that it lacks are None."""
        values = {key: searched_value(self.sections, key) for key in self.space}
        return {key: None if value is MISSING else value for key, value in values.items()}

    def overrides_for(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return overrides_for(values, self.sections)

    def as_data(self) -> dict[str, Any]:
        space = {key: asdict(dimension) for key, dimension in self.space.items()}
        data: dict[str, Any] = plain(vars(self) | {"space": space, "settings": self.settings.model_dump()})
        return data

    @classmethod
    def from_data(cls, data: dict[str, Any], stored_in: Path) -> Self:
        sections = relocated({key: value for key, value in data["sections"].items() if value is not None}, stored_in)
        load_code(sections["imports"], sections["code_paths"])
        space = {key: Choice(**form) if "values" in form else Range(**form) for key, form in data["space"].items()}
        read: dict[str, Any] = {
            "sections": as_meant(sections),
            "space": space,
            "settings": TuneConfig(**data["settings"]),
        }
        return cls(**data | read)


def require_tunable(config: Config, settings: TuneConfig) -> None:
    if settings.minimize and settings.metric is None:
        raise InputError("tune.minimize goes with tune.metric, since a higher return is better.")
    if settings.metric is None and config.env.id is None:
        raise InputError(
            "Trials are scored in an env, and env.id is not set. Name one with --env, or name a logged metric to go "
            "by, as in --set tune.metric=mean_return."
        )
    name = config.agent.name
    if settings.metric is None and name != "auto" and not get_policy_class(name).maximizes_return:
        raise InputError(f"{name} does not seek a return. Name a logged metric to go by, in tune.metric.")
    if settings.seeds and (config.train.seed in settings.seeds or len(set(settings.seeds)) < len(settings.seeds)):
        raise InputError(f"The finalists' seeds must differ from each other, and from the trials' {config.train.seed}.")


def make_plan(given: Config, settings: TuneConfig, width: int, init_from: Path | None) -> Plan:
    """Probe the env and settle the config. `width` is how many runs train at once."""
    seconds = final_seconds = settings.trial_seconds
    if seconds is None and settings.max_seconds is not None:
        rounds = max(_WHOLE_RUNS / width, _FEWEST_ROUNDS)
        if settings.trials is not None:
            rounds = min(
                rounds,
                1.2 * (math.ceil(settings.trials / width) + _FINAL_LENGTH * math.ceil(3 * settings.finalists / width)),
            )
        seconds = max(float(round(settings.max_seconds / rounds)), _SHORTEST_TRIAL_SECONDS)
        final_seconds = _FINAL_LENGTH * seconds
    layers = layers_of(given)
    settled = settle_once(resolve([*layers, Layer({"train": _budget(given, layers, seconds)})]), init_from)
    config = settled.config
    if given.train.max_seconds is None and config.train.max_seconds is not None:
        config.train.max_seconds = final_seconds  # The settings are chosen for a trial, and best.yaml is a finalist.
    space = space_for(config, settings, keeps_network=init_from is not None)
    return Plan(
        sections=plain(whole_sections(config)),
        overrides=chosen_keys(given) | {"train.keep_checkpoints": 1},
        space=space,
        suggested={} if init_from else _suggested(config, space),
        settings=settings,
        trial_seconds=_shorter(seconds, config.train.max_seconds),
        final_seconds=_shorter(final_seconds, config.train.max_seconds),
        init_from=None if init_from is None else str(init_from.resolve()),
        choices=settled.choices,
    )


def _shorter(*limits: float | None) -> float | None:
    return min((limit for limit in limits if limit is not None), default=None)


def _budget(given: Config, layers: list[Layer], seconds: float | None) -> dict[str, Any]:
    """Return the `train` keys that give a config with no budget that of a trial, and choose as `--minutes` does."""
    if seconds is None:
        return {}
    has_steps = given.offline is not None or any(layer.has(["train", "total_timesteps"]) for layer in layers)
    budget: dict[str, Any] = {} if has_steps or given.train.max_seconds is not None else {"max_seconds": seconds}
    is_open = given.train.choose_settings is None and not any(layer.is_preset for layer in layers)
    return budget | ({"choose_settings": True} if is_open else {})


def _suggested(config: Config, space: Mapping[str, Dimension]) -> dict[str, Any]:
    if config.agent.name not in RULES or config.source_name != "env":
        return {}
    sections = config.plain()
    limits = ("max_seconds", "step_limit", *["total_timesteps"] * config.train.step_limit)
    task = {key: sections[key] for key in _SECTIONS_OF_A_TASK} | {"agent": {"name": config.agent.name}}
    task["train"] = {key: sections["train"][key] for key in limits} | {"choose_settings": True}
    with suppress(InputError):  # The config has a key that the env needs, such as an encoder.
        chosen = settle_once(load_config(task), None).config.plain()
        values = {key: value for key in space if (value := searched_value(chosen, key)) is not MISSING}
        if any(value != searched_value(sections, key) for key, value in values.items()):
            return values
    return {}
