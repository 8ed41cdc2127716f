"""Waiting for any number of sockets, on every system."""

import select
import selectors
import time

_SOCKETS_PER_SELECT = 512
_POLL_SECONDS = 0.001


def new_selector() -> selectors.BaseSelector:
    """Return the system's best selector for sockets that are waited on to be read."""
    has_only_select = issubclass(selectors.DefaultSelector, selectors.SelectSelector)
    return _SelectInGroups() if has_only_select else selectors.DefaultSelector()


class _SelectInGroups(selectors.SelectSelector):
    """Windows has only `select`, which takes at most 512 sockets. More are polled, a group at a time."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        keys = self.get_map()
        if len(keys) <= _SOCKETS_PER_SELECT:
            return super().select(timeout)
        sockets = list(keys)
        groups = [sockets[begin : begin + _SOCKETS_PER_SELECT] for begin in range(0, len(keys), _SOCKETS_PER_SELECT)]
        start = time.monotonic()
        while True:
            ready = [socket for group in groups for socket in select.select(group, [], [], 0)[0]]
            if ready or (timeout is not None and time.monotonic() - start >= timeout):
                return [(keys[socket], selectors.EVENT_READ) for socket in ready]
            time.sleep(_POLL_SECONDS)
