"""Which keys give which action.

An action is read as a row of numbers, its slots, in the order of its space. Each binding sets some of them.
"""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pygame
from gymnasium import Space, spaces

from relive.core.errors import InputError, suggest
from relive.core.nested import Array, Nested
from relive.spaces.codec import ActionCodec
from relive.spaces.leaves import assemble, is_control, leaf_at, leaf_spaces

NO_KEY, LAST = "none", "last"
RESERVED = {pygame.K_ESCAPE: "finishes the recording", pygame.K_BACKSPACE: "drops an episode"}
_AXES = (("left", "right"), ("down", "up"), ("a", "d"), ("s", "w"), ("j", "l"), ("k", "i"))
_BUTTONS = ("space", *"zxcvbnm1234567890")
_NUMBERS = "0123456789qwertyuiop"
_BINDING = re.compile(r"(?P<keys>[^=]+)=(?:(?P<slot>.+):)?(?P<value>[^:]+)")


class Binding(NamedTuple):
    keys: frozenset[int]
    """pygame's codes of the keys that have to be down. Empty for what happens while none is."""
    values: dict[int, float]
    """By slot."""


class Keys:
    """`text` is the `--keys` flag. Without it the env's `keys_to_action` apply, or else the usual ones."""

    def __init__(self, space: Space[Any], text: str | None, keys_to_action: Mapping[Any, Any] | None) -> None:
        self._space = space
        self._codec = codec = ActionCodec(space)
        self._names = [name for path, leaf in leaf_spaces(space) for name in _slot_names(path, leaf)]
        self._lowest = self._row(codec.decode(0 * codec.sizes[None], np.full((1, codec.control_count), -1.0)))
        self._highest = self._row(codec.decode(codec.sizes[None] - 1, np.ones((1, codec.control_count))))
        self._at_rest = np.clip(0.0, self._lowest, self._highest)
        self._is_control = np.concatenate([np.full(_size(leaf), is_control(leaf)) for _, leaf in leaf_spaces(space)])
        self._repeats = False
        self._last: Array | None = None
        if text is None and keys_to_action:
            self.bindings = [self._from_env(keys, action) for keys, action in keys_to_action.items()]
        else:
            parts = (self._usual() if text is None else text).split(",")
            self.bindings = [binding for part in parts if part.strip() and (binding := self._parsed(part.strip()))]
        # A combination of keys comes after its parts, and so overrides them.
        self.bindings.sort(key=lambda binding: len(binding.keys))
        self.used = {key for binding in self.bindings for key in binding.keys}
        if not self.used:
            raise InputError("--keys: expected at least one key, as in --keys left=0,right=1.")
        self.waits = isinstance(space, spaces.Discrete) and not self._repeats and bool(self.bindings[0].keys)
        """Whether the game stands still while no key is down, because no action stands for that."""

    def action(self, down: list[int]) -> Nested | None:
        """Return the action [1, ...] for the keys that are down, the latest last. None if there is none."""
        met = [binding for binding in self.bindings if binding.keys and binding.keys <= set(down)]
        met.sort(key=lambda binding: (len(binding.keys), max(map(down.index, binding.keys))))
        if not met and self._repeats:
            return None if self._last is None else self._action(self._last)
        if not met and self.waits:
            return None
        row = self._at_rest.copy()
        for binding in [*(each for each in self.bindings if not each.keys), *met]:
            row[list(binding.values)] = list(binding.values.values())
        self._last = row
        return self._action(row)

    def describe(self) -> str:
        """Return the bindings as `--keys` takes them."""
        parts = [f"{NO_KEY}={LAST}"] * self._repeats
        for keys, values in self.bindings:
            names = "+".join(sorted(map(pygame.key.name, keys))) or NO_KEY
            for slot, value in values.items():
                parts.append(f"{names}={f'{self._names[slot]}:' * (len(self._names) > 1)}{value:g}")
        return ",".join(parts)

    def _parsed(self, text: str) -> Binding | None:
        if (match := _BINDING.fullmatch(text)) is None:
            raise InputError(f"--keys: expected KEY=ACTION or KEY=SLOT:VALUE, such as left=0, got {text!r}.")
        names = [name.strip().lower() for name in match["keys"].split("+")]
        if names == [NO_KEY] and match["value"].strip().lower() == LAST:
            self._repeats = True
            return None
        name = (match["slot"] or "").strip()
        if name not in self._names and (name or len(self._names) > 1):
            raise InputError(f"--keys: {text}: expected KEY=SLOT:VALUE. {suggest(name, self._names)}")
        slot = self._names.index(name) if name else 0
        row = self._at_rest.copy()
        try:
            row[slot] = float(match["value"])
            is_choice = row[slot].is_integer() and self._lowest[slot] <= row[slot] <= self._highest[slot]
            if not (is_choice or self._is_control[slot]):
                raise ValueError
            self._codec.checked(self._action(row), 1, "--keys")
        except ValueError:
            raise InputError(f"--keys: {text}: that is no action of {self._space}.") from None
        return Binding(frozenset(_code(name) for name in names if name != NO_KEY), {slot: row[slot]})

    def _from_env(self, keys: Any, action: Any) -> Binding:
        """Gymnasium's `get_keys_to_action` names keys by code or by character. Atari's idle action has the key e."""
        keys = (keys,) if isinstance(keys, int) else keys
        row = self._row(action)
        is_idle = tuple(keys) in (("e",), (ord("e"),)) and (row == self._at_rest).all()
        codes = (ord(key) if isinstance(key, str) else key for key in keys if key is not None and not is_idle)
        # Older envs give the arrows the codes that pygame 1 had.
        arrows = dict(zip(range(273, 277), (pygame.K_UP, pygame.K_DOWN, pygame.K_RIGHT, pygame.K_LEFT), strict=True))
        return Binding(frozenset(arrows.get(code, code) for code in codes), dict(enumerate(row.tolist())))

    def _usual(self) -> str:
        """Number keys for a single choice. Otherwise a pair of keys for each axis, and one for each button."""
        if isinstance(self._space, spaces.Discrete) and self._space.n <= len(_NUMBERS):
            return ",".join(f"{_NUMBERS[index]}={self._space.start + index}" for index in range(self._space.n))
        axes, buttons, parts = iter(_AXES), iter(_BUTTONS), []
        try:
            for slot, name in enumerate(self._names):
                lowest, highest = self._lowest[slot], self._highest[slot]
                if self._is_control[slot]:
                    pairs = list(zip(next(axes), (lowest, highest), strict=True))
                else:
                    values = range(int(lowest), int(highest) + 1)
                    pairs = [(next(buttons), value) for value in values if value != self._at_rest[slot]]
                parts += [f"{key}={name}:{value}" for key, value in pairs if value != self._at_rest[slot]]
        except StopIteration:
            raise InputError(f"{self._space} has too many actions for default keys. Choose some with --keys.") from None
        return ",".join(parts)

    def _row(self, action: Nested) -> Array:
        return np.concatenate([np.ravel(leaf_at(action, path)) for path, _ in leaf_spaces(self._space)], dtype=float)

    def _action(self, row: Array) -> Nested:
        leaves = [leaf for _, leaf in leaf_spaces(self._space)]
        parts = np.split(row, np.cumsum([_size(leaf) for leaf in leaves])[:-1])
        arrays = (
            part.reshape(1, *leaf.shape or ()).astype(leaf.dtype) for part, leaf in zip(parts, leaves, strict=True)
        )
        return assemble(self._space, arrays)


def _size(leaf: Space[Any]) -> int:
    return math.prod(leaf.shape or ())


def _slot_names(path: tuple[Any, ...], leaf: Space[Any]) -> list[str]:
    """Return names such as `0` and `1` for a vector, and `jump` or `move.0` in a dict."""
    if path and _size(leaf) == 1:
        return [".".join(map(str, path))]
    return [".".join(map(str, (*path, index))) for index in range(_size(leaf))]


def _code(name: str) -> int:
    try:
        code = pygame.key.key_code("return" if name == "enter" else name)
    except ValueError:
        raise InputError(
            f"--keys: there is no key {name!r}. Use names such as a, 1, left, space or left shift."
        ) from None
    if code in RESERVED:
        raise InputError(f"--keys: {name} {RESERVED[code]}. Choose another key.")
    return code
