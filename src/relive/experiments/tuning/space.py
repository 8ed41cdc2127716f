"""The search space of a config: the agent's own or the user's, checked before any trial runs."""

import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from relive.config.loading import load_config
from relive.config.schema import Config
from relive.config.tuning import RANGE_KEYS, TuneConfig
from relive.core.errors import InputError, suggest
from relive.experiments.tuning.dimensions import Choice, Dimension, Range, is_number, size_of
from relive.replay import get_buffer_class
from relive.replay.registry import buffer_arguments

MAX_KEYS, MAX_CHOICES = 100, 200
MISSING: Any = object()
_NEAR = 4
"""An agent's space takes in the config's own value, unless that lies more than this factor outside it."""
_NOT_SEARCHED = {
    "agent.name": "a study tunes one agent; run one for each, and compare them with `relive report`",
    "env.id": "scores in different envs cannot be compared",
    "train.seed": "a seed is luck, and no setting",
    "train.max_seconds": "every trial gets the same time",
    "train.eval_": "every trial has to be scored alike",
    "league.eval_opponent": "every trial has to be scored alike",
    "tune.": "it is no setting of a run",
    "ray.": "it is no setting of a run",
}
_FORMS = "a list of values, {low: A, high: B} with log: true if you like, or {factor: F}"


def space_for(config: Config, settings: TuneConfig, *, keeps_network: bool) -> dict[str, Dimension]:
    """Return what to search, by dotted key. With `keeps_network`, stored weights have fixed the network."""
    if len(settings.space) > MAX_KEYS:
        raise InputError(f"tune.space has {len(settings.space):,} keys, and the limit is {MAX_KEYS}.")
    sections = config.plain()
    of_agent = config.agent.search_space
    fixed = {key.lower() for key in settings.fixed}
    for key in sorted(fixed - of_agent.keys()):
        raise InputError(f"tune.fixed: {config.agent.name} does not search {key!r}. {suggest(key, of_agent)}")
    if keeps_network:
        fixed |= {f"agent.{key}" for key in config.agent.network_keys}
    space = {}
    if settings.with_agent_space or not settings.space:
        for key, form in of_agent.items():
            own = searched_value(sections, key)
            if key not in fixed and own is not MISSING and not (config.offline and key.startswith("train.")):
                with suppress(InputError):  # It does not apply to this config.
                    space[key] = _checked(key, _taking_in(_parsed(key, form, own), own), sections)
    for given_key, form in settings.space.items():
        key = _spelled(given_key)
        try:
            _require_comparable(key, config)
            space[key] = _checked(key, _parsed(key, form, searched_value(sections, key)), sections)
        except InputError as error:
            raise InputError(f"tune.space.{given_key}: {error}") from None
    if not space:
        raise InputError("There is nothing to search. List some keys in tune.space, or fewer in tune.fixed.")
    return space


def value_at(sections: Mapping[str, Any], key: str) -> Any:
    """Return the value of a dotted key in a plain config, or `MISSING`."""
    value: Any = sections
    if key.startswith("replay.") and (replay := sections["replay"]):
        value = {"replay": buffer_arguments(get_buffer_class(replay.get("buffer_name", "ReplayBuffer"))) | replay}
    for part in key.split("."):
        value = value.get(part, MISSING) if isinstance(value, Mapping) else MISSING
    return value


def searched_value(sections: Mapping[str, Any], key: str) -> Any:
    """Return what a dimension stands for: a key's value, or its start if it has a schedule."""
    value = value_at(sections, key)
    return value["start"] if _is_schedule(value) else value


def overrides_for(values: Mapping[str, Any], sections: Mapping[str, Any]) -> dict[str, Any]:
    """Return the overrides that give a config these values. A schedule keeps its shape, and starts from the value."""
    overrides: dict[str, Any] = {}
    for key, value in values.items():
        own = value_at(sections, key)
        if _is_schedule(own) and is_number(value) and own["start"] > 0 and f"{key}.end" not in values:
            value = {"start": value, "end": float(f"{own['end'] * value / own['start']:.3g}")}
        elif _is_schedule(own) and is_number(value):
            value = {"start": value}
        overrides[key] = value
    return overrides


def _is_schedule(value: Any) -> bool:
    return isinstance(value, Mapping) and {"start", "end", "steps", "shape"} <= value.keys()


def _spelled(key: str) -> str:
    """A section and its keys may come in any case, but not the env's own arguments."""
    parts = key.strip().split(".")
    return ".".join([*(part.lower() for part in parts[:2]), *parts[2:]])


def _require_comparable(key: str, config: Config) -> None:
    for start, reason in _NOT_SEARCHED.items():
        if key.startswith(start):
            raise InputError(f"this cannot be searched, since {reason}.")
    argument = key.removeprefix("env.kwargs.").partition(".")[0]
    if key.startswith(("env.kwargs", "env.wrappers")) and argument not in config.train.eval_kwargs:
        warnings.warn(
            f"tune.space.{key} also changes the env that trials are scored in, so the search will favour whatever "
            "makes it easier or pay more. To score all trials alike, fix the argument in train.eval_kwargs.",
            stacklevel=2,
        )


def _parsed(key: str, form: Any, own: Any) -> Dimension:
    if isinstance(form, list | tuple):
        if not 0 < len(form) <= MAX_CHOICES:
            raise InputError(f"expected from 1 to {MAX_CHOICES} values, got {len(form):,}.")
        return _choice(list(form))
    if not isinstance(form, Mapping):
        raise InputError(f"expected {_FORMS}, got {form!r:.60}.")
    for name in form.keys() - RANGE_KEYS:
        raise InputError(f"a range has no {name!r}. Expected {_FORMS}.")
    if "factor" in form:
        return _around(own, form)
    low, high, log = form.get("low"), form.get("high"), form.get("log", False)
    if not all(is_number(end) and math.isfinite(end) for end in (low, high)) or not low < high:  # type: ignore[operator, arg-type]
        raise InputError(f"expected two numbers, with low below high, got {dict(form)!r:.80}.")
    if not isinstance(log, bool) or (log and form["low"] <= 0):
        raise InputError("log is true or false, and a log scale needs a low above 0.")
    ends = form["low"], form["high"]
    if isinstance(own, float) or (is_number(own) and "kwargs." not in key):
        is_whole = isinstance(own, int) and all(end == int(end) for end in ends)
    else:
        is_whole = all(isinstance(end, int) for end in ends)
    kind = int if is_whole else float
    return Range(kind(ends[0]), kind(ends[1]), log)


def _around(own: Any, form: Mapping[str, Any]) -> Range:
    factor = form["factor"]
    if len(form) > 1 or not (is_number(factor) and 1 < factor <= 1e9):
        raise InputError(f"expected a factor above 1 and nothing else, got {dict(form)!r:.80}.")
    if not (is_number(own) and own > 0):
        raise InputError("a factor needs a number above 0 in the config. Give low and high instead.")
    if isinstance(own, int):
        return Range(max(1, round(own / factor)), math.ceil(own * factor), log=True)
    return Range(own / factor, own * factor, log=True)


def _choice(values: list[Any]) -> Choice:
    choice = Choice([value for index, value in enumerate(values) if value not in values[:index]])
    return Choice(sorted(choice.values, key=lambda value: size_of(value) or 0)) if choice.is_ordered else choice


def _taking_in(dimension: Dimension, own: Any) -> Dimension:
    sizes = [size_of(value) or 0 for value in dimension.extremes]
    if (size := size_of(own)) is None or not min(sizes) / _NEAR <= size <= max(sizes) * _NEAR:
        return dimension
    if isinstance(dimension, Choice):
        return _choice([*dimension.values, own])
    return Range(min(dimension.low, own), max(dimension.high, own), dimension.log)


def _checked(key: str, dimension: Dimension, sections: dict[str, Any]) -> Dimension:
    for value in dimension.extremes:
        load_config(sections, overrides_for({key: value}, sections))
    return dimension
