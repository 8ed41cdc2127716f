"""One client's socket, which never blocks."""

import socket
import ssl

from relive.remote import protocol

_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Connection:
    def __init__(self, accepted: socket.socket, deadline: float) -> None:
        self.socket, self.parser, self.deadline = accepted, protocol.Parser(protocol.MAX_HELLO_BYTES), deadline
        self.stream: int | None = None
        """Given once the hello is accepted."""
        self.unsent = b""
        self._is_text: bool | None = None
        """Whether the client uses the text framing. None until its first bytes have come."""
        self.has_hung_up = self.is_refused = False

    def receive(self) -> None:
        try:
            received = self.socket.recv(2**17)
        except _NOT_NOW:
            return
        except OSError:
            received = b""
        self.has_hung_up |= not received
        if not self.is_refused:
            self.parser.unread += received
            if self._is_text is None and len(self.parser.unread) >= 4:
                self._choose_framing()

    def send(self, message: bytes = b"") -> None:
        """What does not fit now stays in `unsent`, for a later call."""
        if self._is_text and message:
            message = protocol.as_text(message)
        message = self.unsent + message
        try:
            self.unsent = message[self.socket.send(message) :]
        except _NOT_NOW:
            self.unsent = message
        except OSError:
            self.unsent, self.has_hung_up = b"", True

    def _choose_framing(self) -> None:
        unread = self.parser.unread
        self._is_text = protocol.is_text(unread)
        if self._is_text:
            self.parser = protocol.TextParser(self.parser.limit)
            self.parser.unread = unread
