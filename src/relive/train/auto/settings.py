"""From the config that a user gave to the one that a new run trains with."""

import math
from dataclasses import dataclass, field
from typing import Any

from relive.agents import POLICY_REGISTRY, get_policy_cfg_class
from relive.agents.common.handover import CLONE_KEYS, CLONE_LACKS
from relive.config.layers import Layer
from relive.config.loading import AUTO, agent_name, chosen_settings, layers_of, resolve, without_auto
from relive.config.schema import Config
from relive.core.errors import InputError, IsAGameError
from relive.core.files import PathLike
from relive.core.settings import former_values
from relive.replay import ReplayBuffer
from relive.replay.registry import buffer_arguments
from relive.runs.continuing import config_for_weights
from relive.runs.policies import is_clone, read_policy, spaces_of, stored_sections
from relive.train.assembly import limited_threads
from relive.train.auto.choices import Choices
from relive.train.auto.fine_tuning import OWN_KEYS, agent_without_probe, choose_for_clone
from relive.train.auto.probe import probe_env
from relive.train.auto.recorded import LEARNS_FROM_DATA, choose_for_data
from relive.train.auto.rules import RULES, choose_agent, choose_the_rest
from relive.train.auto.task import Task, most_steps_of, task_from
from relive.train.composition import choose_for_game
from relive.train.sources.offline import OfflineSource

_PROBE_STEPS = 4_000
_SHARE_OF_A_PLAY = 0.02
"""Of the budget. A probe has up to two plays."""
_MOST_SECONDS_OF_A_PLAY = 10.0
_FEWEST_EPISODES = 5
_AGENTS_FOR_GAMES = ("alphazero", "mmd")
"""They have rules only for games, and only the probe shows whether the env is one."""


@dataclass
class Settled:
    """A config with nothing left open."""

    config: Config
    choices: list[str] = field(default_factory=list)
    """Each choice with its reason, in a line."""
    random_return: float | None = None


def settle(config: Config, factory: Any = None, init_from: PathLike | None = None, *, has_env: bool = True) -> Settled:
    """Probe the env and choose what the config leaves open, if it asks for that. `factory` stands in for `env.id`."""
    if config._origin.is_stored:
        return Settled(config)
    stored = None if init_from is None or config.offline else read_policy(init_from)
    if init_from is None or stored is None or not is_clone(stored):
        return _settle_for_env(config, factory, init_from, has_env)
    layers = layers_of(config)
    given = _given(config, layers)
    is_probed = has_env and config.source_name == "env" and config.train.choose_settings is not False
    if agent_name(layers) in (None, AUTO) and not is_probed:
        name = agent_without_probe(spaces_of(stored), given)
        config = config_for_weights(resolve([Layer({"agent": {"name": name}}), *without_auto(layers)]), init_from)
    if config.train.choose_settings is False:
        return Settled(config)
    settled = _settle_for_env(config, factory, init_from, has_env, from_clone=True)
    choices = Choices(given)
    choose_for_clone(settled.config, stored_sections(stored), spaces_of(stored)[1], choices)
    config = _with(choices, None, layers_of(settled.config), settled.config, init_from)
    return Settled(config, settled.choices + choices.lines, settled.random_return)


def settle_for_data(config: Config, source: OfflineSource, init_from: PathLike | None) -> Settled:
    """Choose what the config leaves open for `bc` or `iql`, from the data that the source has read."""
    name = config.agent.name
    if config._origin.is_stored or name not in LEARNS_FROM_DATA or config.train.choose_settings is False:
        return Settled(config)
    layers = layers_of(config)
    choices = Choices(_given(config, layers), frozenset(f"agent.{key}" for key in CLONE_KEYS if init_from is not None))
    with limited_threads(1):
        choose_for_data(config, source.episodes, source.spaces, choices)
    config = _with(choices, name, layers, config, init_from)
    source.fit_to(config)
    return Settled(config, choices.lines)


def _settle_for_env(
    config: Config, factory: Any, init_from: PathLike | None, has_env: bool, *, from_clone: bool = False
) -> Settled:
    layers = layers_of(config)
    name = AUTO if config.agent.name == AUTO else agent_name(without_auto(layers))
    has_env = has_env and config.source_name in ("env", "league") and (factory is not None or config.env.id is not None)
    if name == AUTO and not (has_env and config.train.choose_settings is not False):
        cause = "train.choose_settings is false" if has_env else "only a run that steps its own envs has one to probe"
        raise InputError(
            f"agent.name: auto chooses by probing the env, but {cause}. Name an agent, such as dqn or ppo."
        )
    if not (has_env and _wants_choices(config, name, layers)):
        return Settled(config)

    given, inherited = _given(config, layers), frozenset[str]()
    # A kind of buffer that only one agent reads has named that agent already.
    is_named = name not in (None, AUTO) or config.agent.name not in (AUTO, *RULES)
    name = config.agent.name if is_named else None
    if from_clone:
        inherited = OWN_KEYS | {f"agent.{key}" for key in (*CLONE_KEYS, *CLONE_LACKS)}
    elif init_from is not None:
        name = name or POLICY_REGISTRY.canonical(stored_sections(read_policy(init_from))["agent"]["name"])
        inherited = _keys_of_weights(name)
    choices = Choices(given, inherited)
    if config.league is not None:
        if init_from is not None:
            choices = _with_sides_of(init_from, given, inherited)
        with limited_threads(1):
            name = choose_for_game(config, factory, name, choices)
        return Settled(_with(choices, name, layers, config, init_from), choices.lines)
    if not is_named and given.get("replay", {}).keys() - buffer_arguments(ReplayBuffer).keys():
        choices.choose("it accepts the keys that you set", {"replay.buffer_name": config.replay["buffer_name"]})
    if name is not None and name not in (*RULES, *_AGENTS_FOR_GAMES):
        return Settled(_with(choices, name, layers, config, init_from))

    with limited_threads(1):
        try:
            task = _probed_task(config, factory)
        except IsAGameError:
            return settle(_with_league(layers), factory, init_from)
        task.starts_from_clone = from_clone
        name = name or choose_agent(task, choices)
        spaces = task.probe.observation_space, task.probe.action_space
        if name and name in RULES and not POLICY_REGISTRY[name].unsupported(*spaces):
            choose_the_rest(name, task, choices)
    has_episodes = len(task.probe.jitter.returns) >= _FEWEST_EPISODES and not config.train.eval_kwargs
    random_return = task.probe.random_return if has_episodes else None
    return Settled(_with(choices, name, layers, config, init_from), choices.lines, random_return)


def _wants_choices(config: Config, name: str | None, layers: list[Layer]) -> bool:
    if config.train.choose_settings is not None:
        return config.train.choose_settings
    if name == AUTO or (name is None and config.league is None):
        return True
    return config.train.max_seconds is not None and not any(layer.is_preset for layer in layers)


def _with_league(layers: list[Layer]) -> Config:
    return resolve([*layers, Layer({"league": {}, "train": {"choose_settings": True}})])


def _given(config: Config, layers: list[Layer]) -> dict[str, Any]:
    """Return the user's keys with their checked values, since a layer may hold a count as 1e3."""
    given, checked = chosen_settings(layers), config.model_dump()
    for section in given.keys() & {"agent", "system", "train", "league"}:
        given[section] = {key: checked[section].get(key, value) for key, value in given[section].items()}
    return given


def _keys_of_weights(name: str) -> frozenset[str]:
    settings = get_policy_cfg_class(name)
    keys = (*settings.network_keys, *former_values(settings), "normalize_observations", "reward_scale")
    return frozenset(f"agent.{key}" for key in keys)


def _with_sides_of(init_from: PathLike, given: dict[str, Any], inherited: frozenset[str]) -> Choices:
    """Return choices that keep a stored run's sides, since its weights are divided among them."""
    sections = stored_sections(read_policy(init_from))
    stored = sections.get("league") or {}
    keys = [key for key in ("sides", "cooperative", "shared_policy") if key in stored]
    league = given.get("league", {})
    kept = {key: stored[key] for key in keys} if league.keys().isdisjoint(keys) else {}
    # The rules reckon with the size of the network, which they do not choose here.
    agent = {key: sections["agent"][key] for key in ("hidden",) if key in sections["agent"]} | given.get("agent", {})
    choices = Choices(given | {"league": kept | league, "agent": agent}, inherited)
    choices.data["league"] = kept
    return choices


def _probed_task(config: Config, factory: Any) -> Task:
    seconds = min(_SHARE_OF_A_PLAY * (config.train.max_seconds or math.inf), _MOST_SECONDS_OF_A_PLAY)
    steps = int(min(_PROBE_STEPS, most_steps_of(config) / 10))
    return task_from(probe_env(config, factory, steps, seconds), config)


def _with(choices: Choices, name: str | None, layers: list[Layer], given: Config, init_from: PathLike | None) -> Config:
    """Return the config of the user's layers and the choices, which says that nothing is left to choose."""
    data = choices.data | {"agent": choices.data.get("agent", {}) | ({"name": name} if name else {})}
    data["train"] = data.get("train", {}) | {"step_limit": given.train.step_limit, "choose_settings": False}
    layers = without_auto(layers)
    if name and agent_name(layers) is None:
        # A name that came after the user's keys would drop those that mean something else to the default agent.
        layers.insert(0, Layer({"agent": {"name": name}}))
    config = resolve([*layers, Layer(data)])
    return config if init_from is None else config_for_weights(config, init_from)
