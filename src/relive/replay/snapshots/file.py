"""The container of a snapshot: a header, then checksummed records. See docs/formats.md."""

import json
import os
import struct
from typing import Any, BinaryIO
from zlib import crc32

import numpy as np
from numpy.typing import DTypeLike

from relive.core.errors import InputError
from relive.core.nested import Array

MAGIC = b"\x89RELIVE\n"
VERSION = 1

_HEADER, _LENGTH, _CHECKSUM = struct.Struct("<8sI"), struct.Struct("<Q"), struct.Struct("<I")
_MAX_JSON_BYTES = 2**26


class SnapshotError(InputError):
    """A file is no snapshot, is damaged, or comes from a newer release."""


class NewerSnapshotError(SnapshotError):
    """A snapshot comes from a newer release. It is whole, so nothing older should take its place."""


class Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._checksum = file, 0
        self._write_checked(_HEADER.pack(MAGIC, VERSION))

    def json(self, value: Any) -> None:
        self.array(np.frombuffer(json.dumps(value, allow_nan=False).encode(), np.uint8))

    def array(self, array: Array) -> None:
        self._write_checked(_LENGTH.pack(array.nbytes), _bytes_of(np.ascontiguousarray(array)))

    def _write_checked(self, *parts: Any) -> None:
        for part in parts:
            self._file.write(part)
            self._checksum = crc32(part, self._checksum)
        self._file.write(_CHECKSUM.pack(self._checksum))


class Reader:
    """Hands out a record only after its checksum, which also covers all before it, has been checked."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name
        self._size = file.seek(0, os.SEEK_END)
        file.seek(0)
        header = file.read(_HEADER.size)
        # One wrong byte in the magic is damage. Several mean another kind of file.
        if sum(given != expected for given, expected in zip(header, MAGIC, strict=False)) > 1:
            raise SnapshotError(f"{name} is not a relive snapshot, or its start is damaged.")
        self._checksum = crc32(header)
        self._verify()
        magic, self.version = _HEADER.unpack(header)
        if magic != MAGIC or self.version < 1:
            raise self.damaged("its header is wrong")
        if self.version > VERSION:
            raise NewerSnapshotError(
                f"{name} has format version {self.version}, which is newer than this release reads "
                f"(up to {VERSION}). Upgrade relive."
            )

    def json(self) -> Any:
        length = self._length()
        if length > _MAX_JSON_BYTES:
            raise self.damaged("its description is too long")
        return json.loads(self._fill(np.empty(length, np.uint8)).tobytes())

    def array(self, dtype: DTypeLike, *shape: int) -> Array:
        self._expect(np.dtype(dtype).itemsize * int(np.prod(shape, dtype=object)))
        return self._fill(np.empty(shape, dtype))

    def into(self, array: Array) -> None:
        self._expect(array.nbytes)
        self._fill(array)

    def finish(self) -> None:
        if self._file.tell() != self._size:
            raise self.damaged("it goes on after its end")

    def damaged(self, cause: str) -> SnapshotError:
        return SnapshotError(f"The snapshot {self._name} is damaged: {cause}.")

    def _expect(self, length: int) -> None:
        if self._length() != length:
            raise self.damaged("a record has the wrong length")

    def _length(self) -> int:
        data = self._read(_LENGTH.size)
        self._checksum = crc32(data, self._checksum)
        length: int = _LENGTH.unpack(data)[0]
        if length > self._size - self._file.tell():
            raise self.damaged("it is truncated")
        return length

    def _fill(self, array: Array) -> Array:
        data = _bytes_of(array)
        self._file.readinto(data)  # type: ignore[attr-defined]
        self._checksum = crc32(data, self._checksum)
        self._verify()
        return array

    def _verify(self) -> None:
        if _CHECKSUM.unpack(self._read(_CHECKSUM.size))[0] != self._checksum:
            raise self.damaged("a checksum does not match")

    def _read(self, size: int) -> bytes:
        data = self._file.read(size)
        if len(data) < size:
            raise self.damaged("it is truncated")
        return data


def _bytes_of(array: Array) -> Any:
    return array.reshape(-1).view(np.uint8)
