"""Where a recording is saved. Nothing that exists is overwritten, and faults show before anyone plays."""

import itertools
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gymnasium import Space

from relive.core.errors import InputError
from relive.replay import ReplayBuffer
from relive.replay.storage.export import Episode
from relive.train.sources.data_sets import SNAPSHOT_SUFFIX, read_snapshot
from relive.train.sources.data_spaces import ADVICE, fitted_episodes

Spaces = tuple[Space[Any], Space[Any]]
_OTHER_FORMATS = (".npz", ".h5", ".hdf5", ".json")


class SnapshotFile:
    """A buffer snapshot. With `append`, the file's episodes are kept and the new ones follow."""

    def __init__(self, path: Path, spaces: Spaces, *, append: bool = False) -> None:
        self._path = path = path.expanduser()
        self._spaces = spaces
        self._append = append
        if path.is_dir() or path.suffix.lower() in _OTHER_FORMATS:
            raise InputError(f"--output: expected a file such as demos{SNAPSHOT_SUFFIX}, got {path}.")
        if path.exists() and not append:
            raise InputError(f"{path} exists. Add to it with --append, or choose another --output.")
        self._earlier()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.parent).close()
        except OSError as error:
            raise InputError(f"--output: cannot write {path}: {error.strerror}.") from None

    def save(self, episodes: Sequence[Episode]) -> str:
        """Return the name that `offline.path` takes."""
        path, earlier = self._path, self._earlier()
        if path.exists() and not self._append:  # It has appeared during the play.
            names = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
            path = next(name for name in names if not name.exists())
        _buffer_of([*earlier, *episodes]).save(path)
        return str(path)

    def _earlier(self) -> list[Episode]:
        if not (self._append and self._path.exists()):
            return []
        try:
            tables = [fitted_episodes(table, *self._spaces) for table in read_snapshot(self._path)]
        except ValueError as error:
            cause = str(error).removeprefix("offline.path: ").removesuffix(ADVICE)
            raise InputError(f"--append: {self._path} is no recording of this env. {cause}".strip()) from None
        if any(table.extras for table in tables):
            raise InputError(f"--append: {self._path} holds extras, which a recording lacks. Choose another --output.")
        return [episode for table in tables for episode in table]


class MinariDataSet:
    """A new local Minari data set."""

    def __init__(self, name: str, spaces: Spaces) -> None:
        try:
            from relive.integrations import minari  # An extra, and slow to import.
        except ModuleNotFoundError as error:
            raise InputError(f"--minari: {error}") from None
        minari.require_new_id(name)
        self._write = minari.to_minari
        self._name = name
        self._spaces = spaces

    def save(self, episodes: Sequence[Episode]) -> str:
        observation_space, action_space = self._spaces
        with warnings.catch_warnings(action="ignore"):  # Minari asks for an author, a link and more.
            self._write(
                _buffer_of(episodes), self._name, observation_space=observation_space, action_space=action_space
            )
        return self._name


def _buffer_of(episodes: Sequence[Episode]) -> ReplayBuffer:
    buffer = ReplayBuffer(sum(len(episode.rewards) for episode in episodes))
    for states, actions, rewards, _, terminated in episodes:
        buffer.add_episode(states, actions, rewards, terminated=terminated)
    return buffer
