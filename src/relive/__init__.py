"""A fast, careful experience store and one trainer for reinforcement learning.

Names are imported on first use, so that a program that needs only a buffer never loads torch.
"""

import gc
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from relive.old_paths import OldPaths

if TYPE_CHECKING:
    from relive.agents import BaseAgent, PolicyBase, register_agent, register_policy, register_policy_cfg
    from relive.core import InputError
    from relive.envs import create_env
    from relive.replay import BUFFER_REGISTRY, RNNPriReplayBuffer2, get_buffer_class, register_buffer
    from relive.train import Trainer, evaluate, load_config, load_policy

__version__ = "0.1.0"
sys.meta_path.append(OldPaths())

_HOMES = {
    "agents": ("BaseAgent", "PolicyBase", "register_agent", "register_policy", "register_policy_cfg"),
    "core": ("InputError",),
    "envs": ("create_env",),
    "replay": ("BUFFER_REGISTRY", "RNNPriReplayBuffer2", "get_buffer_class", "register_buffer"),
    "train": ("Trainer", "evaluate", "load_config", "load_policy"),
}

__all__ = [
    "BUFFER_REGISTRY",
    "BaseAgent",
    "InputError",
    "PolicyBase",
    "RNNPriReplayBuffer2",
    "Trainer",
    "create_env",
    "evaluate",
    "get_buffer_class",
    "load_config",
    "load_policy",
    "register_agent",
    "register_buffer",
    "register_policy",
    "register_policy_cfg",
]


def __getattr__(name: str) -> Any:
    for package, names in _HOMES.items():
        if name == package or name in names:
            path = f"relive.{package}"
            module = import_module(path) if path in sys.modules else _import_quickly(path)
            return module if name == package else getattr(module, name)
    raise AttributeError(f"module 'relive' has no attribute {name!r}")


def _import_quickly(name: str) -> Any:
    """The collector would walk torch's objects again and again while they are made, and free none."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return import_module(name)
    finally:
        if was_enabled:
            if not gc.get_freeze_count():  # Straight to the oldest generation, which spares two more walks.
                gc.freeze()
                gc.unfreeze()
            gc.enable()


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
