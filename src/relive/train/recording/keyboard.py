"""A person at the keyboard, who sees the game in a window."""

import time
from collections.abc import Callable

import pygame

from relive.core.nested import Array, Nested
from relive.spaces.codec import ActionCodec
from relive.train.evaluation.window import Window
from relive.train.interrupts import Interrupts
from relive.train.recording.keys import Keys
from relive.train.recording.players import Player
from relive.train.recording.recorder import Finish, Retake
from relive.train.recording.tape import Tape

_SECONDS_BEFORE_REPEATS = 0.25
"""In a game that waits, a key has to be held this long to give a second step, so that a tap gives one."""
_SECONDS_BETWEEN_POLLS = 0.005


class KeyboardPlayer(Player):
    """Plays one env. Each episode starts with a key press, and then takes at most `fps` steps a second."""

    def __init__(
        self,
        keys: Keys,
        codec: ActionCodec,
        draw: Callable[[Nested], Array],
        fps: float,
        tape: Tape,
        interrupts: Interrupts,
    ) -> None:
        """`draw` returns the picture, uint8 [H, W, 3], that goes with observations [1, ...]."""
        self._keys = keys
        self._codec = codec
        self._draw = draw
        self._step_seconds = 1 / fps
        self._tape = tape
        self._interrupts = interrupts
        self._window = Window()
        self._held: list[int] = []
        self._pressed: list[int] = []
        """Since the last step. A tap between two steps counts for the second."""
        self._is_playing = False
        self._step_due = self._repeats_at = 0.0

    def act(self, obs: Nested, env_ids: Array, reward: Array) -> Nested:
        picture = self._draw(obs)
        self._show(picture)
        while True:
            self._read_events(picture)
            now = time.monotonic()
            may_go_on = self._is_playing and not (self._keys.waits and now < self._repeats_at)
            if now >= self._step_due and (self._pressed or may_go_on):
                down = [key for key in self._held if key not in self._pressed] + self._pressed
                self._pressed = []
                if (action := self._legal(self._keys.action(down), obs)) is not None:
                    self._is_playing = True
                    self._step_due = max(self._step_due + self._step_seconds, now + self._step_seconds / 2)
                    return action
            time.sleep(min(_SECONDS_BETWEEN_POLLS, self._step_seconds))

    def reset(self, env_ids: list[int]) -> None:
        self._is_playing = False
        self._pressed = []

    def close(self) -> None:
        self._window.close()

    def _legal(self, action: Nested | None, obs: Nested) -> Nested | None:
        """A move that the mask forbids is not made."""
        if action is None or (mask := self._codec.mask_of(obs)) is None:
            return action
        choices = zip(self._codec.columns, self._codec.choices(action)[0], strict=True)
        return action if all(mask[0, columns][choice] for columns, choice in choices) else None

    def _read_events(self, picture: Array) -> None:
        if self._interrupts.requested:
            raise Finish
        # In a game that waits, quick taps are a move each, so the later ones stay in the queue.
        while not (self._keys.waits and self._pressed) and (event := pygame.event.poll()).type != pygame.NOEVENT:
            key = event.key if event.type == pygame.KEYDOWN else None
            if event.type in (pygame.QUIT, pygame.WINDOWCLOSE) or key == pygame.K_ESCAPE:
                raise Finish
            if key == pygame.K_BACKSPACE:
                raise Retake
            if event.type == pygame.KEYUP and event.key in self._held:
                self._held.remove(event.key)
            elif event.type in (pygame.WINDOWEXPOSED, pygame.WINDOWSIZECHANGED):
                self._show(picture)
            elif key in self._keys.used:
                self._held = [other for other in self._held if other != key] + [event.key]
                self._pressed.append(event.key)
                self._repeats_at = time.monotonic() + _SECONDS_BEFORE_REPEATS

    def _show(self, picture: Array) -> None:
        state = f"return {sum(self._tape.rewards_of(0)):g}" if self._is_playing else "press a key to start"
        self._window.draw(picture, f"Episode {len(self._tape.episodes) + 1}: {state}. Esc saves and quits.")
