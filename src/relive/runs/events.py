"""TensorBoard's event files. Importing its own writer would add a fifth of a second to every start."""

import struct
import time
from functools import reduce
from typing import Any

import numpy as np

from relive.core.jit import kernel
from relive.core.nested import Array
from relive.runs.folder import RunFolder

_CRC32C = np.array([reduce(lambda crc, _: crc >> 1 ^ 0x82F63B78 * (crc & 1), range(8), byte) for byte in range(256)])


class EventFile:
    def __init__(self, run: RunFolder, env_steps: int) -> None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog

        (run.path / "tensorboard").mkdir(exist_ok=True)
        self._event = Event
        self._file = (run.path / "tensorboard" / f"events.out.tfevents.{time.time_ns()}").open("wb")
        self._send(Event(file_version="brain.Event:2"))
        # Makes TensorBoard drop what earlier files say about later steps.
        self._send(Event(step=env_steps + 1, session_log=SessionLog(status=SessionLog.START)))

    def write(self, row: dict[str, float]) -> None:
        event = self._event(step=int(row["env_steps"]))
        for key, value in row.items():
            if key != "env_steps":
                event.summary.value.add(tag=key, simple_value=value)
        self._send(event)

    def close(self) -> None:
        self._file.close()

    def _send(self, event: Any) -> None:
        event.wall_time = time.time()
        content = event.SerializeToString()
        length = struct.pack("<Q", len(content))
        self._file.write(length + _checksum(length) + content + _checksum(content))
        self._file.flush()


@kernel
def _crc32c(content: Array) -> int:
    crc = 0xFFFFFFFF
    for byte in content:
        crc = crc >> 8 ^ _CRC32C[(crc ^ byte) & 0xFF]
    return crc ^ 0xFFFFFFFF


def _checksum(content: bytes) -> bytes:
    """A record's CRC-32C, rotated and offset as the format asks."""
    crc = _crc32c(np.frombuffer(content, np.uint8))
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
