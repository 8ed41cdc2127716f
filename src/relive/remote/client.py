"""The game's end of a connection to `relive serve`."""

import math
import os
import random
import socket
import ssl
import struct
import sys
import time
from typing import Any, Self

from relive.core.nested import Nested
from relive.remote import protocol
from relive.remote.client_arrays import Arrays
from relive.remote.protocol import Parser, ProtocolError

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_SMALL_READ = 256
"""Python allocates so few bytes from its own pools."""
_ENDINGS = protocol.TERMINATED | protocol.TRUNCATED
_HEADERS = struct.Struct("<IBBf")
"""A message's length and type, and a frame's flags and reward."""


class ServerError(RuntimeError):
    """The server has refused this client, for a reason that trying again would not change."""


class GameClient:
    """Sends what one game sees, and returns what it should do.

    If the connection breaks, the client tries for `reconnect_seconds` and goes on with the observation at hand,
    as a new episode. With `repeat`, each action holds for that many steps and their rewards are summed.
    `tls` is True, the path of a certificate to trust, or an `ssl.SSLContext`.
    """

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 9_999,
        token: str | None = None,
        *,
        repeat: int = 1,
        reconnect_seconds: float = 60.0,
        timeout: float | None = 120.0,
        tls: bool | str | os.PathLike[str] | ssl.SSLContext = False,
    ) -> None:
        if repeat < 1:
            raise ValueError(f"repeat: expected at least 1, got {repeat}.")
        self._address, self._token, self._repeat = (host, port), token or os.environ.get("RELIVE_TOKEN"), repeat
        self._patience, self._timeout = reconnect_seconds, timeout
        if tls and not isinstance(tls, ssl.SSLContext):
            tls = ssl.create_default_context(cafile=None if tls is True else tls)
        self._tls: Any = tls
        self._socket: socket.socket | None = None
        self._action: Nested = None
        self._held, self._reward = 0, 0.0
        self.reconnects = 0
        self._retrying(lambda _: None)

    def reset(self, obs: Nested, *, expert: Nested = None) -> Nested:
        """Begin an episode, cutting any that is running. `expert` is an action that the server may choose."""
        return self._send(protocol.FIRST, 0.0, obs, expert)

    def step(
        self, obs: Nested, reward: float, terminated: bool = False, truncated: bool = False, *, expert: Nested = None
    ) -> Nested:
        """Report what the last action led to. Return the next one, or None after an ending."""
        if self._action is None:
            raise RuntimeError("No episode is running. Call reset first.")
        flags = protocol.TERMINATED * bool(terminated) | protocol.TRUNCATED * bool(truncated)
        if flags or self._held + 1 >= self._repeat:
            return self._send(flags, self._reward + float(reward), obs, expert)
        self._held, self._reward = self._held + 1, self._reward + float(reward)
        return self._action

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, flags: int, reward: float, obs: Nested, expert: Nested) -> Nested:
        if not abs(reward) <= protocol.MAX_VALUE:
            raise ValueError(f"reward: expected a finite number up to 2**32 in size, got {reward}.")
        arrays = self._observations.encode(obs, "obs")
        if expert is not None:
            arrays, flags = arrays + self._actions.encode(expert, "expert"), flags | protocol.EXPERT
        self._action, self._held, self._reward = self._retrying(self._exchange, flags, reward, arrays), 0, 0.0
        return self._action

    def _exchange(self, is_new: bool, flags: int, reward: float, arrays: bytes) -> Nested:
        if is_new:
            self.reconnects += 1
            if flags & _ENDINGS:
                return None  # This connection never saw the episode.
            flags |= protocol.FIRST
        kind, body = self._ask(_HEADERS.pack(len(arrays) + 6, protocol.FRAME, flags, reward) + arrays)
        return None if kind == protocol.ENDED else self._actions.decode(body)

    def _retrying(self, exchange: Any, *arguments: Any) -> Any:
        deadline, pause = math.inf, _FIRST_PAUSE
        while True:
            try:
                if is_new := self._socket is None:
                    self._connect()
                return exchange(is_new, *arguments)
            except BaseException as error:
                self.close()  # After a Ctrl-C too, or the next call would read this one's reply.
                if not isinstance(error, OSError) or isinstance(error, ssl.SSLCertVerificationError):
                    raise
                deadline = min(deadline, time.monotonic() + self._patience)
                if time.monotonic() >= deadline:
                    raise ConnectionError("No server answers at {}:{}: {}".format(*self._address, error)) from error
            # Spread out, so that many games do not all come back at the same moment.
            time.sleep(pause * random.SystemRandom().uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _connect(self) -> None:
        self._socket = socket.create_connection(self._address, self._timeout)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            self._socket = self._tls.wrap_socket(self._socket, server_hostname=self._address[0])
        elif self._timeout and sys.platform == "linux":
            _let_the_kernel_time_out(self._socket, self._timeout)
        self._parser, self._read_size = Parser(protocol.MAX_MESSAGE_BYTES), _SMALL_READ
        hello = protocol.pack_json(protocol.HELLO, {"protocol": protocol.VERSION, "token": self._token})
        kind, body = self._ask(hello)
        if kind != protocol.WELCOME:
            raise ProtocolError(f"Expected a welcome, got a message of type {kind}.")
        welcome = protocol.unpack_json(body)
        self._observations, self._actions = Arrays(welcome["observation"]), Arrays(welcome["action"])
        self._read_size = max(_SMALL_READ, protocol.HEADER.size + self._actions.size)

    def _ask(self, message: bytes) -> tuple[int, bytes]:
        assert self._socket is not None
        self._socket.sendall(message)
        while not self._parser.unread or (reply := self._parser.take()) is None:
            try:
                received = self._socket.recv(self._read_size)
            except BlockingIOError:
                raise TimeoutError("timed out") from None
            if not received:
                raise ConnectionResetError("it closed the connection")
            self._parser.unread += received
        if reply[0] == protocol.ERROR:
            refusal = protocol.unpack_json(reply[1])
            raise (ConnectionRefusedError if refusal.get("retry") else ServerError)(refusal.get("error"))
        return reply


def _let_the_kernel_time_out(connection: socket.socket, seconds: float) -> None:
    """Python's own timeout polls before each call, which doubles the system calls of a frame."""
    whole, micros = divmod(math.ceil(seconds * 1e6), 10**6)
    connection.settimeout(None)
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        connection.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", whole, micros))
