"""The commands that a finished command suggests next, written so that they work as they are pasted."""

import json
from pathlib import Path

from relive.cli.quoting import quoted
from relive.config.loading import code_references
from relive.config.schema import Config
from relive.config.values import plain
from relive.envs.godot.settings import is_godot


def run_arguments(config: Config, run: Path) -> str:
    """Return the run's folder, followed by `--trust` if playing the run imports or launches the user's own code."""
    sections = config.model_dump(include={"imports": True, "env": True, "league": True, "agent": {"encoder"}})
    launches_game = is_godot(config.env.id) and config.env.kwargs.get("env_path")
    return quoted(run) + (" --trust" if code_references(sections) or launches_game else "")


def clone_command(config: Config, data: str) -> str:
    return f"relive train {_env_flags(config)} --data {quoted(data)}"


def fine_tune_command(config: Config, clone: Path) -> str:
    return f"relive train {_env_flags(config)} --init-from {quoted(clone)} --minutes 2"


def _env_flags(config: Config) -> str:
    """Return the flags that make the config's env, and nothing of its agent."""
    env = plain(config.env.model_dump(exclude_defaults=True, exclude={"id"}))
    settings = {f"env.{key}": value for key, value in env.items()}
    settings["imports"] = config.imports
    settings["code_paths"] = [folder for folder in config.code_paths if Path(folder) != Path.cwd()]
    flags = [f"--set {quoted(f'{key}={json.dumps(value)}')}" for key, value in settings.items() if value != []]
    return " ".join(["--env", quoted(config.env.id or "ID"), *flags])
