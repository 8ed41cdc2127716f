"""Windows is simulated by a `select` that takes few sockets, and no other selector."""

import select
import selectors
import socket
from contextlib import ExitStack

from relive.remote.server import selecting

LIMIT = 8


def test_more_sockets_than_one_select_takes(monkeypatch):
    real_select = select.select

    def limited(readers, writers, errors, timeout):
        if len(readers) > LIMIT:
            raise ValueError("too many file descriptors in select()")
        return real_select(readers, writers, errors, timeout)

    monkeypatch.setattr(select, "select", limited)
    monkeypatch.setattr(selectors.SelectSelector, "_select", staticmethod(limited))
    monkeypatch.setattr(selectors, "DefaultSelector", selectors.SelectSelector)
    monkeypatch.setattr(selecting, "_SOCKETS_PER_SELECT", LIMIT)
    with selecting.new_selector() as selector, ExitStack() as sockets:
        clients = []
        for number in range(3 * LIMIT + 1):
            client, served = map(sockets.enter_context, socket.socketpair())
            selector.register(served, selectors.EVENT_READ, number)
            clients.append(client)
            assert selector.select(0.001) == []
        for number in (0, LIMIT, 3 * LIMIT):
            clients[number].send(b"x")
        assert [key.data for key, _ in selector.select(10)] == [0, LIMIT, 3 * LIMIT]
