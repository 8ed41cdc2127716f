"""Reads stored experience as episodes."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from relive.core import nested
from relive.core.errors import InputError, suggest
from relive.core.imports import import_object
from relive.core.nested import Array, Nested
from relive.replay import load
from relive.replay.episodes import Episode, episodes_of
from relive.replay.trajectories import read_episode

_KEYS = ("obs", "actions", "rewards", "terminals", "timeouts", "next_obs", "extras")
_SPELLINGS = {
    "observations": "obs",
    "states": "obs",
    "next_observations": "next_obs",
    "terminations": "terminals",
    "terminated": "terminals",
    "truncations": "timeouts",
    "truncated": "timeouts",
}


def read_data_set(name: str, info_keys: tuple[str, ...]) -> tuple[list[Episode], dict[str, Any]]:
    """Return the episodes, and the "observation" and "action" spaces if the data set declares them."""
    path = Path(name)
    files = sorted(file for file in path.glob("*") if file.suffix.lower() == ".npz") if path.is_dir() else [path]
    if path.is_file() and path.suffix.lower() != ".npz":
        # Nothing is sampled, so a hindsight buffer's functions are never called.
        return list(episodes_of(load(path, compute_reward=print, compute_terminated=print))), {}
    if path.exists() and files:
        return [episode for file in files for episode in _read_npz(file)], {}
    if not (path.is_dir() or name.rpartition("-v")[2].isdecimal()):
        raise InputError(f"offline.path: there is no file or folder {name}.")
    read_minari = import_object("relive.integrations.minari:read_minari")
    return read_minari(name, info_keys)


def _read_npz(file: Path) -> list[Episode]:
    try:
        with np.load(file) as archive:
            data, is_named_obs = _nested(dict(archive)), any(name.split(".")[0] == "obs" for name in archive)
        for key in ("obs", "actions"):
            if key not in data:
                raise ValueError(f"it has no {key!r}")
        for key in {"rewards", "terminals", "timeouts"} & data.keys():
            data[key] = data[key][:, 0] if np.shape(data[key])[1:] == (1,) else data[key]
        if "next_obs" in data:
            return list(_from_transitions(data))
        counts = {len(leaf) for _, leaf in nested.named_leaves(data, "") if leaf.ndim}
        has_final_rows = len(counts) > 1 or (is_named_obs and not _pays_on_terminal_rows(data))
        return list(_from_trajectories(data) if has_final_rows else _from_steps(data))
    except (OSError, ValueError, TypeError, IndexError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {file}: {error}") from None


def _nested(arrays: dict[str, Array]) -> dict[str, Nested]:
    """`obs.camera` is a key of a dict, and `actions.0` a part of a tuple."""
    tree: dict[str, Any] = {}
    for name, array in arrays.items():
        first, *rest = name.split(".")
        keys, holder = [_SPELLINGS.get(first, first), *rest], tree
        if keys[0] not in _KEYS:
            raise ValueError(f"unknown array {name!r}. {suggest(first, _KEYS)}")
        for key in keys[:-1]:
            holder = holder.setdefault(key, {})
        holder[keys[-1]] = array
    return {key: _with_tuples(value) for key, value in tree.items()}


def _with_tuples(tree: Nested) -> Nested:
    if not isinstance(tree, dict):
        return tree
    parts = {key: _with_tuples(value) for key, value in tree.items()}
    positions = [str(position) for position in range(len(parts))]
    return tuple(parts[key] for key in positions) if set(parts) == set(positions) else parts


def _pays_on_terminal_rows(data: dict[str, Nested]) -> bool:
    """The row of a final observation has only padding for a reward."""
    return bool((np.nan_to_num(data.get("rewards", 0)) * data.get("terminals", 0)).any())


def _from_steps(data: dict[str, Nested]) -> Iterator[Episode]:
    """Each row is a step with its own flags, and no final observation is given, as in D4RL's files.

    A terminal step needs no successor. The last step before a time limit has lost its own, and is dropped.
    """
    count = len(next(nested.named_leaves(data["obs"], ""))[1])
    terminals, timeouts = (_by_observation(data.get(key, False), count, key) for key in ("terminals", "timeouts"))
    columns = (data["actions"], data.get("rewards", np.zeros(count)), data.get("extras", {}))
    for rows in np.split(np.arange(count), np.flatnonzero((terminals | timeouts)[:-1]) + 1):
        terminated = bool(terminals[rows[-1]])
        states = np.append(rows, rows[-1]) if terminated else rows
        if len(states) > 1:
            actions, rewards, extras = nested.take(columns, states[:-1])
            yield Episode(nested.take(data["obs"], states), actions, rewards, extras, terminated)


def _from_trajectories(data: dict[str, Nested]) -> Iterator[Episode]:
    """Flags mark final observations, as in `add_episode`. With one flag less, they belong to the steps."""
    count = len(next(nested.named_leaves(data["obs"], ""))[1])
    terminals, timeouts = (_by_observation(data.pop(key, False), count, key) for key in ("terminals", "timeouts"))
    found = read_episode(data | {"terminals": terminals | timeouts}, None, None, None, True, "single")
    for rows in np.split(np.arange(len(found.reward)), np.flatnonzero(found.terminated[:-1]) + 1):
        if len(rows):
            last = found.next_rows[rows[-1]]
            actions, extras = nested.take((found.actions, found.extras), found.action_rows[rows])
            states = nested.take(found.states, slice(found.obs_rows[rows[0]], last + 1))
            yield Episode(states, actions, found.reward[rows], extras, bool(terminals[last]))


def _by_observation(flags: Any, count: int, name: str) -> Array:
    flags = np.atleast_1d(flags) != 0
    if flags.shape not in ((count,), (count - 1,), (1,)):
        raise ValueError(f"{name}: expected {count} or {count - 1} flags, got shape {flags.shape}")
    return np.append(np.zeros(count - len(flags), bool), flags)


def _from_transitions(data: dict[str, Nested]) -> Iterator[Episode]:
    """Each row is one transition. A row that does not start where the last one ended begins an episode."""
    counts = {len(leaf) for _, leaf in nested.named_leaves(data, "")}
    if len(counts) != 1:
        raise ValueError(f"with next_obs, every array needs one row a transition, got lengths {sorted(counts)}")
    (count,) = counts
    terminals, timeouts = (data.get(key, np.zeros(count)) != 0 for key in ("terminals", "timeouts"))
    ends = (terminals | timeouts)[:-1] | nested.rows_differ(
        nested.take(data["obs"], slice(1, None)), nested.take(data["next_obs"], slice(-1))
    )
    columns = (data["obs"], data["actions"], data.get("rewards", np.zeros(count)), data.get("extras", {}))
    for rows in np.split(np.arange(count), np.flatnonzero(ends) + 1):
        obs, actions, rewards, extras = nested.take(columns, rows)
        states = nested.concatenate([obs, nested.take(data["next_obs"], rows[-1:])])
        yield Episode(states, actions, rewards, extras, bool(terminals[rows[-1]]))
