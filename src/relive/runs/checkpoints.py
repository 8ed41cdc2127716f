"""Saving everything that a run depends on, and taking it up again."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from relive.agents import BaseAgent
from relive.agents.common.changeable_keys import resumable_keys
from relive.config.layers import SECTIONS, override_layers
from relive.config.schema import Config
from relive.config.sections import LeagueConfig, ServerConfig
from relive.config.values import is_same
from relive.core.errors import InputError
from relive.envs.godot.settings import CONNECTION_KEYS, is_godot
from relive.replay import SnapshotError, load
from relive.replay.buffers.common import StoredBuffer
from relive.replay.snapshots.contents import FUNCTIONS
from relive.replay.snapshots.file import NewerSnapshotError
from relive.runs.folder import POLICY_FILE, STATE_FILE, RunFolder, buffer_file
from relive.runs.policies import read_policy, require_inputs_in_order, side_of, stored_sections, write_policy
from relive.runs.state_files import DamagedError, read_state, write_state

_LEAGUE_RULES = (
    "sides",
    "cooperative",
    "shared_policy",
    "outcome",
    "central_critic",
    "share_later_rewards",
    "all_learn",
)
_FREE_TO_CHANGE = (
    "name",
    "imports",
    "code_paths",
    "curriculum",
    "system",
    "train",
    *(f"env.{key}" for key in ("mode", "isolate", "step_timeout", "max_restarts")),
    "replay.directory",
    "offline.updates",
    "offline.path",
    "demonstrations",
    "ray",
    "tune",
    *(f"server.{key}" for key in ServerConfig.model_fields if not key.endswith("_space")),
    *(f"league.{key}" for key in LeagueConfig.model_fields if key not in _LEAGUE_RULES),
)
"""Keys that nothing stored depends on. The agent declares its own. `train.seed` is the exception within its section."""


@dataclass(frozen=True)
class Progress:
    """The trainer's own state. The fields with a default are missing from older checkpoints."""

    env_steps: int
    unspent_steps: int
    evaluated_at: int
    solved_at: float | None
    """The `train.stop_return` that the run has reached."""
    streams: int
    episodes: dict[str, Any]
    seconds: dict[str, float]
    source: dict[str, Any] = field(default_factory=dict)
    scored_by: list[Any] | None = None
    """The settings under which it was reached."""
    budget: dict[str, Any] = field(default_factory=dict)
    """The seconds that the run has spent, and what else a budget in time goes on from."""
    random_return: float | None = None
    diagnosis: dict[str, Any] = field(default_factory=dict)
    """What the warnings about a run that is not learning have seen so far."""
    curriculum: dict[str, Any] = field(default_factory=dict)
    """The stage that the run is in, if it has stages."""


def save_checkpoint(run: RunFolder, config: Config, agents: Mapping[str, BaseAgent], progress: Progress) -> None:
    """Write a whole checkpoint, or none. `agents` are by side."""
    first = next(iter(agents.values()))
    states = [agent.state_dict() for agent in agents.values()]
    # An offline run reads its data again instead.
    wants_buffer = config.train.save_buffer and first.buffer is not None and not config.offline
    has_buffer = wants_buffer and _has_own_file(first.buffer)
    if _is_in_agent_state(first.buffer):
        for own_state in () if wants_buffer else states:
            own_state.pop("buffer", None)
    elif wants_buffer and not has_buffer and not run.numbered_checkpoints():
        warnings.warn(
            f"Checkpoints leave out the {type(first.buffer).__name__}, so a resumed run fills a new one. "
            "Give it `state_dict` and `load_state_dict`, or `save(path)` and `load(path)`.",
            stacklevel=2,
        )
    state = {
        "agent": states[0],
        "other_agents": states[1:],
        "agent_steps": {side: agent.env_steps for side, agent in agents.items()},
        "progress": vars(progress),
        "torch": torch.get_rng_state(),
        "device_generators": {device.type: _backend(device).get_rng_state(device) for device in _accelerators(first)},
        "has_buffer": has_buffer,
    }
    with run.new_checkpoint(progress.env_steps, config.train.keep_checkpoints) as folder:
        write_policy(folder / POLICY_FILE, agents, config, progress.env_steps)
        write_state(folder / STATE_FILE, state)
        for number, agent in enumerate(agents.values() if has_buffer else ()):
            agent.buffer.save(folder / buffer_file(number))


def save_progress(run: RunFolder, progress: Progress) -> None:
    """Bring the checkpoint of the same step up to date. Time passes even while no steps come."""
    file = run.numbered_checkpoints()[progress.env_steps] / STATE_FILE
    write_state(file, read_state(file) | {"progress": vars(progress)})


def has_spent_budget(run: RunFolder, config: Config) -> bool:
    """Say whether the newest checkpoint has used up the config's steps or seconds, without building an agent."""
    for folder in reversed(run.numbered_checkpoints().values()):
        with suppress(DamagedError, FileNotFoundError):
            progress, limits = read_state(folder / STATE_FILE)["progress"], config.train
            has_steps = limits.step_limit and progress["env_steps"] >= config.total_steps
            return has_steps or progress.get("budget", {}).get("spent", 0) >= (limits.max_seconds or float("inf"))
    return False


def restore_checkpoint(run: RunFolder, config: Config, agents: Mapping[str, BaseAgent]) -> Progress | None:
    """Load the newest whole checkpoint into the agents and return its progress, or None if there never was one."""
    damaged: dict[Path, Exception] = {}
    for folder in reversed(run.numbered_checkpoints().values()):
        try:
            progress = _restore(folder, config, agents)
        except NewerSnapshotError:
            raise
        except (DamagedError, SnapshotError, FileNotFoundError) as error:
            damaged[folder] = error
            continue
        for bad, cause in damaged.items():
            warnings.warn(f"{cause} Resuming from step {progress.env_steps:,} instead.", stacklevel=2)
            run.set_aside(bad, "damaged")
        return progress
    if damaged:
        raise InputError(f"Every checkpoint of {run.path} is damaged. {next(iter(damaged.values()))}")
    _drop_best_of_other_settings(run, config, agents)
    return None


def _conflict(policy: Mapping[str, Any], config: Config) -> str | None:
    """Name a key under which the state that goes with a stored policy would mean something else."""
    absent = dict.fromkeys(SECTIONS)
    stored, current = stored_sections(policy), override_layers(config.model_dump())[0].data
    free_keys = (*_FREE_TO_CHANGE, *(f"agent.{key}" for key in resumable_keys(config.agent)))
    if is_godot(config.env.id):
        free_keys += tuple(f"env.kwargs.{key}" for key in CONNECTION_KEYS)
    for key, before, now in _differences(absent | stored, absent | current, ""):
        if key == "train.seed" or not any(f"{key}.".startswith(f"{free}.") for free in free_keys):
            return f"{key} is {now!r:.200}, but the checkpoint has {before!r:.200}"
    return None


def _drop_best_of_other_settings(run: RunFolder, config: Config, agents: Mapping[str, BaseAgent]) -> None:
    """A run that was killed before its first checkpoint starts again, and may do so with any settings."""
    if not run.best_file.is_file():
        return
    with suppress(InputError):
        best = read_policy(run.best_file)
        for side, agent in agents.items():
            require_inputs_in_order(side_of(best, side), agent)
        if _conflict(best, config) is None:
            return
    warnings.warn(f"{run.best_file} was trained with other settings, so it is set aside.", stacklevel=2)
    run.set_aside(run.best_file, "replaced")


def _restore(folder: Path, config: Config, agents: Mapping[str, BaseAgent]) -> Progress:
    state = read_state(folder / STATE_FILE)
    if not (folder / POLICY_FILE).is_file():
        raise DamagedError(f"{folder} is damaged: it has no {POLICY_FILE}.")
    policy = read_policy(folder / POLICY_FILE)
    if conflict := _conflict(policy, config):
        raise InputError(f"Cannot resume: {conflict}. To start a new run from its weights, use --init-from.")
    states = [state["agent"], *state.get("other_agents", [])]
    for number, ((side, agent), own_state) in enumerate(zip(agents.items(), states, strict=False)):
        require_inputs_in_order(side_of(policy, side), agent)
        if state["has_buffer"]:
            agent.use_buffer(_loaded(agent.buffer, folder / buffer_file(number)))
        elif agent.buffer is not None and "buffer" not in own_state:
            if _is_in_agent_state(agent.buffer):
                own_state["buffer"] = agent.buffer.state_dict()
            if not config.offline:
                warnings.warn("The checkpoint holds no buffer, so the run fills a new one.", stacklevel=2)
        agent.load_state_dict(own_state)
        # An agent's own `state_dict` may leave its count out.
        agent.env_steps = state.get("agent_steps", {}).get(side, state["progress"]["env_steps"])
    torch.set_rng_state(state["torch"])
    for device in _accelerators(next(iter(agents.values()))):
        if (generator := state.get("device_generators", {}).get(device.type)) is not None:
            _backend(device).set_rng_state(generator, device)
    return Progress(**state["progress"])


def _is_in_agent_state(buffer: object) -> bool:
    return hasattr(buffer, "state_dict") and hasattr(buffer, "load_state_dict")


def _has_own_file(buffer: object) -> bool:
    is_built_in = isinstance(buffer, StoredBuffer)
    return is_built_in or (hasattr(buffer, "save") and hasattr(buffer, "load") and not _is_in_agent_state(buffer))


def _loaded(buffer: Any, file: Path) -> Any:
    """Return the buffer in `file`. A third party's `load` may fill `buffer`, or return a new one."""
    if isinstance(buffer, StoredBuffer):
        return load(file, directory=buffer.directory, **{key: vars(buffer).get(key) for key in FUNCTIONS})
    loaded = buffer.load(file)
    return loaded if isinstance(loaded, type(buffer)) else buffer


def _accelerators(agent: BaseAgent) -> list[torch.device]:
    """The agent's device, if it has a random generator apart from the CPU's."""
    device = torch.device(getattr(agent, "device", "cpu"))
    return [device] if hasattr(_backend(device), "get_rng_state") else []


def _backend(device: torch.device) -> Any:
    return getattr(torch, device.type, None)


def _differences(before: Any, now: Any, key: str) -> Iterator[tuple[str, Any, Any]]:
    if is_same(before, now):
        return
    if not (isinstance(before, Mapping) and isinstance(now, Mapping)):
        yield key, before, now
        return
    for part in {**before, **now}:
        # A typed key that the checkpoint lacks was added by a later release.
        if part in before or key.startswith(("replay", "env.kwargs")) or key.endswith("kwargs"):
            yield from _differences(before.get(part), now.get(part), f"{key}.{part}".lstrip("."))
