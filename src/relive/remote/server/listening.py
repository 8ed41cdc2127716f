"""Where the server listens, and whom it lets in."""

import hmac
import ipaddress
import os
import socket
import ssl
from typing import Any

from relive.config.sections import HIDDEN, ServerConfig
from relive.core.errors import InputError


class Listener:
    def __init__(self, settings: ServerConfig) -> None:
        token = settings.token.get_secret_value() if settings.token else ""
        was_hidden = token == HIDDEN
        self._token = _as_bytes(token if token and not was_hidden else os.environ.get("RELIVE_TOKEN", ""))
        if was_hidden and not self._token:
            raise InputError("server.token: tokens are never stored. Give it again, as RELIVE_TOKEN.")
        self._tls, place = _tls_context(settings), f"{settings.host}:{settings.port}"
        try:
            found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
            family, *_, address = min(found)  # IPv4 first.
            if not (self._token or ipaddress.ip_address(address[0]).is_loopback):
                raise InputError(f"server.host: others can reach {settings.host}, so set a token in RELIVE_TOKEN.")
            self.socket = socket.create_server(address, family=family, backlog=1_024)
        except (OSError, UnicodeError) as error:
            raise InputError(f"Cannot listen on {place}: {error}. Choose another with --port or server.host.") from None
        self.socket.setblocking(False)
        self.host, self.port = self.socket.getsockname()[:2]

    def accept(self) -> socket.socket:
        accepted, _ = self.socket.accept()
        accepted.setblocking(False)
        accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls is None:
            return accepted
        return self._tls.wrap_socket(accepted, server_side=True, do_handshake_on_connect=False)

    def admits(self, token: Any) -> bool:
        return not self._token or (isinstance(token, str) and hmac.compare_digest(_as_bytes(token), self._token))

    def describe(self) -> str:
        guards = " and ".join(name for name, is_on in (("a token", self._token), ("TLS", self._tls)) if is_on)
        return f"listening on {self.host}:{self.port}" + (f" with {guards}" if guards else "")


def _as_bytes(token: str) -> bytes:
    return token.encode(errors="surrogatepass")


def _tls_context(settings: ServerConfig) -> ssl.SSLContext | None:
    if settings.certificate is None:
        if settings.private_key is not None:
            raise InputError("server.private_key needs server.certificate.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.certificate, settings.private_key, password="")
    except OSError as error:
        raise InputError(f"server.certificate: cannot use {settings.certificate} and its key: {error}.") from None
    return context
