"""Opens an env for a person: what the window shows of it, and which keys it has."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import numpy as np
import pygame

from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.envs import VectorSource
from relive.envs.vector.same_step import SameStepVectorEnv
from relive.spaces.codec import ActionCodec
from relive.train.evaluation.rendering import env_render_kwargs, observation_drawer, rendered
from relive.train.evaluation.video import as_rgb
from relive.train.evaluation.window import has_screen
from relive.train.interrupts import Interrupts
from relive.train.recording.keyboard import KeyboardPlayer
from relive.train.recording.keys import Keys
from relive.train.recording.tape import Tape
from relive.train.sources.envs import Envs

_USUAL_FPS = 10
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
    kwargs = None
    if not envs.are_godot:  # It gives no pictures, and each spare env would wait for another game.
        with suppress(InputError):
            kwargs = env_render_kwargs("This env", envs, 0, needs_picture=True)
    source = envs.for_evaluation(1, first_rank=0, **kwargs or {})
    if kwargs is not None:
        return source, lambda obs: as_rgb(np.asarray(rendered(source)))
    if (draw := observation_drawer(source.observation_space)) is not None:
        return source, draw
    source.close()
    raise InputError(
        "This env has nothing to show in a window: it does not render to arrays, and its observation is no picture. "
        f'{_WAY_ON}, or give it render_mode="rgb_array".'
    )
