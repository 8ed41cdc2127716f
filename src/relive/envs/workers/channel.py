"""Messages between a worker and its parent."""

import os
import select
import sys
from multiprocessing.connection import Connection

_HEADER_BYTES = 8
_READ_BYTES = 2**16


class Channel:
    """One end of a pipe. Every step crosses it twice, and the pipe's own methods would take much of that time.

    They read a message in two system calls, and set up a selector for each wait. On Windows they are used as they are.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._unread = bytearray()
        if sys.platform != "win32":
            self._poller = select.poll()
            self._poller.register(connection, select.POLLIN)

    def send(self, message: bytes) -> None:
        if sys.platform == "win32":
            self._connection.send_bytes(message)
            return
        unsent = memoryview(len(message).to_bytes(_HEADER_BYTES) + message)
        while unsent:
            unsent = unsent[os.write(self._connection.fileno(), unsent) :]

    def wait(self, seconds: float) -> bool:
        """Say whether the reply to the last request has begun to arrive, or the other end has closed."""
        if sys.platform == "win32":
            return self._connection.poll(seconds)
        return bool(self._unread or self._poller.poll(1e3 * seconds))

    def receive(self) -> bytes | bytearray:
        """Wait for a whole message, or raise `EOFError`."""
        if sys.platform == "win32":
            return self._connection.recv_bytes()
        unread = self._unread
        while len(unread) < (end := _HEADER_BYTES + int.from_bytes(unread[:_HEADER_BYTES])):
            if not (chunk := os.read(self._connection.fileno(), _READ_BYTES)):
                raise EOFError
            unread += chunk
        message = unread[_HEADER_BYTES:end]
        del unread[:end]
        return message

    def close(self) -> None:
        self._connection.close()
