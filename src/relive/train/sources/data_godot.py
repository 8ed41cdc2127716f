"""Reads the demos that Godot RL Agents' plugin records.

A file is a JSON list of episodes. Each is a pair of lists: T + 1 observations and T actions, all flat lists of
numbers. There are no rewards, and nothing names the action's heads.
"""

import json
import math
import warnings
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from relive.core.memory import require_memory
from relive.core.nested import Array, Nested
from relive.envs.godot.formats import number_array
from relive.replay.storage.episode_table import EpisodeTable
from relive.spaces.leaves import assemble, is_control, leaf_spaces

_MEMORY_PER_BYTE = 8
"""About what Python's lists take for each byte of JSON."""
_FORMAT = "expected Godot RL Agents' demos: a list of episodes, each [observations, actions]"


def is_godot_demo(file: Path) -> bool:
    with file.open("rb") as stream:
        start = stream.read(256).translate(None, b"\xef\xbb\xbf\xff\xfe\0").lstrip()
    return file.suffix.lower() == ".json" or start.startswith(b"[")


def read_godot_demos(file: Path) -> list[EpisodeTable]:
    """Return a table for each episode. Its last observation counts as terminal, as in godot-rl's own example."""
    require_memory(_MEMORY_PER_BYTE * file.stat().st_size, f"offline.path: reading {file}", "Use a part of it.")
    try:
        episodes = json.loads(file.read_bytes())
    except RecursionError:
        raise ValueError(_FORMAT) from None
    if not isinstance(episodes, list):
        raise ValueError(_FORMAT)
    tables = []
    for number, episode in enumerate(episodes, 1):
        if not (
            isinstance(episode, list) and len(episode) >= 2 and all(isinstance(part, list) for part in episode[:2])
        ):
            raise ValueError(f"episode {number}: {_FORMAT}")
        obs, actions, *_ = episode
        if len(obs) != len(actions) + 1:
            raise ValueError(f"episode {number} has {len(obs)} observations, but {len(actions)} actions need one more")
        if count := len(actions):
            states, rows = _rows(obs, f"episode {number}'s observations"), _rows(actions, f"episode {number}'s actions")
            tables.append(EpisodeTable.packed(states, rows, np.zeros(count), {}, np.array([count]), np.array([True])))
    return tables


def guess_heads(actions: Array, path: str) -> Space[Any]:
    """Guess the heads of flat actions [N, size]: whole numbers from 0 up are choices, and others controls."""
    is_choice = ((actions >= 0) & (actions % 1 == 0)).all(0) & actions.any(0)
    heads: list[Space[Any]] = []
    for are_choices, columns in groupby(range(actions.shape[1]), is_choice.__getitem__):
        if are_choices:
            heads += [spaces.Discrete(int(actions[:, column].max()) + 1) for column in columns]
        else:
            values = actions[:, list(columns)]
            largest = max(float(np.abs(values).max()), 1.0)
            heads.append(spaces.Box(-largest, largest, values.shape[1:], np.float32))
    space = heads[0] if len(heads) == 1 else spaces.Tuple(heads)
    warnings.warn(
        f"{path} does not name the action's heads, so they were guessed as {space}. For a policy that fits the game, "
        "add --env godot, which asks the game, or name them in offline.spaces.",
        stacklevel=2,
    )
    return space


def split_into_heads(actions: Array, space: Space[Any]) -> Nested:
    """Return flat actions [N, size] in the form of a space, whose parts they hold in order."""
    heads = [head for _, head in leaf_spaces(space)]
    sizes = [math.prod(head.shape or ()) for head in heads]
    if actions.shape[1] != sum(sizes):
        raise ValueError(f"an action has {actions.shape[1]} numbers, but {space} takes {sum(sizes)}.")
    is_mixed = any(map(is_control, heads))
    parts = []
    for head, part in zip(heads, np.split(actions, np.cumsum(sizes)[:-1], axis=1), strict=True):
        # Beside controls, godot-rl treats a button as one too, which is pressed above 0.
        is_button = is_mixed and head == spaces.Discrete(2) and np.abs(part).max() <= 1
        parts.append((part > 0).astype(np.int64)[:, 0] if is_button else part.reshape(len(part), *head.shape or ()))
    return assemble(space, iter(parts))


def _rows(values: list[Any], name: str) -> Array:
    """Return float32 [N, size]."""
    array = number_array(values, name)
    if not (np.abs(array) <= np.finfo(np.float32).max).all():
        raise ValueError(f"{name} hold a number that is not finite")
    return array.astype(np.float32).reshape(len(array), -1)
