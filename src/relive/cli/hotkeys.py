"""Reads single keys from the terminal while a run trains."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

KEYS: dict[str, tuple[str, str | None]] = {
    "n": ("n-step", None),
    "d": ("diversity", None),
    "g": ("greedy", None),
    "p": ("learning", None),
    "e": ("epsilon", "down"),
    "E": ("epsilon", "up"),
    "x": ("expert-ratio", "down"),
    "X": ("expert-ratio", "up"),
    "s": ("save", None),
    "q": ("quit", None),
}
HELP = "n:n-step d:diversity g:greedy p:pause e/E:epsilon x/X:expert s:save q:quit"


@contextmanager
def hotkeys(on_key: Callable[[str, str | None], None]) -> Iterator[bool]:
    """Yield whether keys are read. A run in the background must leave the terminal alone."""
    if not _owns_terminal():
        yield False
        return
    done = threading.Event()

    def listen(read: Callable[[], str]) -> None:
        while not done.wait(0.05):
            for key in read():
                if key in KEYS:
                    on_key(*KEYS[key])

    with _unbuffered_keys() as read:
        thread = threading.Thread(target=listen, args=(read,), daemon=True)
        thread.start()
        try:
            yield True
        finally:
            done.set()
            thread.join()


def _owns_terminal() -> bool:
    try:
        return sys.stdin.isatty() and (sys.platform == "win32" or os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp())
    except (OSError, ValueError, AttributeError):
        return False


@contextmanager
def _unbuffered_keys() -> Iterator[Callable[[], str]]:
    if sys.platform == "win32":
        import msvcrt

        yield lambda: msvcrt.getwch() if msvcrt.kbhit() else ""
        return
    import select
    import termios
    import tty

    terminal = sys.stdin.fileno()

    def read() -> str:
        is_typed = _owns_terminal() and select.select([terminal], [], [], 0)[0]
        typed = os.read(terminal, 64) if is_typed else b""
        return "" if typed.startswith(b"\x1b") else typed.decode(errors="ignore")  # An arrow key ends in a letter.

    before = termios.tcgetattr(terminal)
    tty.setcbreak(terminal)
    try:
        yield read
    finally:
        if _owns_terminal():
            termios.tcsetattr(terminal, termios.TCSAFLUSH, before)
