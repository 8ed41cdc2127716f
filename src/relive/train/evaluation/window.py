"""A window that shows frames at a steady pace."""

import os
import time

from relive.core.nested import Array

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame

_SHORTEST_SIDE_AT_FIRST = 480
_SECONDS_BETWEEN_EVENTS = 0.02
_DRIVER = "SDL_VIDEODRIVER"
_INVISIBLE_DRIVERS = ("dummy", "offscreen")


class WindowClosed(Exception):
    """The user has closed the window."""


class NoScreenError(Exception):
    """A window would not be seen."""


def has_screen() -> bool:
    """Return whether a window would be seen. A driver that the user has chosen always counts."""
    try:
        _start_display(os.environ.get(_DRIVER))
    except NoScreenError:
        return False
    finally:
        pygame.display.quit()
    return True


class Window:
    """Opens with the first frame. Space pauses, and Escape or q raises `WindowClosed`."""

    def __init__(self) -> None:
        self._window: pygame.Window | None = None
        self._is_paused = False
        self._chosen_driver = os.environ.get(_DRIVER)  # Read now, since many envs set it as they are imported.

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
        if self._window is None:
            _start_display(self._chosen_driver)
            self._window = _open(*picture.get_size())
        window = self._window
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


def _start_display(chosen_driver: str | None) -> None:
    """Refuse a driver that shows nothing, unless it is the user's own choice."""
    try:
        pygame.display.init()
    except pygame.error as error:
        raise NoScreenError(f"No window can be opened ({error}).") from None
    if chosen_driver or pygame.display.get_driver() not in _INVISIBLE_DRIVERS:
        return
    if os.environ.get(_DRIVER):
        raise NoScreenError(f"The env's code sets {_DRIVER}, which hides every window. Take that line out.")
    raise NoScreenError("There is no screen here to open a window on.")


def _open(width: int, height: int) -> pygame.Window:
    """Enlarge a small frame by a whole factor, and shrink one that would not fit on the screen."""
    room = pygame.Rect((0, 0), pygame.display.get_desktop_sizes()[0]).scale_by(0.9)
    scale = max(1, _SHORTEST_SIDE_AT_FIRST // min(width, height))
    wanted = pygame.Rect(room.topleft, (scale * width, scale * height))
    return pygame.Window("relive", (wanted if room.contains(wanted) else wanted.fit(room)).size, resizable=True)
