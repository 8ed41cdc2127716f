"""Finds a PettingZoo game by name."""

import importlib
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pettingzoo

from relive.core.errors import InputError, suggest
from relive.core.imports import import_object
from relive.envs.lookup import explain_missing_packages


def find_game(name: str) -> Callable[..., Any]:
    """Take one of PettingZoo's own, such as `connect_four_v3`, or `module:Name` of a class or factory."""
    if ":" in name:
        return import_object(name)
    files = Path(pettingzoo.__file__).parent.glob("*/*_v[0-9]*.py")
    families = {file.stem: file.parent.name for file in files if file.parent.name != "test"}
    short = re.split(r"[./]", name.lower().replace("-v", "_v"))[-1]
    if short not in families:
        raise InputError(f"Unknown game {name!r}. {suggest(short, families)} Name your own as module:Name.")
    with warnings.catch_warnings(), explain_missing_packages(name):
        warnings.simplefilter("ignore", DeprecationWarning)
        module = importlib.import_module(f"pettingzoo.{families[short]}.{short}")
    # The classic games' wrappers only catch illegal moves, which masks rule out, and they double the cost.
    return module.raw_env if families[short] == "classic" else getattr(module, "parallel_env", module.env)
