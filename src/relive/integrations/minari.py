"""Moves episodes between our buffers and Minari data sets."""

import os
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from relive.core import nested
from relive.core.errors import InputError, suggest
from relive.core.files import PathLike
from relive.core.imports import requiring_extra
from relive.replay import BaseReplayBuffer, ReplayBuffer
from relive.replay.buffers.common import StoredBuffer
from relive.replay.storage.episode_table import EpisodeTable
from relive.replay.storage.export import Episode, episodes_of

with requiring_extra("minari"):
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.storage.datasets_root_dir import get_dataset_path

__all__ = ["from_minari", "to_minari"]


def from_minari(dataset: Any, buffer: BaseReplayBuffer | None = None, *, info_keys: tuple[str, ...] = ()) -> Any:
    """Add a data set, given as itself or by local id or folder, to `buffer` or to a new one that fits it.

    The `info_keys` of each step become its extras.
    """
    dataset = _opened(dataset)
    buffer = ReplayBuffer(max(dataset.total_steps, 1)) if buffer is None else buffer
    for stored in dataset.iterate_episodes():
        states, actions, rewards, extras, terminated = _episode(stored, info_keys)
        buffer.add_episode(states, actions, rewards, extras or None, terminated=terminated)
    return buffer


def to_minari(buffer: StoredBuffer, dataset_id: str, env: Any = None, **options: Any) -> Any:
    """Create a local data set. Give `env`, or `observation_space` and `action_space`.

    Running episodes count as truncated, and extras become infos. Other options go to Minari.
    """
    episodes = []
    for states, actions, rewards, extras, terminated in episodes_of(buffer):
        if actions is None:
            raise ValueError("The buffer holds no actions, and a Minari data set needs them.")
        is_last = np.arange(len(rewards)) == len(rewards) - 1
        # Minari has an info for the reset too, where we have no extras.
        infos = nested.map_leaves(lambda leaf: np.concatenate([np.zeros_like(leaf[:1]), leaf]), extras)
        flags = {"terminations": is_last & terminated, "truncations": is_last & (not terminated)}
        episodes.append(EpisodeBuffer(observations=states, actions=actions, rewards=rewards, infos=infos, **flags))
    if not episodes:
        raise ValueError("The buffer is empty: there is nothing to export.")
    options.setdefault("jpeg_encoding", False)  # JPEG would change the pixels.
    return minari.create_dataset_from_buffers(dataset_id, episodes, env=env, **options)


def require_new_id(dataset_id: str) -> None:
    """Refuse an id that is malformed or taken."""
    if not re.fullmatch(r"([-\w]+/)*[-\w]+-v\d+", dataset_id):
        raise InputError(f"Expected a Minari id such as snake/my-play-v0, got {dataset_id!r}.")
    if get_dataset_path(dataset_id).exists():
        raise InputError(f"The Minari data set {dataset_id} exists. Choose another name or version.")


def read_minari(name: str, info_keys: tuple[str, ...]) -> tuple[list[EpisodeTable], dict[str, Any]]:
    """Return the episodes and the spaces, for offline training."""
    dataset = _opened(name)
    episodes = [_episode(stored, info_keys) for stored in dataset.iterate_episodes() if len(stored.rewards)]
    observation_space, tables = _without_text(dataset.observation_space), []
    if observation_space is not dataset.observation_space:
        episodes = [each._replace(states={key: each.states[key] for key in observation_space}) for each in episodes]
    if episodes:
        states, actions, rewards, extras = nested.concatenate([episode[:4] for episode in episodes])
        lengths = np.array([len(episode.rewards) for episode in episodes])
        terminated = np.array([episode.terminated for episode in episodes])
        tables.append(EpisodeTable.packed(states, actions, rewards, extras, lengths, terminated))
    return tables, {"observation": observation_space, "action": dataset.action_space}


def _without_text(space: Space[Any]) -> Any:
    """Leave out keys such as MiniGrid's `mission`, as is done for an env."""
    parts = space.spaces if isinstance(space, spaces.Dict) else {}
    texts = [key for key, part in parts.items() if isinstance(part, spaces.Text)]
    if not texts:
        return space
    warnings.warn(f"offline.path: left out of the observations for being text: {', '.join(texts)}.", stacklevel=2)
    return spaces.Dict([(key, part) for key, part in parts.items() if key not in texts])


def _opened(dataset: PathLike | Any) -> Any:
    if not isinstance(dataset, str | os.PathLike):
        return dataset
    for folder in (Path(dataset, "data"), Path(dataset)):
        if (folder / "metadata.json").is_file():
            return minari.MinariDataset(folder)
    try:
        return minari.load_dataset(os.fspath(dataset))
    except (FileNotFoundError, ValueError):
        advice = suggest(os.fspath(dataset), minari.list_local_datasets())
        raise InputError(f"{dataset} holds no .npz or HDF5 files, and is no local Minari data set. {advice}") from None


def _episode(stored: Any, info_keys: tuple[str, ...]) -> Episode:
    steps, infos = len(stored.rewards), stored.infos or {}
    for key in info_keys:
        if key not in infos:
            raise InputError(f"The data set's infos have no {key!r}. {suggest(key, infos)}")
    extras = nested.take({key: infos[key] for key in info_keys}, slice(-steps, None))
    return Episode(stored.observations, stored.actions, stored.rewards, extras, bool(steps and stored.terminations[-1]))
