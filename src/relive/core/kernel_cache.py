"""The kernels' cache on disk: Numba's, made quick to read and safe for processes that fill it side by side."""

import hashlib
from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile


def cache_on_disk(dispatcher: Any) -> None:
    """Make a Numba function keep its machine code for later processes."""
    with suppress(RuntimeError):  # Nowhere to write: compile in each process.
        dispatcher.enable_caching()
        cache: Any = getattr(dispatcher, "_cache", None)
        if type(cache) is FunctionCache:
            cache.__class__ = _QuickCache
            cache._cache_file.__class__ = _FilePerSignature


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Before it loads machine code, Numba sets up its whole compiler, SciPy included. Kernels need none of it.

    A cache is only a saving, so one that cannot be read or written never stops a kernel.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, _WithoutCompiler(context))
        except Exception:  # The file is missing, or damaged, and unpickling that can raise anything.
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # A full disk.
            super().save_overload(signature, compiled)


class _WithoutCompiler:
    def __init__(self, context: Any) -> None:
        self._context = context

    def refresh(self) -> None:
        """Compiling, should the cache miss, refreshes the real context."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


class _FilePerSignature(IndexDataCacheFile):  # type: ignore[misc]
    """Keeps the code for each signature and CPU in one file, which is named after them and replaced atomically.

    Numba numbers a function's files in an index, without a lock. Two processes that compile different
    signatures at once can take the same number, and then one signature's machine code runs for the other.
    """

    def save(self, key: Any, code: Any) -> None:
        self._save_data(self._file_name(key), (self._source_stamp, key, code))

    def load(self, key: Any) -> Any:
        source_stamp, stored_key, code = self._load_data(self._file_name(key))
        return code if (source_stamp, stored_key) == (self._source_stamp, key) else None

    def _file_name(self, key: Any) -> str:
        digest = hashlib.sha256(repr((self._version, key)).encode()).digest()
        return self._data_name(int.from_bytes(digest[:4]))
