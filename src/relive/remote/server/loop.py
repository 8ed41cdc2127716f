"""Serves many games from one thread. Whatever a client does wrong costs only its own connection."""

import selectors
import time
from collections.abc import Callable
from contextlib import suppress

from relive.config.sections import ServerConfig
from relive.remote import protocol
from relive.remote.protocol import ProtocolError
from relive.remote.server.connection import Connection
from relive.remote.server.listening import Listener
from relive.remote.server.selecting import new_selector
from relive.remote.server.streams import Streams

_HELLO_SECONDS, _LINGER_SECONDS, _SWEEP_SECONDS = 10.0, 2.0, 0.05
_SPARE_CONNECTIONS = 256
"""Room for those that have not said hello yet, or have been refused."""


class GameServer:
    def __init__(self, listener: Listener, settings: ServerConfig, streams: Streams) -> None:
        self._listener, self._settings, self._streams = listener, settings, streams
        self._selector = new_selector()
        self._selector.register(listener.socket, selectors.EVENT_READ)
        self._connections: dict[Connection, None] = {}
        self._unfinished: dict[Connection, None] = {}
        """Those that may have a whole message unread, or a reply unsent."""
        self._free = set(range(settings.max_clients))
        self._now = self._sweep_due = 0.0
        self.refusals, self.last_refusal = 0, ""

    @property
    def clients(self) -> int:
        return self._settings.max_clients - len(self._free)

    def serve(self, goes_on: Callable[[], bool], is_ready: Callable[[], bool]) -> None:
        """Answer while `goes_on`. Games wait whenever `is_ready` is false."""
        try:
            while goes_on():
                if is_ready():
                    self._turn()
                else:
                    self._wait()
        finally:
            for connection in list(self._connections):
                if not connection.is_refused:
                    connection.send(_error("The server is stopping.", retry=True))
                self._close(connection)
            self._streams.flush()
            self._selector.close()
            self._listener.socket.close()

    def _wait(self) -> None:
        start = time.monotonic()
        time.sleep(0.001)
        for connection in self._connections:
            connection.deadline += time.monotonic() - start  # This silence is the server's.

    def _turn(self) -> None:
        ready, self._unfinished = self._unfinished, {}
        pause = _SWEEP_SECONDS if not ready else 0.001 if all(each.unsent for each in ready) else 0
        events, self._now = self._selector.select(pause), time.monotonic()
        for key, _ in events:
            if key.data is None:
                self._accept()
            elif key.data not in ready:  # One that is ahead of us is not read, which bounds its buffer.
                key.data.receive()
                ready[key.data] = None
        asking, streams, bodies = [], [], []
        for connection in ready:
            if (body := self._next_frame(connection)) is not None:
                assert connection.stream is not None
                asking.append(connection)
                streams.append(connection.stream)
                bodies.append(body)
        for connection, reply in zip(asking, self._streams.answer(streams, bodies) if asking else (), strict=True):
            if isinstance(reply, ProtocolError):
                self._refuse(connection, str(reply))
            else:
                self._reply(connection, reply)
        if self._now >= self._sweep_due:
            self._sweep()
        self._streams.flush()

    def _accept(self) -> None:
        for _ in range(64):
            try:
                connection = Connection(self._listener.accept(), self._now + self._hello_seconds)
            except BlockingIOError:
                return
            except OSError:  # The client is gone already, or this process has no descriptor left.
                time.sleep(0.001)
                return
            self._connections[connection] = None
            self._selector.register(connection.socket, selectors.EVENT_READ, connection)

    def _next_frame(self, connection: Connection) -> bytes | None:
        if connection.unsent:
            connection.send()
            if connection.unsent:
                self._unfinished[connection] = None
                return None
        try:
            message = None if connection.is_refused else connection.parser.take()
            if message is None:
                if connection.has_hung_up:
                    self._part_with(connection)
            elif connection.stream is None:
                self._greet(connection, *message)
            elif message[0] != protocol.FRAME:
                raise ProtocolError(f"Expected a frame (type {protocol.FRAME}), got a message of type {message[0]}.")
            else:
                self._streams.check(connection.stream, message[1])
                return message[1]
        except ProtocolError as error:
            self._refuse(connection, str(error))
        return None

    def _greet(self, connection: Connection, kind: int, body: bytes) -> None:
        if kind != protocol.HELLO:
            raise ProtocolError(f"Expected a hello (type {protocol.HELLO}), got a message of type {kind}.")
        hello = protocol.unpack_json(body)
        if not self._listener.admits(hello.get("token")):
            raise ProtocolError("The token is missing or wrong.")
        if hello.get("protocol") != protocol.VERSION:
            raise ProtocolError(f'This server speaks protocol {protocol.VERSION}. Say so in the hello\'s "protocol".')
        if not self._free:
            self._refuse(connection, f"The server is full: max_clients is {self.clients}.", retry=True)
            return
        connection.stream = min(self._free)
        self._free.remove(connection.stream)
        connection.parser.limit = self._streams.format.longest_message
        self._reply(connection, self._streams.format.welcome)

    def _reply(self, connection: Connection, message: bytes) -> None:
        connection.send(message)
        connection.deadline = self._now + self._settings.idle_seconds
        if connection.unsent or connection.parser.unread or connection.has_hung_up:
            self._unfinished[connection] = None

    def _refuse(self, connection: Connection, cause: str, *, retry: bool = False) -> None:
        """The socket lingers, since closing it over unread input would discard the error on its way."""
        self.refusals, self.last_refusal = self.refusals + 1, cause
        self._release(connection)
        connection.send(_error(cause, retry=retry))
        connection.is_refused, connection.deadline = True, self._now + _LINGER_SECONDS
        connection.parser.unread.clear()

    def _part_with(self, connection: Connection) -> None:
        if connection.parser.unread:
            self._refuse(connection, f"The connection ended {len(connection.parser.unread):,} bytes into a message.")
        self._close(connection)

    def _sweep(self) -> None:
        self._sweep_due = self._now + _SWEEP_SECONDS
        strangers = [connection for connection in self._connections if connection.stream is None]
        for connection in strangers[:-_SPARE_CONNECTIONS]:
            self._close(connection)
        for connection in [connection for connection in self._connections if connection.deadline < self._now]:
            if connection.is_refused:
                self._close(connection)
            else:
                seconds = self._hello_seconds if connection.stream is None else self._settings.idle_seconds
                self._refuse(connection, f"No whole message came for {seconds:g} s.", retry=True)

    @property
    def _hello_seconds(self) -> float:
        return min(_HELLO_SECONDS, self._settings.idle_seconds)

    def _release(self, connection: Connection) -> None:
        if connection.stream is not None:
            self._streams.cut(connection.stream)
            self._free.add(connection.stream)
            connection.stream = None

    def _close(self, connection: Connection) -> None:
        self._release(connection)
        del self._connections[connection]
        self._unfinished.pop(connection, None)
        self._selector.unregister(connection.socket)
        with suppress(OSError):
            connection.socket.close()


def _error(cause: str, *, retry: bool) -> bytes:
    return protocol.pack_json(protocol.ERROR, {"error": cause, "retry": retry})
