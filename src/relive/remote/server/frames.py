"""The server's reading of frames and writing of actions, a whole batch at a time."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.remote import protocol
from relive.remote.protocol import EXPERT, FIRST, TERMINATED, TRUNCATED, ProtocolError
from relive.spaces.leaves import assemble, leaf_at, leaf_spaces

_ALL_FLAGS, _LIMIT = FIRST | TERMINATED | TRUNCATED | EXPERT, np.float32(protocol.MAX_VALUE)


class Frames(NamedTuple):
    flags: Array
    reward: Array
    obs: Nested


class Packed:
    """A space's arrays one after the other, little-endian and with no padding, behind some `header` fields."""

    def __init__(self, space: Space[Any], name: str, header: Sequence[tuple[str, str]]) -> None:
        self._space, self._name = space, name
        self._leaves: list[Any] = [(str(number), *leaf) for number, leaf in enumerate(leaf_spaces(space))]
        self.description = [
            {"dtype": _wire_type(leaf).name, "count": math.prod(leaf.shape), "shape": leaf.shape, "path": path}
            for _, path, leaf in self._leaves
        ]
        self.size = sum(part["count"] * np.dtype(part["dtype"]).itemsize for part in self.description)
        if self.size > protocol.MAX_MESSAGE_BYTES // 2 - 8:
            raise InputError(f"server: one {name} takes {self.size:,} bytes, and the limit is 8 MiB.")
        self.dtype = np.dtype([*header, *((field, _wire_type(leaf), leaf.shape) for field, _, leaf in self._leaves)])

    def unpack(self, records: Array, faults: dict[int, str]) -> Nested:
        """Return arrays [N, ...] from records [N], and note in `faults` what is wrong with any row."""
        leaves = []
        for field, path, leaf in self._leaves:
            values = records[field]
            if (check := _check(leaf, values)) is not None and not check[0].all():
                place = "".join(f"[{key!r}]" for key in path)
                for row, *position in np.argwhere(~check[0]).tolist()[::-1]:
                    value = values[(row, *position)]
                    faults[row] = f"{self._name}{place}{position or ''} is {value}; expected {check[1]}."
            leaves.append(values.astype(leaf.dtype))
        return assemble(self._space, iter(leaves))

    def fill(self, records: Array, batch: Nested) -> None:
        for field, path, _ in self._leaves:
            records[field] = leaf_at(batch, path)


class FrameFormat:
    def __init__(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        self.observations = Packed(observation_space, "observation", [("flags", "u1"), ("reward", "<f4")])
        self._actions = Packed(action_space, "action", [("length", "<u4"), ("kind", "u1")])
        self._advice = Packed(action_space, "expert action", [])
        self.size = self.observations.dtype.itemsize
        self.longest_message = 1 + self.size + self._advice.size
        arrays = {"observation": self.observations.description, "action": self._actions.description}
        self.welcome = protocol.pack_json(protocol.WELCOME, {"protocol": protocol.VERSION} | arrays)

    def check(self, body: bytes) -> None:
        """Refuse a frame that cannot be read."""
        flags = body[0] if body else 0
        if len(body) != (size := self.size + self._advice.size * bool(flags & EXPERT)):
            arrays = ", ".join(f"{part['dtype']}{list(part['shape'])}" for part in self.observations.description)
            raise ProtocolError(f"A frame has {len(body):,} bytes; expected {size:,}, for the shapes {arrays}.")
        if flags & ~_ALL_FLAGS or (flags & FIRST and flags & (TERMINATED | TRUNCATED)):
            raise ProtocolError(f"A frame has the flags {flags}: unknown ones, or an ending on a first frame.")

    def read(self, bodies: Sequence[bytes]) -> tuple[Frames, dict[int, str]]:
        """Return checked frames as arrays [N, ...], and what is wrong with any row."""
        records = np.frombuffer(b"".join([body[: self.size] for body in bodies]), self.observations.dtype)
        faults: dict[int, str] = {}
        frames = Frames(records["flags"], records["reward"].copy(), self.observations.unpack(records, faults))
        for row, reward in enumerate(frames.reward.tolist()):
            if not abs(reward) <= protocol.MAX_VALUE:
                faults[row] = f"The reward is {reward}; expected a finite number up to 2**32 in size."
        return frames, faults

    def read_advice(self, body: bytes) -> Nested:
        """Return a frame's expert action, [1, ...]."""
        faults: dict[int, str] = {}
        advice = self._advice.unpack(np.frombuffer(body[self.size :], self._advice.dtype), faults)
        if faults:
            raise ProtocolError(faults[0])
        return advice

    def replies(self, actions: Nested, count: int) -> list[bytes]:
        """Return a whole message for each of the actions [count, ...]."""
        records = np.empty(count, self._actions.dtype)
        records["length"], records["kind"] = 1 + self._actions.size, protocol.ACTION
        self._actions.fill(records, actions)
        joined, size = records.tobytes(), records.itemsize
        return [joined[start : start + size] for start in range(0, len(joined), size)]


def _wire_type(leaf: Any) -> np.dtype[Any]:
    return np.dtype("u1" if leaf.dtype.kind == "b" else leaf.dtype).newbyteorder("<")


def _check(leaf: Any, values: Array) -> tuple[Array, str] | None:
    """Return which values a network can take, and how to say so; None if all. The bounds of a `Box` are only a hint."""
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        last = leaf.start + ((leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec) - 1)
        return (values >= leaf.start) & (values <= last), f"{np.min(leaf.start)} to {np.max(last)}"
    if leaf.dtype.kind == "f" and np.abs(values).max(initial=0) <= _LIMIT:
        return None  # The usual frame, in one pass.
    if leaf.dtype.kind == "f" or leaf.dtype.itemsize == 8:
        return (values >= -_LIMIT) & (values <= _LIMIT), "a finite number up to 2**32 in size"
    return None
