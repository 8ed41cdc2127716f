"""Reads the arrays of .npz and HDF5 files, under the names that other libraries give them."""

import math
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from relive.core.errors import InputError
from relive.core.imports import how_to_install
from relive.core.memory import require_memory
from relive.core.nested import Array, Nested

_SPELLINGS = {
    "obs": "observations observation states state",
    "next_obs": "next_observations next_observation next_states next_state obs_next new_obs",
    "actions": "action acts act",
    "rewards": "reward rews rew",
    "terminals": "terminal terminations termination terminated terminateds is_terminal",
    "timeouts": "timeout truncations truncation truncated truncateds episode_terminals",
    "dones": "done",
    "episode_starts": "episode_start is_first",
    "indices": "",
    "extras": "",
}
_FIELDS = {name: field for field, others in _SPELLINGS.items() for name in (field, *others.split())}
_EPISODE_GROUP = re.compile(r"(?:.*/)?(?:episode|demo|traj|trajectory)_?(?P<number>\d+)/(?P<name>.+)")
_EPISODE_SUFFIX = re.compile(r"(?P<name>observations|actions|rewards|terminated)_(?P<number>\d+)")
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_COPIES = 2
"""The data is held as it was read, and again in the buffer."""
_INDEX_BYTES_PER_ROW = 64


class Part(NamedTuple):
    """The arrays of a file, or of one episode in a file that stores each apart."""

    file: Path
    fields: dict[str, Nested]
    says_obs: bool
    """Whether the observations are called `obs`, as in `add_episode`."""


class _Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def is_hdf5(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(_HDF5_MAGIC)) == _HDF5_MAGIC


@contextmanager
def blaming(file: Path) -> Iterator[None]:
    """Turn what goes wrong with a file's content into an `InputError` that names it."""
    try:
        yield
    except InputError:
        raise
    except (
        OSError,
        ValueError,
        TypeError,
        LookupError,
        EOFError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(f"Cannot read {file}: {error}") from None


def read_parts(files: Sequence[Path], info_keys: tuple[str, ...]) -> Iterator[Part]:
    """Read the arrays that have a use. What would not fit in memory is refused from the headers."""
    size, ignored, contents = 0, set[str](), {}
    for file in files:
        with blaming(file), _opened(file) as (headers, _):
            contents[file] = [_paths(names, headers, info_keys, ignored) for names in _by_episode(list(headers))]
        used = [headers[name] for paths in contents[file] for name in paths]
        rows = max(header.shape[0] if header.shape else 1 for header in used)
        size += _COPIES * sum(math.prod(shape) * dtype.itemsize for shape, dtype in used)
        size += _INDEX_BYTES_PER_ROW * rows
        require_memory(size, f"offline.path: with the {rows:,} rows of {file}, the data", "Use a part of it.")
    for file, parts in contents.items():
        with blaming(file), _opened(file) as (_, read):
            for paths in parts:
                says_obs = any(re.split(r"[./]", name)[0] == "obs" for name in paths)
                yield Part(file, _nested(paths, read), says_obs)
    if ignored:
        warnings.warn(f"offline.path: these arrays are not used: {', '.join(sorted(ignored))}.", stacklevel=2)


@contextmanager
def _opened(file: Path) -> Iterator[tuple[dict[str, _Header], Callable[[str], Array]]]:
    """Yield each array's header by its name, and a function that reads one."""
    if not is_hdf5(file):
        with zipfile.ZipFile(file) as archive, np.load(file) as arrays:
            members = [member for member in archive.namelist() if member.endswith(".npy")]
            yield {member.removesuffix(".npy"): _npy_header(archive, member) for member in members}, arrays.__getitem__
        return
    try:
        import h5py
    except ModuleNotFoundError:
        raise InputError(f"{file} is an HDF5 file, which needs h5py. {how_to_install('hdf5')}") from None
    headers = {}

    def note(name: str, item: object) -> None:
        if isinstance(item, h5py.Dataset):
            headers[name] = _Header(item.shape or (), item.dtype)

    with h5py.File(file, "r") as groups:
        groups.visititems(note)
        yield headers, lambda name: np.asarray(groups[name][()])


def _npy_header(archive: zipfile.ZipFile, member: str) -> _Header:
    with archive.open(member) as stream:
        is_first_version = np.lib.format.read_magic(stream) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(stream)
    return _Header(shape, dtype)


def _by_episode(names: list[str]) -> list[dict[str, str]]:
    """Divide the names of a file that stores episodes apart, as `demo_3/actions` or d3rlpy's `actions_3`.

    Each name maps to what it is called within its episode.
    """
    pattern = _EPISODE_SUFFIX if "num_episodes" in names else _EPISODE_GROUP
    episodes: dict[int, dict[str, str]] = {}
    for match in filter(None, map(pattern.fullmatch, names)):
        episodes.setdefault(int(match["number"]), {})[match.string] = match["name"]
    return [episodes[number] for number in sorted(episodes)] or [{name: name for name in names}]


def _paths(
    names: Mapping[str, str], headers: Mapping[str, _Header], info_keys: tuple[str, ...], ignored: set[str]
) -> dict[str, tuple[str, ...]]:
    """Say where each array belongs: `obs.camera` and `obs/camera` at ("obs", "camera"). Adds to `ignored`."""
    split = {name: own.split("/" if re.match(r"[^.]*/", own) else ".") for name, own in names.items()}
    # Beside observations, states are the simulator's own.
    has_observations = any(keys[0].lower().startswith("obs") for keys in split.values())
    paths = {}
    for name, (first, *rest) in split.items():
        spelling = first.lower()
        if spelling in ("infos", "info") and rest and rest[0] in info_keys:
            spelling = "extras"
        if spelling not in _FIELDS or (has_observations and "state" in spelling):
            ignored.add(f"{first}/*" if rest else first)
        elif rest and headers[name].dtype.kind in "SUO":  # Text, such as MiniGrid's `mission`.
            ignored.add(names[name])
        else:
            paths[name] = (_FIELDS[spelling], *rest)
    for field in ("obs", "actions"):
        if not any(path[0] == field for path in paths.values()):
            found = ", ".join(sorted({keys[0] for keys in split.values()})[:20]) or "nothing"
            raise ValueError(f"it has no array named {field!r}, only {found}. Rename the one that holds them.")
    return paths


def _nested(paths: Mapping[str, tuple[str, ...]], read: Callable[[str], Array]) -> dict[str, Nested]:
    tree: dict[str, Any] = {}
    for name, (*parents, key) in paths.items():
        array, holder = read(name), tree
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{name}: expected numbers, got dtype {array.dtype}")
        for parent in parents:
            holder = holder.setdefault(parent, {})
        if key in holder and not np.array_equal(holder[key], array):
            raise ValueError(f"{name!r} is a second array for the {key}, and differs. Did you mean {key!r}? Keep one.")
        holder[key] = array
    return {key: _with_tuples(value) for key, value in tree.items()}


def _with_tuples(tree: Nested) -> Nested:
    """`actions.0` and `actions.1` are the parts of a tuple."""
    if not isinstance(tree, dict):
        return tree
    parts = {key: _with_tuples(value) for key, value in tree.items()}
    positions = [str(position) for position in range(len(parts))]
    return tuple(parts[key] for key in positions) if set(parts) == set(positions) else parts
