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
        if len(self._ids):
            stays = np.full(len(self._ids), ids is not None)
            if ids is not None:
                rows, is_held = self._find(ids)
                stays[rows[is_held]] = False
            self._keep(self._ids, self._columns, stays)

    def _keep(self, ids: Array, columns: Columns, rows: Array) -> None:
        self._ids = ids[rows]
        self._columns = {name: column[rows] for name, column in columns.items()} if len(self._ids) else {}

    def _find(self, ids: Array) -> tuple[Array, Array]:
        if not len(self._ids):
            return np.zeros(len(ids), np.int64), np.zeros(len(ids), bool)
        rows = np.minimum(self._ids.searchsorted(ids), len(self._ids) - 1)
        return rows, self._ids[rows] == ids
