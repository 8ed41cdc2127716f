"""Finds out how to make an env or a game draw itself, and draws the observations of one that cannot."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from matplotlib import colormaps

from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.envs import VectorSource
from relive.envs.making.lookup import explain_missing_packages
from relive.spaces.leaves import has_channels_last, leaf_at, leaf_spaces
from relive.spaces.masks import ACTION_MASK
from relive.train.evaluation.video import as_rgb, latest_picture
from relive.train.sources.envs import Envs

_MOST_KINDS = 20
"""Of the cells of a board. Bytes that go higher are brightness."""
_SMALLEST_IMAGE = 32
"""A grid of fractions with a shorter side is a board."""
_MODES = ("rgb_array", "ansi", "human")
_HOW_TO_DRAW = (
    'Let it take render_mode="rgb_array", list that in metadata["render_modes"], and return a picture from render(). '
    '"ansi" for text and "human" for a window of its own work too. `relive eval` gives its score without them.'
)


def render_kwargs(
    name: str, metadata: Mapping[str, Any], first_frame: Callable[[dict[str, Any]], Any], *, needs_picture: bool = False
) -> dict[str, Any]:
    """Return the kwargs with which `render` gives a picture or text, or draws by itself.

    `first_frame(kwargs)` opens and resets a spare env, and returns what it renders.
    """
    declared = metadata.get("render_modes") or metadata.get("render.modes") or ()  # The second is the old gym's.
    modes = [mode for mode in (("rgb_array",) if needs_picture else _MODES) if mode in declared]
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
        if draws_by_itself or (isinstance(frame, str) and not needs_picture) or np.ndim(frame) >= 2:
            return kwargs
    raise InputError(f"{name} cannot draw itself, so there is nothing to watch. {advice}")


def env_render_kwargs(name: str, envs: Envs, rank: int, *, needs_picture: bool = False) -> dict[str, Any]:
    """`render_kwargs` for the envs of a run."""

    def first_frame(kwargs: dict[str, Any]) -> Any:
        with closing(envs.for_evaluation(1, first_rank=rank, **kwargs)) as spare:
            spare.envs.reset()
            return rendered(spare)

    with closing(envs.for_evaluation(1, first_rank=rank)) as plain:
        metadata = plain.envs.metadata
    return render_kwargs(name, metadata, first_frame, needs_picture=needs_picture)


def rendered(source: VectorSource) -> Any:
    """Return what the one env of a source renders."""
    (frame,) = source.envs.render()  # type: ignore[misc]
    return frame


def observation_drawer(space: Space[Any]) -> Callable[[Nested], Array] | None:
    """Return a function from observations [1, ...] to uint8 [H, W, 3], if a part of them is an image or a board."""
    for path, leaf in leaf_spaces(space):
        if 2 <= len(leaf.shape or ()) <= 4 and path[:1] != (ACTION_MASK,):
            return lambda obs: _picture_of(leaf_at(obs, path)[0], leaf)
    return None


def _picture_of(array: Array, space: Space[Any]) -> Array:
    """Return uint8 [H, W, 3]: an image as it is, and a board with a colour for each value or each plane."""
    if _is_image(array, space):
        is_first = array.ndim == 3 and array.shape[0] == 3 and not has_channels_last(array.shape, "auto")
        return as_rgb(np.moveaxis(array, 0, -1) if is_first else latest_picture(array))
    array = array[-1] if array.ndim == 4 else array
    if array.ndim == 3:
        planes = np.moveaxis(array, -1, 0) if has_channels_last(array.shape, "auto") else array
        # A lone plane tells its cells apart by their values.
        numbers = np.arange(1, len(planes) + 1)[:, None, None]
        array = planes[0] if len(planes) == 1 else ((planes != 0) * numbers).max(0)
    kinds = np.rint(array if (array == np.rint(array)).all() else 9 * array).astype(np.int64)
    colours = colormaps["tab10"]((kinds - 1) % 10, bytes=True)[..., :3]
    return as_rgb(colours * (kinds != 0)[..., None])


def _is_image(array: Array, space: Space[Any]) -> bool:
    if not isinstance(space, spaces.Box):
        return False
    if space.dtype == np.uint8:
        return bool(min(space.high.max(), array.max()) > _MOST_KINDS)
    is_large = sorted(array.shape)[-2] >= _SMALLEST_IMAGE
    return bool(
        is_large and array.min() >= 0 and (array.max() > _MOST_KINDS or (array.max() <= 1 and (array % 1).any()))
    )
