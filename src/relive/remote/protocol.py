"""The wire format. docs/protocol.md specifies it."""

import binascii
import json
import re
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
_TEXT_LENGTH = re.compile(rb"([0-9]{1,8}) ")
_LONGEST_TEXT_LENGTH = 9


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
        _check_length(length, self.limit)
        if len(unread) < 4 + length:
            return None
        message = unread[4], bytes(unread[5 : 4 + length])
        del unread[: 4 + length]
        return message


class TextParser(Parser):
    """Reads the text framing of BizHawk's sockets: a decimal length, a space, and the type and body in hexadecimal."""

    def take(self) -> tuple[int, bytes] | None:
        start = bytes(self.unread[:_LONGEST_TEXT_LENGTH])
        prefix = _TEXT_LENGTH.match(start)
        if prefix is None:
            if not start or (start.isdigit() and len(start) < _LONGEST_TEXT_LENGTH):
                return None
            raise ProtocolError("A text message starts with its length, in up to 8 digits, and a space.")
        length = int(prefix[1])
        _check_length(length, 2 * self.limit)
        end = prefix.end() + length
        if len(self.unread) < end:
            return None
        try:
            message = binascii.unhexlify(self.unread[prefix.end() : end])
        except binascii.Error:
            raise ProtocolError("A text message holds two hexadecimal digits for each byte.") from None
        del self.unread[:end]
        return message[0], message[1:]


def is_text(start: bytes | bytearray) -> bool:
    """Tell the framing by a connection's first four bytes. A hello is short, so a binary one has a zero there."""
    return start[:1].isdigit() and start[3] != 0


def as_text(message: bytes) -> bytes:
    """Return a packed message in the text framing."""
    digits = binascii.hexlify(message[4:])
    return b"%d %b" % (len(digits), digits)


def _check_length(length: int, limit: int) -> None:
    if not 1 <= length <= limit:
        raise ProtocolError(f"A message announces {length:,} bytes, but the limit here is 1 to {limit:,}.")
