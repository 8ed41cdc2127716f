"""The keys that control a run from its terminal."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from relive.agents import OffPolicyAgent
from relive.train import Trainer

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


def describe_controls(trainer: Trainer, *, with_keys: bool) -> list[str]:
    """Return each control that would change this run, with its key and its value."""
    controls = _useful_controls(trainer)
    is_learning = controls.pop("learning", None)
    parts = {name: f"{name} {_shown(value)}" for name, value in controls.items()}
    if is_learning is False:
        parts["learning"] = "resume (LEARNING IS PAUSED)" if with_keys else "LEARNING IS PAUSED"
    elif is_learning and with_keys:
        parts["learning"] = "pause"
    if not with_keys:
        return list(parts.values())
    parts |= {"save": "save", "quit": "quit"}
    keys = {name: "/".join(key for key, (control, _) in KEYS.items() if control == name) for name in parts}
    return [f"{keys[name]}:{text}" if keys[name] else text for name, text in parts.items()]


def _useful_controls(trainer: Trainer) -> dict[str, Any]:
    """Return the agent's controls, without those that do nothing for this agent or this source."""
    agent, config = trainer.agent, trainer.config
    controls = trainer.status()["controls"]
    acts = config.offline is None
    explores = acts and isinstance(agent, OffPolicyAgent) and agent.maximizes_return and not agent.needs_a_game
    is_useful = {
        "learning": acts,
        "greedy": explores,
        "epsilon": acts,
        "diversity": acts,
        "expert-ratio": acts and (config.server or getattr(config.agent, "expert", None)),
        "n-step": max(config.replay.get("n_step", 1), controls.get("n-step", 1)) > 1,
    }
    return {name: value for name, value in controls.items() if is_useful.get(name, True)}


def _shown(value: Any) -> str:
    return ("on" if value else "off") if isinstance(value, bool) else f"{value:g}"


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
