"""One game's socket. A message is a little-endian uint32 length, and then that many bytes of JSON."""

import selectors
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

from relive.core.errors import InputError

HOST = "127.0.0.1"
MAX_MESSAGE_BYTES = 2**24
_GREETINGS = {"type": "handshake", "major_version": "0", "minor_version": "7"}, {"type": "env_info"}
_MOST_SILENT_CALLERS = 16
_SECONDS_BETWEEN_LOOKS = 0.1


class GameError(InputError):
    """The game has gone, has stopped answering or has broken the protocol."""


def _packed(message: dict[str, Any]) -> bytes:
    body = to_json(message)
    return len(body).to_bytes(4, "little") + body


class Connection:
    """The trainer's end of a connection to a game. `timeout` is the seconds that a whole answer may take."""

    def __init__(self, connected: socket.socket, timeout: float) -> None:
        self.name = f"The game on port {connected.getsockname()[1]}"
        self._socket = connected
        self._timeout = timeout
        self._unread = bytearray()
        connected.settimeout(timeout)

    def send(self, message: dict[str, Any]) -> None:
        try:
            self._socket.sendall(_packed(message))
        except OSError as error:
            raise self._lost(error) from None

    def receive(self, kind: str) -> dict[str, Any]:
        """Return the next message, which must be of this type."""
        body = self._next_body()
        try:
            message = from_json(body)
        except ValueError as error:
            # Godot writes such numbers as bare words, which JSON does not have.
            has_word = b"nan" in body or b"inf," in body or b"inf]" in body
            hint = " An observation or a reward may be NaN or infinite." * has_word
            raise GameError(f"{self.name} sent a message that is not JSON: {error}.{hint}") from None
        if not isinstance(message, dict) or message.get("type") != kind:
            raise GameError(f"{self.name} sent {message!r:.80}, but a message of the type {kind!r} was due.")
        return message

    def close(self) -> None:
        """Tell the game to quit, if it still listens."""
        with self._socket, suppress(OSError):
            self._socket.setblocking(False)
            self._socket.sendall(_packed({"type": "close"}))

    def _next_body(self) -> bytes:
        deadline = time.monotonic() + self._timeout
        self._read_up_to(4, deadline)
        length = int.from_bytes(self._unread[:4], "little")
        if not 1 <= length <= MAX_MESSAGE_BYTES:
            raise GameError(
                f"{self.name} announced a message of {length:,} bytes, but the limit is 1 to {MAX_MESSAGE_BYTES:,}. "
                "If it is a Godot game, give it fewer agents or smaller pictures."
            )
        self._read_up_to(4 + length, deadline)
        body = bytes(self._unread[4 : 4 + length])
        del self._unread[: 4 + length]
        return body

    def _read_up_to(self, size: int, deadline: float) -> None:
        try:
            while len(self._unread) < size:
                if time.monotonic() > deadline:
                    raise TimeoutError
                if not (data := self._socket.recv(2**16)):
                    raise ConnectionResetError
                self._unread += data
        except OSError as error:
            raise self._lost(error) from None

    def _lost(self, error: OSError) -> GameError:
        if isinstance(error, TimeoutError):
            advice = "If it is only slow, or stopped at a breakpoint, raise env.step_timeout."
            return GameError(f"{self.name} has not answered for {self._timeout:g} seconds. {advice}")
        return GameError(f"{self.name} has disconnected: it was closed, or it crashed.")


def listen(port: int) -> socket.socket:
    """Return a socket that only this computer can reach, as the plugin connects to no other."""
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        advice = "Another run may be using it. Choose another with --set env.kwargs.port=N."
        raise InputError(f"Cannot listen on {HOST}:{port}: {error.strerror}. {advice}") from None


def accept_game(listener: socket.socket, while_waiting: Callable[[], None]) -> socket.socket:
    """Greet each caller, and return the first that answers. One that hangs up or stays silent is no game.

    `while_waiting` is called several times a second, and ends the wait by raising.
    """
    callers: list[socket.socket] = []
    with selectors.DefaultSelector() as selector:

        def release(caller: socket.socket) -> socket.socket:
            selector.unregister(caller)
            callers.remove(caller)
            return caller

        selector.register(listener, selectors.EVENT_READ)
        try:
            while True:
                ready = [key.fileobj for key, _ in selector.select(_SECONDS_BETWEEN_LOOKS)]
                for caller in [each for each in callers if each in ready]:
                    with suppress(OSError):
                        if caller.recv(1, socket.MSG_PEEK):
                            return release(caller)
                    release(caller).close()
                if listener in ready and (greeted := _greet(listener)) is not None:
                    callers.append(greeted)
                    selector.register(greeted, selectors.EVENT_READ)
                if len(callers) > _MOST_SILENT_CALLERS:
                    release(callers[0]).close()
                while_waiting()
        finally:
            for caller in callers:
                caller.close()


def _greet(listener: socket.socket) -> socket.socket | None:
    caller, _ = listener.accept()
    try:
        caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        caller.sendall(b"".join(map(_packed, _GREETINGS)))
    except OSError:
        caller.close()
        return None
    return caller
