"""Windows and macOS are simulated by replacing the system calls that differ there."""

import errno
import os
import sys
from types import SimpleNamespace

import pytest

from relive.core import files


def hold(monkeypatch, name, attempts, winerror=32):
    """Make `os.<name>` fail as it does on Windows while a reader has the file open. Returns the calls made."""
    real = getattr(os, name)
    calls = []

    def held(*args, **kwargs):
        calls.append(args)
        if len(calls) <= attempts:
            error = PermissionError(errno.EACCES, "The file is being used by another process")
            error.winerror = winerror
            raise error
        return real(*args, **kwargs)

    monkeypatch.setattr(os, name, held)
    return calls


@pytest.mark.parametrize("winerror", [5, 32])
def test_a_write_waits_for_a_reader(tmp_path, monkeypatch, winerror):
    files.write_text(tmp_path / "status", "old")
    hold(monkeypatch, "replace", attempts=2, winerror=winerror)
    files.write_text(tmp_path / "status", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"status": "new"}


def test_a_reader_that_never_lets_go_is_an_error_and_the_old_file_stays(tmp_path, monkeypatch):
    files.write_text(tmp_path / "status", "old")
    monkeypatch.setattr(files, "READER_PATIENCE_SECONDS", 0.05)
    hold(monkeypatch, "replace", attempts=10**9)
    with pytest.raises(PermissionError):
        files.write_text(tmp_path / "status", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"status": "old"}


def test_other_errors_are_not_retried(tmp_path, monkeypatch):
    calls = hold(monkeypatch, "replace", attempts=1, winerror=None)
    with pytest.raises(PermissionError):
        files.rename(tmp_path / "a", tmp_path / "b")
    assert len(calls) == 1


@pytest.mark.parametrize("name", ["folder", "folder/weights"])
def test_a_removal_waits_for_a_reader(tmp_path, monkeypatch, name):
    files.write_text(tmp_path / "folder/weights", "1")
    hold(monkeypatch, "unlink", attempts=2)
    files.remove(tmp_path / name)
    assert not (tmp_path / name).exists()
    files.remove(tmp_path / name)  # Already gone.


@pytest.mark.parametrize("offered", [True, False])
def test_macos_empties_the_drive_cache_where_it_can(tmp_path, monkeypatch, offered):
    syncs = []

    def fcntl(descriptor, command):
        if not offered:
            raise OSError(errno.ENOTSUP, "Operation not supported")
        syncs.append(command)

    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setitem(sys.modules, "fcntl", SimpleNamespace(fcntl=fcntl, F_FULLFSYNC="full"))
    monkeypatch.setattr(os, "fsync", lambda descriptor: syncs.append("plain"))
    files.write_text(tmp_path / "status", "new")
    assert syncs == ["full" if offered else "plain"] * 2  # The file, then its folder.
