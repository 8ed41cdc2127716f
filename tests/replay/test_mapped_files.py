"""`directory=` on macOS and Windows, which are simulated by replacing the system calls that differ there."""

import errno
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from relive.replay import ReplayBuffer


def add_episodes(buffer, count):
    for number in range(count):
        buffer.add_episode(np.full((3, 2_000), number, np.float32), np.zeros(2), np.ones(2))


def test_without_fallocate_rows_are_kept_and_a_full_disk_is_an_error(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "posix_fallocate", raising=False)
    monkeypatch.setattr("relive.replay.storage.store._RESERVED_AT_ONCE", 50_000)
    buffer = ReplayBuffer(1_000, directory=tmp_path)
    add_episodes(buffer, 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(OSError, match="No space") as raised:
        add_episodes(buffer, 20)
    assert raised.value.errno == errno.ENOSPC
    assert (buffer.get(np.arange(40)).next_obs == np.arange(40)[:, None] // 2).all()


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="Needs the list of mapped files.")
def test_files_go_where_a_mapped_file_cannot_be_removed(tmp_path, monkeypatch):
    real_unlink = os.unlink

    def unlink(path):
        if path in Path("/proc/self/maps").read_text():
            raise PermissionError(errno.EACCES, "The file is being used by another process")
        real_unlink(path)

    monkeypatch.setattr(os, "unlink", unlink)
    buffer = ReplayBuffer(1_000, directory=tmp_path)
    add_episodes(buffer, 40)
    assert len(list(tmp_path.iterdir())) == 3  # A column that has grown leaves no earlier file.
    del buffer
    assert list(tmp_path.iterdir()) == []
