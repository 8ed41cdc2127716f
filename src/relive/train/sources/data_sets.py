"""Reads stored experience as episodes, in whichever way its rows are laid out."""

from pathlib import Path
from typing import Any

import numpy as np

from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.replay import SnapshotError, load
from relive.replay.inputs.trajectories import read_episode
from relive.replay.storage.episode_table import EpisodeTable, table_of
from relive.spaces.leaves import count_rows
from relive.train.sources.data_files import Part, blaming, is_hdf5, read_parts
from relive.train.sources.data_godot import is_godot_demo, read_godot_demos

SNAPSHOT_SUFFIX = ".relive"
_FLAGS = ("terminals", "timeouts", "dones", "episode_starts")


def read_data_set(name: str, info_keys: tuple[str, ...]) -> tuple[EpisodeTable, dict[str, Any]]:
    """Return the episodes, and the "observation" and "action" spaces if the data set declares them."""
    path = Path(name).expanduser()
    spaces: dict[str, Any] = {}
    with blaming(path):
        if files := _array_files(path):
            tables = [_table(part) for part in read_parts(files, info_keys)]
        elif files := _recordings(path):
            tables = [table for file in files for table in _read_recording(file)]
        elif path.is_dir() or name.rpartition("-v")[2].isdecimal():
            from relive.integrations.minari import read_minari  # An extra, and slow to import.

            tables, spaces = read_minari(str(path) if path.is_dir() else name, info_keys)
        else:
            raise InputError(f"offline.path: there is no file or folder {name}.")
    tables = [table for table in tables if len(table.rewards) and table.actions is not None]
    if not tables:
        raise InputError(f"offline.path: {name} holds no steps with actions.")
    first, *others = map(_row_shapes, tables)
    for shapes in others:
        if shapes != first:
            raise InputError(f"offline.path: some episodes of {name} have rows of {first}, and others of {shapes}.")
    return EpisodeTable.joined(tables), spaces


def holds_godot_demos(name: str) -> bool:
    """Say whether a data set that has been read is Godot's, whose actions are flat rows."""
    path = Path(name).expanduser()
    return not _array_files(path) and any(map(is_godot_demo, _recordings(path)))


def _array_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.is_file() and (path.suffix.lower() == ".npz" or is_hdf5(path)) else []
    # macOS leaves a hidden `._name.npz` beside each file that it copies.
    files = sorted(file for file in path.glob("*") if not file.name.startswith("._"))
    npz = [file for file in files if file.suffix.lower() == ".npz"]
    is_minari = (path / "metadata.json").is_file() and (path / "main_data.hdf5").is_file()
    return npz or [file for file in files if file.suffix.lower() in (".h5", ".hdf5") and not is_minari]


def _recordings(path: Path) -> list[Path]:
    """Return the file itself, or a folder's snapshots and Godot demos. A Minari data set has JSON of its own."""
    if not path.is_dir():
        return [path] if path.is_file() else []
    if (path / "metadata.json").is_file() or (path / "data" / "metadata.json").is_file():
        return []
    files = (file for file in path.glob("*") if file.is_file() and not file.name.startswith("."))
    return sorted(file for file in files if file.suffix.lower() in (SNAPSHOT_SUFFIX, ".json"))


def _read_recording(file: Path) -> list[EpisodeTable]:
    with blaming(file):
        return read_godot_demos(file) if is_godot_demo(file) else read_snapshot(file)


def read_snapshot(file: Path) -> list[EpisodeTable]:
    try:
        # Nothing is sampled, so a hindsight buffer's functions are never called.
        held = table_of(load(file, compute_reward=print, compute_terminated=print))
    except SnapshotError as error:
        raise SnapshotError(f"offline.path: {error} Other data can be saved as .npz or HDF5 arrays.") from None
    return [] if held is None else [held]


def _row_shapes(table: EpisodeTable) -> dict[str, tuple[int, ...]]:
    trees = {"obs": table.states, "actions": table.actions, "extras": table.extras}
    return {name: leaf.shape[1:] for key, tree in trees.items() for name, leaf in nested.named_leaves(tree, key)}


def _table(part: Part) -> EpisodeTable:
    with blaming(part.file):
        data = _without_env_axis(part.fields)
        for key in {"rewards", *_FLAGS} & data.keys():
            data[key] = data[key][:, 0] if np.shape(data[key])[1:] == (1,) else data[key]
        indices = data.pop("indices", None)
        state_count, action_count = _rows(data["obs"], "obs"), _rows(data["actions"], "actions")
        if not state_count:
            raise ValueError("it has no rows")
        if indices is not None and state_count == action_count + indices.size + 1:
            return _from_indices(data, indices)
        # These two always belong to steps, and never to a final observation.
        flags_steps = "dones" in data or "episode_starts" in data
        data = _with_our_flags(data)
        if "next_obs" in data:
            return _from_transitions(data)
        counts = {len(leaf) for _, leaf in nested.named_leaves(data, "") if leaf.ndim}
        has_final_rows = len(counts) > 1 or (part.says_obs and not flags_steps and not _pays_on_terminal_rows(data))
        return _from_trajectories(data) if has_final_rows else _from_steps(data)


def _rows(tree: Nested, name: str) -> int:
    counts = {leaf.shape[:1] for _, leaf in nested.named_leaves(tree, name)}
    if len(counts) > 1 or () in counts:
        raise ValueError(f"{name}: expected arrays with one number of rows, got lengths {sorted(counts)}")
    return count_rows(tree)


def _without_env_axis(data: dict[str, Nested]) -> dict[str, Nested]:
    """Stable-Baselines3's buffers are [steps, envs, ...]. Put one env's rows after another's."""
    lead = next((np.shape(data[key]) for key in ("dones", "episode_starts") if key in data), ())
    if len(lead) != 2 or any(leaf.ndim < 3 for _, leaf in nested.named_leaves(data["actions"], "")):
        return data
    for name, leaf in nested.named_leaves(data, "the array "):
        if leaf.shape[:2] != lead:
            raise ValueError(f"{name}: expected {lead[0]} steps of {lead[1]} envs, got shape {leaf.shape}")
    data = nested.map_leaves(lambda leaf: leaf.swapaxes(0, 1).reshape(-1, *leaf.shape[2:]), data)
    return data | {"cuts": np.arange(lead[0] * lead[1]) % lead[0] == lead[0] - 1}


def _with_our_flags(data: dict[str, Nested]) -> dict[str, Nested]:
    """Leave only `terminals` and `timeouts`. Where both are set, the episode has terminated."""
    data = dict(data)
    timeouts = np.not_equal(data.get("timeouts", False), 0)
    ends = [data.pop(key) != 0 for key in ("timeouts", "cuts") if key in data]
    if "dones" in data:
        dones = data.pop("dones") != 0
        data.setdefault("terminals", dones & ~timeouts)
        ends.append(dones)
    if "episode_starts" in data:
        ends.append(np.append(data.pop("episode_starts")[1:] != 0, True))
    return data | {"timeouts": np.logical_or.reduce(ends)} if ends else data


def _pays_on_terminal_rows(data: dict[str, Nested]) -> bool:
    """The row of a final observation has only padding for a reward."""
    return bool((np.nan_to_num(data.get("rewards", 0)) * data.get("terminals", 0)).any())


def _step_columns(data: dict[str, Nested], count: int) -> tuple[Nested, Array, Nested]:
    """Return the actions, rewards and extras of a file that has `count` of each."""
    rewards, extras = data.get("rewards", np.zeros(count)), data.get("extras", {})
    if np.ndim(rewards) != 1:
        raise ValueError(f"rewards: expected one number a step, got shape {np.shape(rewards)}")
    _rows((data["actions"], rewards, extras), "actions, rewards and extras")
    return data["actions"], rewards, extras


def _from_indices(data: dict[str, Nested], indices: Array) -> EpisodeTable:
    """`indices` says at which steps episodes begin, and there is one flag an episode, as in `imitation`'s files."""
    count = count_rows(data["actions"])
    lengths = np.diff([0, *indices.astype(np.int64).tolist(), count])
    terminated = np.broadcast_to(data.get("terminals", False), lengths.shape) != 0
    return EpisodeTable.packed(data["obs"], *_step_columns(data, count), lengths, terminated)


def _from_steps(data: dict[str, Nested]) -> EpisodeTable:
    """Each row is a step with its own flags, and no final observation is given, as in D4RL's files.

    A terminal step needs no successor. The last step before a time limit has lost its own, and is dropped.
    """
    count = count_rows(data["obs"])
    terminals, timeouts = (_by_observation(data.get(key, False), count, key) for key in ("terminals", "timeouts"))
    timeouts[-1:] = True
    is_kept = terminals | ~timeouts
    rows = np.flatnonzero(is_kept)
    is_last = terminals | ~np.roll(is_kept, -1)
    actions, rewards, extras = nested.take(_step_columns(data, count), rows)
    next_rows = np.where(terminals[rows], rows, rows + 1)
    return EpisodeTable(data["obs"], rows, next_rows, actions, rewards, extras, is_last[rows], terminals[rows])


def _from_trajectories(data: dict[str, Nested]) -> EpisodeTable:
    """Flags mark final observations, as in `add_episode`. With one flag less, they belong to the steps."""
    count = count_rows(data["obs"])
    terminals, timeouts = (_by_observation(data.pop(key, False), count, key) for key in ("terminals", "timeouts"))
    _rows((data["actions"], data.get("extras", {})), "actions and extras")
    found = read_episode(data | {"terminals": terminals | timeouts}, None, None, None, True, "single")
    actions, extras = nested.take((found.actions, found.extras), found.action_rows)
    is_last, terminated = found.terminated | found.truncated, terminals[found.next_rows]
    return EpisodeTable(
        data["obs"], found.obs_rows, found.next_rows, actions, found.reward, extras, is_last, terminated
    )


def _by_observation(flags: Any, count: int, name: str) -> Array:
    flags = np.atleast_1d(flags) != 0
    if flags.shape not in ((count,), (count - 1,), (1,)):
        raise ValueError(f"{name}: expected {count} or {count - 1} flags, got shape {flags.shape}")
    return np.append(np.zeros(count - len(flags), bool), flags)


def _from_transitions(data: dict[str, Nested]) -> EpisodeTable:
    """Each row is one transition. A row that does not start where the last one ended begins an episode."""
    count = _rows(data, "with next_obs, the file")
    obs, next_obs = data["obs"], data["next_obs"]
    shapes = [nested.map_leaves(lambda leaf: [*leaf.shape], tree) for tree in (obs, next_obs)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"next_obs: expected the shape of obs, {shapes[0]}, got {shapes[1]}")
    terminals, timeouts = (_by_observation(data.get(key, False), count, key) for key in ("terminals", "timeouts"))
    jumps = nested.rows_differ(nested.take(obs, slice(1, None)), nested.take(next_obs, slice(-1)))
    is_last = terminals | timeouts | np.append(jumps, True)
    states = nested.concatenate([obs, nested.take(next_obs, is_last)])
    rows = np.arange(count)
    next_rows = np.where(is_last, count + np.cumsum(is_last) - 1, rows + 1)
    return EpisodeTable(states, rows, next_rows, *_step_columns(data, count), is_last, terminals)
