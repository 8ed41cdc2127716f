"""A window that shows frames at a steady pace."""

import os
import time

from relive.core.nested import Array

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame

_SHORTEST_SIDE_AT_FIRST = 480
_SECONDS_BETWEEN_EVENTS = 0.02
_INVISIBLE_DRIVERS = ("dummy", "offscreen")


class WindowClosed(Exception):
    """The user has closed the window."""


def has_screen() -> bool:
    """Return whether a window would be seen. A driver that the user has chosen always counts."""
    try:
        pygame.display.init()
    except pygame.error:
        return False
    is_chosen = bool(os.environ.get("SDL_VIDEODRIVER"))
    is_visible = is_chosen or pygame.display.get_driver() not in _INVISIBLE_DRIVERS
    pygame.display.quit()
    return is_visible


class Window:
    """Opens with the first frame. Space pauses, and Escape or q raises `WindowClosed`."""

    def __init__(self) -> None:
        self._window: pygame.Window | None = None
        self._is_paused = False

    def show(self, frame: Array, title: str, until: float) -> None:
        """Show uint8 [H, W, 3], and answer the user until that time of `time.monotonic`, or while paused."""
        while True:
            self.draw(frame, title + " (paused)" * self._is_paused)
            self._answer_events()
            seconds = _SECONDS_BETWEEN_EVENTS if self._is_paused else until - time.monotonic()
            time.sleep(min(max(seconds, 0), _SECONDS_BETWEEN_EVENTS))
            if not self._is_paused and time.monotonic() >= until:
                return

    def close(self) -> None:
        if self._window is not None:
            self._window.destroy()
            self._window = None

    def draw(self, frame: Array, title: str) -> None:
        """Show uint8 [H, W, 3] at once, and leave the user's keys to the caller."""
        picture = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        window = self._window = self._window or _open(*picture.get_size())
        if window.title != title:
            window.title = title
        surface = window.get_surface()
        place = picture.get_rect().fit(surface.get_rect())
        surface.fill("black")
        surface.blit(pygame.transform.scale(picture, place.size), place)
        window.flip()

    def _answer_events(self) -> None:
        for event in pygame.event.get():
            key = event.key if event.type == pygame.KEYDOWN else None
            if event.type in (pygame.QUIT, pygame.WINDOWCLOSE) or key in (pygame.K_ESCAPE, pygame.K_q):
                raise WindowClosed
            self._is_paused ^= key == pygame.K_SPACE


def _open(width: int, height: int) -> pygame.Window:
    """Enlarge a small frame by a whole factor, and shrink one that would not fit on the screen."""
    pygame.display.init()
    room = pygame.Rect((0, 0), pygame.display.get_desktop_sizes()[0]).scale_by(0.9)
    scale = max(1, _SHORTEST_SIDE_AT_FIRST // min(width, height))
    wanted = pygame.Rect(room.topleft, (scale * width, scale * height))
    return pygame.Window("relive", (wanted if room.contains(wanted) else wanted.fit(room)).size, resizable=True)
