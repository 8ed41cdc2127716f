"""Saving everything that a run depends on, and taking it up again."""

import time
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from relive.agents import BaseAgent
from relive.core.errors import InputError
from relive.replay import SnapshotError, load
from relive.replay.snapshots import FUNCTIONS
from relive.replay.stored import StoredBuffer
from relive.train.config import Config
from relive.train.policies import require_spaces, side_of, write_policy
from relive.train.run_folder import BUFFER_FILES, POLICY_FILE, STATE_FILE, RunFolder
from relive.train.source_configs import LeagueConfig, ServerConfig
from relive.train.state_files import DamagedError, read_state, write_state
from relive.train.stored_configs import as_meant

_FREE_TO_CHANGE = (
    "name",
    "imports",
    "code_paths",
    "system",
    "train",
    *(f"env.{key}" for key in ("mode", "step_timeout", "max_restarts")),
    *(f"agent.{key}" for key in ("learning_rate", "epsilon", "entropy_weight", "clip_range", "expert_ratio")),
    *(f"agent.{key}" for key in ("batch_size", "max_grad_norm", "fused", "diversity.weight")),
    "replay.directory",
    "offline.updates",
    "offline.path",
    "ray",
    *(f"server.{key}" for key in ServerConfig.model_fields if not key.endswith("_space")),
    *(f"league.{key}" for key in LeagueConfig.model_fields if key not in ("sides", "shared_policy", "outcome")),
)
"""Keys that nothing stored depends on. `train.seed` is the exception within its section."""


def save_checkpoint(run: RunFolder, config: Config, agents: Mapping[str, BaseAgent], progress: dict[str, Any]) -> None:
    """`agents` are by side, and `progress` is the trainer's own state."""
    first, *others = agents.values()
    # An offline run reads its data again instead.
    has_buffer = config.train.save_buffer and isinstance(first.buffer, StoredBuffer) and not config.offline
    state = {
        "agent": first.state_dict(),
        "other_agents": [agent.state_dict() for agent in others],
        "progress": progress,
        "torch": torch.get_rng_state(),
        "has_buffer": has_buffer,
    }
    with run.new_checkpoint(progress["env_steps"], config.train.keep_checkpoints) as folder:
        write_policy(folder / POLICY_FILE, agents, config, progress["env_steps"])
        write_state(folder / STATE_FILE, state)
        for agent, name in zip(agents.values(), BUFFER_FILES if has_buffer else (), strict=False):
            agent.buffer.save(folder / name)


def restore_checkpoint(run: RunFolder, config: Config, agents: Mapping[str, BaseAgent]) -> dict[str, Any] | None:
    """Load the newest whole checkpoint into the agents and return its progress, or None if there never was one."""
    damaged: dict[Path, Exception] = {}
    for folder in reversed(run.numbered_checkpoints().values()):
        try:
            progress = _restore(folder, config, agents)
        except (DamagedError, SnapshotError, FileNotFoundError) as error:
            if "newer" in str(error):
                raise
            damaged[folder] = error
            continue
        for bad, cause in damaged.items():
            warnings.warn(f"{cause} Resuming from step {progress['env_steps']:,} instead.", stacklevel=2)
            bad.rename(bad.with_name(f"{bad.name}.damaged-{time.time_ns()}"))
        return progress
    if damaged:
        raise InputError(f"Every checkpoint of {run.path} is damaged. {next(iter(damaged.values()))}")
    return None


def check_same_run(stored: Mapping[str, Any], config: Config) -> None:
    """Refuse a config under which the stored state would mean something else."""
    for key, before, now in _differences(stored, config.plain(), ""):
        if key == "train.seed" or not any(f"{key}.".startswith(f"{free}.") for free in _FREE_TO_CHANGE):
            raise InputError(
                f"Cannot resume: {key} is {now!r}, but the checkpoint has {before!r}. "
                "To start a new run from its weights, use --init-from."
            )


def _restore(folder: Path, config: Config, agents: Mapping[str, BaseAgent]) -> dict[str, Any]:
    policy, state = read_state(folder / POLICY_FILE), read_state(folder / STATE_FILE)
    check_same_run(as_meant(policy["config"]), config)
    states = [state["agent"], *state.get("other_agents", [])]
    for (side, agent), own_state, name in zip(agents.items(), states, BUFFER_FILES, strict=False):
        require_spaces(side_of(policy, side), agent.observation_space, agent.action_space)
        if state["has_buffer"]:
            functions = {key: vars(agent.buffer).get(key) for key in FUNCTIONS}
            agent.use_buffer(load(folder / name, directory=agent.buffer.directory, **functions))
        elif agent.buffer is not None and not config.offline:
            warnings.warn("The checkpoint holds no buffer, so the run fills a new one.", stacklevel=2)
        agent.load_state_dict(own_state)
    torch.set_rng_state(state["torch"])
    return state["progress"]


def _differences(before: Any, now: Any, key: str) -> Iterator[tuple[str, Any, Any]]:
    if not (isinstance(before, Mapping) and isinstance(now, Mapping)):
        if before != now:
            yield key, before, now
        return
    for part in {**before, **now}:
        # A typed key that the checkpoint lacks was added by a later release.
        if part in before or key.startswith(("replay", "env.kwargs")) or key.endswith("kwargs"):
            yield from _differences(before.get(part), now.get(part), f"{key}.{part}".lstrip("."))
