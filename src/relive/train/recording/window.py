"""Opens an env for a person: what the window shows of it, and which keys it has."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import pygame
from gymnasium import Space, spaces
from matplotlib import colormaps

from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.envs import VectorSource
from relive.envs.making.lookup import explain_missing_packages
from relive.envs.vector.same_step import SameStepVectorEnv
from relive.spaces.codec import ActionCodec
from relive.spaces.leaves import has_channels_last, leaf_at, leaf_spaces
from relive.spaces.masks import ACTION_MASK
from relive.train.evaluation.video import as_rgb, latest_picture
from relive.train.evaluation.window import has_screen
from relive.train.interrupts import Interrupts
from relive.train.recording.keyboard import KeyboardPlayer
from relive.train.recording.keys import Keys
from relive.train.recording.tape import Tape
from relive.train.sources.envs import Envs

_USUAL_FPS = 10
_MOST_KINDS = 20
_WAY_ON = "Let a --script or a --policy play instead"


@contextmanager
def open_for_keyboard(
    envs: Envs, keys_text: str | None, fps: float | None, tape: Tape, interrupts: Interrupts
) -> Iterator[tuple[VectorSource, KeyboardPlayer, str]]:
    """Yield the env, its player, and some lines that tell the person how to play."""
    if not has_screen():
        raise InputError(f"There is no screen to play on. {_WAY_ON}.")
    pygame.display.init()
    try:
        source, draw = _open_with_pictures(envs)
        with closing(source):
            if source.num_envs > 1:
                raise InputError(f"This env has {source.num_envs} players at once, and a keyboard one. {_WAY_ON}.")
            is_plain = isinstance(source.envs, SameStepVectorEnv)
            own_keys = source.envs.apply(_keys_to_action) if is_plain else None  # type: ignore[attr-defined]
            keys = Keys(source.action_space, keys_text, own_keys)
            fps = fps or source.envs.metadata.get("render_fps") or _USUAL_FPS
            player = KeyboardPlayer(keys, ActionCodec(source.action_space), draw, fps, tape, interrupts)
            with closing(player):
                yield source, player, _instructions(keys, fps)
    finally:
        pygame.display.quit()


def _instructions(keys: Keys, fps: float) -> str:
    pace = f"It runs at {fps:g} steps a second (--fps)."
    if keys.waits:
        pace = "It waits for each key. To let it run on, add none=ACTION or none=last to --keys."
    return (
        f"Play in the window, with --keys {keys.describe()}\n{pace}\n"
        "Backspace drops an episode. Esc or Ctrl-C saves and quits."
    )


def _keys_to_action(env: Any) -> Any:
    return env.get_wrapper_attr("get_keys_to_action")() if env.has_wrapper_attr("get_keys_to_action") else None


def _open_with_pictures(envs: Envs) -> tuple[VectorSource, Callable[[Nested], Array]]:
    """Return one env, and a function that draws it. An env that does not render is drawn from its observations."""
    try:
        source = envs.for_evaluation(1, first_rank=0, render_mode="rgb_array")
    except InputError:
        source = envs.for_evaluation(1, first_rank=0)
    else:
        if _rendered(source) is not None:
            return source, lambda obs: as_rgb(np.asarray(_rendered(source)))
    for path, leaf in leaf_spaces(source.observation_space):
        if 2 <= len(leaf.shape or ()) <= 4 and path[:1] != (ACTION_MASK,):
            return source, lambda obs: _picture_of(leaf_at(obs, path)[0], leaf)  # noqa: B023
    source.close()
    raise InputError(
        "This env has nothing to show in a window: it does not render to arrays, and its observation is no picture. "
        f'{_WAY_ON}, or give it render_mode="rgb_array".'
    )


def _rendered(source: VectorSource) -> Any:
    try:
        with explain_missing_packages("Rendering"):
            frames: Any = source.envs.render()
    except NotImplementedError:
        return None
    return None if frames is None else frames[0]


def _picture_of(array: Array, space: Space[Any]) -> Array:
    """Return uint8 [H, W, 3]: an image as it is, and a board with a colour for each value or each plane."""
    if (
        isinstance(space, spaces.Box)
        and space.dtype == np.uint8
        and space.high.max() > _MOST_KINDS
        and array.max() > _MOST_KINDS
    ):
        is_first = array.ndim == 3 and array.shape[0] == 3 and not has_channels_last(array.shape, "auto")
        return as_rgb(np.moveaxis(array, 0, -1) if is_first else latest_picture(array))
    array = array[-1] if array.ndim == 4 else array
    if array.ndim == 3:
        planes = np.moveaxis(array, -1, 0) if has_channels_last(array.shape, "auto") else array
        array = ((planes != 0) * np.arange(1, len(planes) + 1)[:, None, None]).max(0)
    kinds = np.rint(array if (array == np.rint(array)).all() else 9 * array).astype(np.int64)
    colours = colormaps["tab10"]((kinds - 1) % 10, bytes=True)[..., :3]
    return as_rgb(colours * (kinds != 0)[..., None])
