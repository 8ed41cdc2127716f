"""Finds out how to make an env or a game draw itself."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from relive.core.errors import InputError
from relive.envs.making.lookup import explain_missing_packages

_MODES = ("rgb_array", "ansi", "human")
_HOW_TO_DRAW = (
    'Let it take render_mode="rgb_array", list that in metadata["render_modes"], and return a picture from render(). '
    '"ansi" for text and "human" for a window of its own work too. `relive eval` gives its score without them.'
)


def render_kwargs(
    name: str, metadata: Mapping[str, Any], first_frame: Callable[[dict[str, Any]], Any]
) -> dict[str, Any]:
    """Return the kwargs with which `render` gives a picture or text, or draws by itself.

    `first_frame(kwargs)` opens and resets a spare env, and returns what it renders.
    """
    declared = metadata.get("render_modes") or metadata.get("render.modes") or ()  # The second is the old gym's.
    modes = [mode for mode in _MODES if mode in declared]
    advice = _HOW_TO_DRAW
    # Many envs draw without declaring it or without taking a mode, and some declare a mode that they lack.
    for mode in [*(modes or ["rgb_array"]), None]:
        kwargs = {} if mode is None else {"render_mode": mode}
        try:
            with explain_missing_packages("Rendering"), warnings.catch_warnings(action="ignore"):
                frame = first_frame(kwargs)
        except NotImplementedError:
            continue
        except Exception as error:
            if mode in modes:  # Anything else was a guess, which an env may refuse with any error.
                if not isinstance(error, InputError):
                    raise
                advice = str(error)
            continue
        draws_by_itself = frame is None and "human" in modes and mode in ("human", None)
        if draws_by_itself or isinstance(frame, str) or np.ndim(frame) >= 2:
            return kwargs
    raise InputError(f"{name} cannot draw itself, so there is nothing to watch. {advice}")
