"""The plugin's spaces, observations and actions, and what they are as Gymnasium's spaces and arrays."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from relive.core.nested import Array, Nested

USUAL_KEY = "obs"
"""The key under which the plugin's controller puts its observation, unless a game overrides that."""
MAX_VALUE = 2**32
"""Larger rewards or observations would overflow the float32 of a loss."""
_MOST_VALUES = 2**23
"""Of an observation. No more fit into a message."""
_LARGEST_HEAD = 2**16
_MOST_KEYS = 256
_MOST_CHANNELS = 4
_CLEARLY_ROUGHER = 1.5


class FormatError(ValueError):
    """A message does not hold what it should. The text goes on from "The game sent"."""


class ObservationFormat:
    """Reads observations. Their space is a `Dict` in the game's order, or its one part if that has the usual key."""

    def __init__(self, declared: Any, *, interleaved_pixels: bool = False) -> None:
        """`declared` is what an agent's `get_obs_space` returns."""
        self.parts: dict[str, Any] = {}
        room = _MOST_VALUES
        for key, part in _entries(declared, "observation").items():
            self.parts[key] = _observation_part(key, part, room)
            room -= math.prod(self.parts[key].shape)
        self._is_plain = list(self.parts) == [USUAL_KEY]
        self.space: Space[Any] = self.parts[USUAL_KEY] if self._is_plain else spaces.Dict(list(self.parts.items()))
        self._is_interleaved = interleaved_pixels

    @property
    def has_pixels(self) -> bool:
        return any(part.dtype == np.uint8 for part in self.parts.values())

    def read(self, observations: Sequence[Any]) -> Nested:
        """Return arrays [N, ...] from what the `get_obs` of N agents returned."""
        arrays = {}
        for key, part in self.parts.items():
            try:
                values = [each[key] for each in observations]
            except (KeyError, TypeError):
                raise FormatError(f"an observation without the key {key!r}, which its space declares") from None
            if part.dtype == np.uint8:
                arrays[key] = self._pixels(values, part.shape, key)
            elif isinstance(part, spaces.Discrete):
                arrays[key] = _indices(values, int(part.n), f"obs[{key!r}]")
            else:
                arrays[key] = read_numbers(values, part.shape, f"obs[{key!r}]").astype(np.float32)
        return arrays[USUAL_KEY] if self._is_plain else arrays

    def scrambled_keys(self, obs: Nested) -> list[str]:
        """Return the keys of the pictures that would be far smoother if their bytes were read in the other order."""
        keys = []
        for key in (key for key, part in self.parts.items() if part.dtype == np.uint8 and len(part.shape) == 3):
            pictures = obs[key]
            if self._is_interleaved:
                otherwise = np.moveaxis(pictures, 1, -1).reshape(pictures.shape)
            else:
                otherwise = _channels_first(pictures, pictures.shape[1:])
            if pictures.shape[1] <= _MOST_CHANNELS and _roughness(pictures) > _CLEARLY_ROUGHER * _roughness(otherwise):
                keys.append(key)
        return keys

    def _pixels(self, texts: list[Any], shape: tuple[int, ...], key: str) -> Array:
        try:
            pictures = [bytes.fromhex(text) for text in texts]
        except (TypeError, ValueError):
            raise FormatError(f'obs[{key!r}] as no hex text, although "2d" in a key stands for pixels') from None
        if wrong := {len(picture) for picture in pictures} - {math.prod(shape)}:
            raise FormatError(f"{min(wrong):,} bytes of pixels in obs[{key!r}], but its size is {list(shape)}")
        pixels = np.frombuffer(bytearray().join(pictures), np.uint8)
        if self._is_interleaved and len(shape) == 3:
            pixels = _channels_first(pixels, shape)
        return np.ascontiguousarray(pixels).reshape(len(texts), *shape)


class ActionFormat:
    """Writes actions. Their space is a `Dict` of the heads in the game's order, or the only head itself."""

    def __init__(self, declared: Any) -> None:
        """`declared` is what an agent's `get_action_space` returns."""
        self.heads = {key: _head(key, head) for key, head in _entries(declared, "action").items()}
        first, *others = self.heads.values()
        self.space: Space[Any] = spaces.Dict(list(self.heads.items())) if others else first

    def write(self, actions: Nested) -> list[dict[str, Any]]:
        """Return what the `set_action` of N agents takes, from arrays [N, ...]."""
        heads = self.heads
        columns = [actions[key].tolist() for key in heads] if len(heads) > 1 else [actions.tolist()]
        return [dict(zip(heads, row, strict=True)) for row in zip(*columns, strict=True)]


def number_array(values: Any, name: str) -> Array:
    """Return nested lists of numbers as an array."""
    try:
        array = np.array(values)
    except ValueError:
        raise FormatError(f"{name} with different lengths; expected as many numbers in each") from None
    if array.dtype.kind not in "fiub":
        leaves = np.array(values, object).flat
        odd = next((leaf for leaf in leaves if not isinstance(leaf, int | float)), "a huge integer")
        raise FormatError(f"{odd!r:.40} in {name}; expected only finite numbers, with a vector as its components")
    return array


def read_numbers(values: Any, shape: tuple[int, ...], name: str) -> Array:
    """Return [N, *shape] from a list with the value of each of N agents, which may be flat or nested."""
    array = number_array(values, name)
    if array.size != len(values) * math.prod(shape):
        raise FormatError(f"{array.size // len(values):,} numbers in {name}; expected {math.prod(shape):,}")
    array = array.astype(np.float64, copy=False).reshape(len(values), *shape)
    if not np.abs(array).max() <= MAX_VALUE:
        place = tuple(np.argwhere(~(np.abs(array) <= MAX_VALUE))[0])
        expected = "a finite number up to 2**32 in size"
        raise FormatError(f"{array[place]} in {name} of agent {place[0]}; expected {expected}")
    return array


def read_count(value: Any, most: int, name: str) -> int:
    """Return a whole number from 1 to `most`. Godot writes some as 3.0."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not 1 <= value <= most or value % 1:
        raise FormatError(f"{value!r:.40} as {name}; expected a whole number from 1 to {most:,}")
    return int(value)


def _channels_first(interleaved: Array, shape: tuple[int, ...]) -> Array:
    """Return [N, C, H, W] from bytes in which the channels of each pixel lie together."""
    return np.moveaxis(interleaved.reshape(-1, *shape[1:], shape[0]), -1, 1)


def _roughness(pictures: Array) -> float:
    """Return the summed differences between neighbours in [N, C, H, W]."""
    return sum(float(np.abs(np.diff(pictures.astype(np.int16), axis=axis)).sum()) for axis in (2, 3))


def _indices(values: list[Any], count: int, name: str) -> Array:
    array = read_numbers(values, (), name)
    if (is_wrong := (array < 0) | (array >= count) | (array % 1 > 0)).any():
        raise FormatError(f"{array[is_wrong][0]:g} in {name}; expected a whole number from 0 to {count - 1}")
    return array.astype(np.int64)


def _entries(declared: Any, kind: str) -> dict[str, dict[str, Any]]:
    if not (isinstance(declared, dict) and declared and all(isinstance(each, dict) for each in declared.values())):
        raise FormatError(f"{declared!r:.80} as an {kind} space; expected a dictionary with one for each key")
    if len(declared) > _MOST_KEYS:
        raise FormatError(f"an {kind} space of {len(declared):,} keys, but the limit is {_MOST_KEYS}")
    return declared


def _observation_part(key: str, part: dict[str, Any], room: int) -> Any:
    kind, size, name = part.get("space"), part.get("size"), f"the size of obs[{key!r}]"
    if kind == "discrete":
        return spaces.Discrete(read_count(size, _LARGEST_HEAD, name))
    if kind != "box":
        raise FormatError(f'{kind!r:.40} as the space of obs[{key!r}]; expected "box" or "discrete"')
    shape = [read_count(axis, _MOST_VALUES, name) for axis in (size if isinstance(size, list) and size else [size])]
    if len(shape) > 4 or math.prod(shape) > room:
        raise FormatError(f"{shape!r:.80} as {name}, but the limits are 4 axes, and {_MOST_VALUES:,} values in all")
    if "2d" in key:
        return spaces.Box(0, 255, shape, np.uint8)
    # The plugin declares no bounds, and games often leave the -1 to 1 that `godot-rl` assumes.
    return spaces.Box(-np.inf, np.inf, shape, np.float32)


def _head(key: str, head: dict[str, Any]) -> Any:
    kind = head.get("action_type")
    if kind not in ("discrete", "continuous"):
        raise FormatError(f'{kind!r:.40} as the action_type of {key!r}; expected "discrete" or "continuous"')
    size = read_count(head.get("size"), _LARGEST_HEAD, f"the size of the action {key!r}")
    return spaces.Discrete(size) if kind == "discrete" else spaces.Box(-1, 1, (size,), np.float32)
