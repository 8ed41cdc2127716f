"""The commands that lead from a recording to a clone, and from there to a fine-tuned agent."""

import json
from pathlib import Path

from relive.cli.quoting import quoted
from relive.config.schema import Config
from relive.config.values import plain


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
