"""The wire format. docs/protocol.md specifies it."""

import json
import struct
from collections.abc import Mapping
from typing import Any

VERSION = 1
HELLO, WELCOME, FRAME, ACTION, ENDED, ERROR = range(1, 7)
FIRST, TERMINATED, TRUNCATED, EXPERT = 1, 2, 4, 8
"""A frame's flags."""
HEADER = struct.Struct("<IB")
"""A message's length and type. The length counts what follows it."""
MAX_HELLO_BYTES, MAX_MESSAGE_BYTES = 2**16, 2**24
MAX_VALUE = 2**32
"""Larger rewards or observations would overflow the float32 of a loss."""


class ProtocolError(ValueError):
    """The other side has broken the protocol."""


def pack(kind: int, body: bytes = b"") -> bytes:
    return HEADER.pack(len(body) + 1, kind) + body


def pack_json(kind: int, content: Mapping[str, Any]) -> bytes:
    return pack(kind, json.dumps(content, separators=(",", ":")).encode())


def unpack_json(body: bytes) -> dict[str, Any]:
    try:
        content = json.loads(body.decode())
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise ProtocolError("Expected a JSON object in UTF-8.")
    return content


class Parser:
    """Cuts a byte stream into messages, however it was split on the way."""

    def __init__(self, limit: int) -> None:
        self.limit, self.unread = limit, bytearray()

    def take(self) -> tuple[int, bytes] | None:
        """Return the next message's type and body, once it is whole. Too long a one is refused at its header."""
        unread = self.unread
        if len(unread) < 4:
            return None
        length = int.from_bytes(unread[:4], "little")
        if not 1 <= length <= self.limit:
            raise ProtocolError(f"A message announces {length:,} bytes, but the limit here is 1 to {self.limit:,}.")
        if len(unread) < 4 + length:
            return None
        message = unread[4], bytes(unread[5 : 4 + length])
        del unread[: 4 + length]
        return message
