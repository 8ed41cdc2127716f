"""The keys of the config, each with its default and meaning, for `relive list keys` and docs/config.md."""

import inspect
import json
from typing import NamedTuple, get_origin

from pydantic import BaseModel

from relive.agents.common.buffers import SET_ELSEWHERE
from relive.config.schema import section_class
from relive.core.schedules import Schedule
from relive.replay import get_buffer_class
from relive.replay.registry import buffer_arguments

REQUIRED = "required"
_BUFFER_MEANINGS = {
    "capacity": "How many of the newest transitions the buffer holds.",
    "n_step": "How many rewards a target sums before it bootstraps.",
    "alpha": "How strongly priorities count when sampling. 0 is uniform.",
    "beta0": "The exponent of the importance weights at the start. It rises to 1.",
    "beta_steps": "After how many transitions that exponent reaches 1.",
    "eps": "Added to every priority, so that every step can be drawn.",
    "rank_based": "Whether sampling goes by the rank of a priority instead of its size.",
    "reward_scale": "Rewards are multiplied by this. Usually set as `agent.reward_scale`.",
    "reward_clip": "The largest size of a scaled reward. Usually set as `agent.reward_clip`.",
    "bonus_weight": "The weight of the exploration bonus that is stored with each step.",
    "frame_stack": "How many frames an observation stacks, so that each frame is stored only once.",
    "frame_axis": "The axis along which the frames are stacked.",
    "directory": "A folder for memory-mapped files, for a buffer that does not fit in memory.",
    "seed": "The random seed of sampling. By default it follows from `train.seed`.",
    "length": "How many steps of each sampled sequence are learned from.",
    "burn_in": "How many steps before those only warm up the recurrent state.",
    "recent_capacity": "How many of the latest episodes are kept.",
    "top_capacity": "How many of the best earlier episodes are kept.",
    "recent_fraction": "The probability that a sequence comes from the latest episodes.",
    "rank_by": "What makes an episode one of the best: its mean `priority` or its `return`.",
    "max_episodes": "With `max_episode_length`, another way to give the capacity, which is their product.",
    "max_episode_length": "The episode length, in steps, that the buffer's size is planned for.",
    "terminal_flags": "How `terminals` marks an ending in trajectories that are added from Python.",
    "strategy": "Which reached goal replaces the true one: a `future` one, the `final` one, or any of the `episode`.",
    "relabel_fraction": "The fraction of each batch whose goal is replaced.",
    "compute_reward": "The function that gives the reward for a replaced goal. By default the env's own.",
    "compute_terminated": "The function that says whether reaching a replaced goal ends the episode.",
}


class Key(NamedTuple):
    name: str
    default: str
    """As a config file would give it, or `REQUIRED`."""
    meaning: str


def keys_of(section: type[BaseModel], prefix: str = "") -> list[Key]:
    """Return a section's own keys, without those of the sections inside it."""
    keys = []
    for name, field in section.model_fields.items():
        if not field.exclude:
            default = REQUIRED if field.is_required() else as_written(field.get_default(call_default_factory=True))
            keys.append(Key(prefix + name, default, " ".join((field.description or "").split())))
    return keys


def nested_keys_of(section: type[BaseModel], prefix: str) -> list[Key]:
    """Return a section's keys, each followed by the keys inside it. A schedule counts as one value."""
    keys = []
    for key in keys_of(section, prefix):
        keys += [key, *keys_inside(section, key, outer=prefix)]
    return keys


def keys_inside(section: type[BaseModel], key: Key, outer: str = "") -> list[Key]:
    """Return the keys of the section that `key` holds, if any. Those of each entry of a list read `key[].name`."""
    annotation = section.model_fields[key.name.removeprefix(outer)].annotation
    inner = section_class(annotation)
    if inner is None or inner in (Schedule, section):
        return []
    return nested_keys_of(inner, f"{key.name}[]." if get_origin(annotation) is list else f"{key.name}.")


def buffer_keys(buffer_name: str) -> list[Key]:
    """Return the keys of the `replay` section for one buffer. A buffer is a plain class, so they are its arguments."""
    keys = [Key("replay.buffer_name", buffer_name, "The kind of replay buffer. Its arguments are the other keys.")]
    for name, default in buffer_arguments(get_buffer_class(buffer_name)).items():
        if name not in ("buffer_name", *SET_ELSEWHERE):
            shown = REQUIRED if default is inspect.Parameter.empty else as_written(default)
            keys.append(Key(f"replay.{name}", shown, _BUFFER_MEANINGS.get(name, "")))
    return keys


def as_written(value: object) -> str:
    """Return a value in the notation of YAML."""
    data = value.model_dump(exclude_unset=True) if isinstance(value, BaseModel) else value
    return json.dumps(data, default=str).replace('"', "") or '""'
