"""Fits the arguments in a config to the constructor that they are meant for."""

import inspect
import re
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from relive.core.errors import InputError, suggest


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Return nothing for a compiled function that shows no signature."""
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}


def check_arguments(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Refuse a call that cannot work, so that a `TypeError` from inside it keeps its traceback."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return
    parameters = signature.parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in sorted(kwargs.keys() - parameters.keys()):
            raise InputError(f"{name} takes no argument {key!r}. {suggest(key, list(parameters)[len(args) :])}")
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InputError(f"Cannot create {name}: {error}.") from None


def require_count(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise InputError(f"{name}: expected an integer of at least {least}, got {value!r}.")


def accepts(function: Callable[..., Any], keyword: str) -> bool:
    """Say whether a function takes a keyword. One that shows no signature is taken to."""
    try:
        inspect.signature(function).bind_partial(**{keyword: None})
    except TypeError:
        return False
    except ValueError:
        pass
    return True


def as_declared(function: Callable[..., Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return `kwargs` with the tuples, arrays and dtypes that `function` declares, which YAML and JSON lack."""
    parameters = parameters_of(function)
    return {key: _converted(value, parameters[key]) if key in parameters else value for key, value in kwargs.items()}


def _converted(value: Any, parameter: inspect.Parameter) -> Any:
    # As text, since many modules postpone their annotations.
    declared = f"{parameter.annotation} {type(parameter.default)}".lower()
    if isinstance(value, str) and parameter.name.endswith("dtype") and not re.search(r"\bstr\b", declared):
        return np.sctypeDict.get(re.sub(r"^(np|numpy)[.:]", "", value), value)
    if type(value) is not list:
        return value
    takes_list = re.search(r"list|sequence|iterable|arraylike", declared)
    if re.search(r"\[(typing\.)?tuple", declared.replace("optional[", "").replace("union[", "")):
        value = [tuple(item) if type(item) is list else item for item in value]
    if takes_list:
        return value
    if "ndarray" in declared and not isinstance(parameter.default, tuple):
        return np.array(value)
    return tuple(value) if "tuple" in declared else value
