"""Named arrays with a row for each stream."""

import numpy as np

from relive.core.nested import Array

Columns = dict[str, Array]
"""Arrays [N, ...] by name."""


class StreamTable:
    """Holds rows by stream id. Streams may come and go, in any order and with any ids."""

    def __init__(self) -> None:
        self._ids: Array = np.zeros(0, np.int64)
        self._columns: Columns = {}

    def __len__(self) -> int:
        return len(self._ids)

    def holds(self, ids: Array) -> Array:
        """Return bool [N]."""
        return self._find(ids)[1]

    def get(self, ids: Array, defaults: Columns) -> Columns:
        """Overwrite the rows of `defaults` [N, ...] for the streams that the table holds, and return it."""
        if self._holds_exactly(ids):
            for name, column in self._columns.items():
                defaults[name][:] = column
            return defaults
        if not self._columns:
            return defaults
        rows, is_held = self._find(ids)
        for name, column in self._columns.items():
            defaults[name][is_held] = column[rows[is_held]]
        return defaults

    def put(self, ids: Array, columns: Columns) -> None:
        self.drop(ids)
        if len(self._ids):
            ids = np.concatenate([self._ids, ids])
            columns = {name: np.concatenate([column, columns[name]]) for name, column in self._columns.items()}
        self._keep(ids, columns, ids.argsort())

    def drop(self, ids: Array | None = None) -> None:
        """Forget these streams, or all."""
        if ids is None or self._holds_exactly(ids):
            self._ids, self._columns = self._ids[:0], {}
        elif len(self._ids):
            stays = np.ones(len(self._ids), bool)
            rows, is_held = self._find(ids)
            stays[rows[is_held]] = False
            self._keep(self._ids, self._columns, stays)

    def _holds_exactly(self, ids: Array) -> bool:
        """Envs that step together bring the same ids each time, and need no search."""
        return len(ids) == len(self._ids) and ids.tobytes() == self._ids.tobytes()

    def _keep(self, ids: Array, columns: Columns, rows: Array) -> None:
        self._ids = ids[rows]
        self._columns = {name: column[rows] for name, column in columns.items()} if len(self._ids) else {}

    def _find(self, ids: Array) -> tuple[Array, Array]:
        if not len(self._ids):
            return np.zeros(len(ids), np.int64), np.zeros(len(ids), bool)
        rows = np.minimum(self._ids.searchsorted(ids), len(self._ids) - 1)
        return rows, self._ids[rows] == ids
