"""Starts an exported game, and ends it."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from relive.core.errors import InputError
from relive.envs.godot.settings import GodotSettings
from relive.envs.workers.worker_main import kill_descendants

_SECONDS_TO_QUIT = 3.0
_BYTES_SHOWN = 1_000
_SUFFIX = {"win32": ".exe", "darwin": ".app"}.get(sys.platform, ".x86_64")


class GameProcess:
    """An exported game that is told to connect to `port`. What it prints is kept for an error message."""

    def __init__(self, settings: GodotSettings, port: int, seed: int) -> None:
        command = [str(_program(settings.env_path or "")), *_flags(settings, port, seed)]
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            # In a session of its own, Ctrl-C does not reach it before the run is saved.
            streams = {"stdin": subprocess.DEVNULL, "stdout": self._output, "stderr": subprocess.STDOUT}
            self._process = subprocess.Popen(command, start_new_session=True, **streams)  # type: ignore[call-overload]
        except (OSError, ValueError) as error:
            self._output.close()
            advice = "It must be a game that was exported for this system, and be executable."
            raise InputError(f"env.kwargs.env_path: cannot start {command[0]}: {error}. {advice}") from None

    @property
    def exit_status(self) -> int | None:
        return self._process.poll()

    def last_output(self) -> str:
        """Return the end of what the game has printed, as a sentence to append. Empty if there is nothing."""
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - _BYTES_SHOWN, 0))
        text = self._output.read().decode(errors="replace").strip()
        return f" Its last output:\n{text}" if text else ""

    def end(self, *, was_told: bool) -> None:
        """Kill the game. If it `was_told` to quit, it gets a moment to do so itself."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_QUIT if was_told else 0)
        if self._process.poll() is None:
            kill_descendants(self._process.pid)
            self._process.kill()
            self._process.wait()
        self._output.close()


def _program(env_path: str) -> Path:
    path = Path(env_path).expanduser().absolute()
    if not path.is_file() and path.name and path.with_suffix(_SUFFIX).exists():  # As in `godot-rl`.
        path = path.with_suffix(_SUFFIX)
    if path.suffix == ".app":  # On macOS an export is a folder around the program.
        path = next(path.glob("Contents/MacOS/*"), path)
    if not path.is_file():
        raise InputError(f"env.kwargs.env_path: there is no file {path}. Name the exported game's executable.")
    return path


def _flags(settings: GodotSettings, port: int, seed: int) -> list[str]:
    """The plugin reads its flags as --name=value, and the engine its own as separate words."""
    flags = [f"--port={port}", f"--env_seed={seed}"]
    if settings.speedup is not None:
        flags.append(f"--speedup={settings.speedup:g}")
    if settings.action_repeat is not None:
        flags.append(f"--action_repeat={settings.action_repeat}")
    if settings.headless:
        flags += ["--disable-render-loop", "--headless"]
    if settings.framerate is not None:
        flags += ["--fixed-fps", str(settings.framerate)]
    return flags + settings.args
