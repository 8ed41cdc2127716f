"""One game's socket. A message is a little-endian uint32 length, and then that many bytes of JSON."""

import selectors
import socket
import time
import warnings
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
_SECONDS_OF_A_WAIT = 1.0
_WEB_REQUESTS = (b"GET ", b"HEAD", b"POST", b"OPTI")


class GameError(InputError):
    """The game has gone, has stopped answering or has broken the protocol."""


class GameLostError(GameError):
    """The game has gone or has stopped answering, which a new start may mend."""


class WaitAbandoned(Exception):
    """The caller did not want to wait any longer. The game still owes its answer."""


def never() -> bool:
    return False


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
        connected.settimeout(min(timeout, _SECONDS_OF_A_WAIT))

    def send(self, message: dict[str, Any]) -> None:
        deadline = time.monotonic() + self._timeout
        data = _packed(message)
        while data:
            self._require_time(deadline)
            try:
                data = data[self._socket.send(data) :]
            except TimeoutError:
                continue
            except OSError:
                raise self._disconnected() from None

    def receive(self, kind: str, should_stop: Callable[[], bool] = never) -> dict[str, Any]:
        """Return the next message, which must be of this type. `should_stop` is asked while the game is silent."""
        body = self._next_body(should_stop)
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

    def _next_body(self, should_stop: Callable[[], bool]) -> bytes:
        deadline = time.monotonic() + self._timeout
        self._read_up_to(4, deadline, should_stop)
        length = int.from_bytes(self._unread[:4], "little")
        if not 1 <= length <= MAX_MESSAGE_BYTES:
            raise GameError(
                f"{self.name} announced a message of {length:,} bytes, but the limit is 1 to {MAX_MESSAGE_BYTES:,}. "
                "If it is a Godot game, give it fewer agents or smaller pictures."
            )
        self._read_up_to(4 + length, deadline, should_stop)
        body = bytes(self._unread[4 : 4 + length])
        del self._unread[: 4 + length]
        return body

    def _read_up_to(self, size: int, deadline: float, should_stop: Callable[[], bool]) -> None:
        while len(self._unread) < size:
            self._require_time(deadline)
            try:
                data = self._socket.recv(2**16)
            except TimeoutError:
                if should_stop():
                    raise WaitAbandoned from None
                continue
            except OSError:
                data = b""
            if not data:
                raise self._disconnected()
            self._unread += data

    def _require_time(self, deadline: float) -> None:
        if time.monotonic() > deadline:
            advice = "If it is only slow, or stopped at a breakpoint, raise env.step_timeout."
            raise GameLostError(f"{self.name} has not answered for {self._timeout:g} seconds. {advice}")

    def _disconnected(self) -> GameLostError:
        return GameLostError(f"{self.name} has disconnected: it was closed, or it crashed.")


def listen(port: int) -> socket.socket:
    """Return a socket that only this computer can reach, as the plugin connects to no other."""
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        advice = "Another run may be using it. Choose another with --set env.kwargs.port=N."
        raise InputError(f"Cannot listen on {HOST}:{port}: {error.strerror}. {advice}") from None


def accept_game(listener: socket.socket, while_waiting: Callable[[], None]) -> socket.socket:
    """Greet each caller, and return the first that answers. One that hangs up, stays silent or speaks HTTP is no game.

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
                    if _has_answered(caller):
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


def _has_answered(caller: socket.socket) -> bool:
    try:
        start = caller.recv(4, socket.MSG_PEEK)
    except OSError:
        return False
    if start in _WEB_REQUESTS:  # Browsers and editors try the ports that they find open.
        warnings.warn("A web request came to the port for Godot, and was turned away.", stacklevel=1)
        return False
    return bool(start)


def _greet(listener: socket.socket) -> socket.socket | None:
    caller, _ = listener.accept()
    try:
        caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        caller.sendall(b"".join(map(_packed, _GREETINGS)))
    except OSError:
        caller.close()
        return None
    return caller
